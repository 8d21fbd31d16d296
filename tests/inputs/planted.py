"""Small slides and tables in which a quarter of the cells is positive for each of three markers."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpu_restore

NAMES = ["DAPI", "CD3", "CD20", "PanCK"]
PITCH = 16


def slide(side=12, seed=0):
    """The pixels of NAMES, and the labels of the cells and of their nuclei."""
    rng = np.random.default_rng(seed)
    y, x = np.indices((side * PITCH,) * 2)
    owner, radius = y // PITCH * side + x // PITCH, np.hypot(y % PITCH - 8, x % PITCH - 8)
    means = table(side**2, seed)[NAMES].to_numpy().T[:, owner]
    light = means * np.clip([4.5, 7, 7, 7] - radius[..., None], 0, 1).transpose(2, 0, 1)
    labels = (((owner + 1) * (radius < reach)).astype(np.uint16) for reach in (6, 4))
    return rng.poisson(light + 20).astype(np.uint16), *labels


def table(count=400, seed=0):
    rng = np.random.default_rng(seed)
    kind = rng.permutation(count) % 4
    columns = {"DAPI": rng.lognormal(7, 0.15, count)}
    for number, name in enumerate(NAMES[1:]):
        signal = (kind == number) * rng.lognormal(7, 0.2, count)
        columns[name] = rng.lognormal(4, 0.15, count) + signal
    return pd.DataFrame(columns | {side: rng.uniform(0, 900, count) for side in "xy"}).round(2)


def write_tiff(path, pixels, names=NAMES, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"axes": "CYX", "Channel": {"Name": list(names)}}
    tifffile.imwrite(path, pixels, ome=True, metadata=metadata, photometric="minisblack", **options)
    return path


def run(images, out=None, **options):
    return gpu_restore.run(
        images, out, **{"report": False, "clusters": 0, "backend": "numpy"} | options
    )


def normalize(tables, out=None, **options):
    return gpu_restore.normalize(tables, out, report=False, clusters=0, backend="numpy", **options)


def assert_planted(results, markers=NAMES[1:], samples=1):
    assert not results.failed and len(results.samples) == samples
    assert sorted(results.markers) == sorted(markers)
    assert results.thresholds["positive_fraction"].tolist() == pytest.approx(
        [0.25] * 3 * samples, abs=0.06
    )
    assert (results.normalized()["Excluded"] == "").all()
