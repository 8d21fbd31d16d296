import subprocess
import sys

import numpy as np
import pandas as pd
import zarr

from benchmarks.simulated_tables import simulate_table
from gpu_restore import Results
from gpu_restore.backends import get_backend
from gpu_restore.simulation.cohort import MAKE_UPS, cohort_slide
from gpu_restore.steps import label

CLI = [sys.executable, "-m", "gpu_restore"]


def command(*arguments, **options):
    return subprocess.run([*CLI, *map(str, arguments)], capture_output=True, text=True, **options)


def write_zarr(path, pixels, names, chunks=(1, 64, 64)):
    """An OME-Zarr written by Zarr itself, not by our writer."""
    axes = [{"name": "c", "type": "channel"}, *({"name": n, "type": "space"} for n in "yx")]
    scale = [{"type": "scale", "scale": [1, 1, 1]}]
    ome = {
        "version": "0.5",
        "multiscales": [
            {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": scale}]}
        ],
        "omero": {"channels": [{"label": name} for name in names]},
    }
    group = zarr.create_group(path, attributes={"ome": ome}, overwrite=True)
    group.create_array("0", data=pixels, chunks=chunks)
    return path


def small_slide(folder, index, size=320, **options):
    slide = cohort_slide(index, size=size, channels=5, **options)
    return write_zarr(folder / f"s{index}.ome.zarr", slide.render(), slide.names, (1, 128, 128))


def small_table(index, cells=600, **options):
    return simulate_table(cells, MAKE_UPS[index % 3], seed=index, **options).cells


def read_labels(out, slide, kind="cells"):
    return zarr.open_array(out / "labels" / f"{slide}.ome.zarr" / kind / "0", mode="r")[:]


def assert_same_results(first, second):
    a, b = Results(first), Results(second)
    assert a.slides == b.slides
    pd.testing.assert_frame_equal(a.cells(), b.cells(), check_exact=True)
    for slide in a.slides:
        for kind in a.info["slides"][slide].get("labels", ()):
            np.testing.assert_array_equal(*(read_labels(r.path, slide, kind) for r in (a, b)))
    assert a.is_normalized == b.is_normalized
    if a.is_normalized:
        pd.testing.assert_frame_equal(a.normalized(), b.normalized(), check_exact=True)
        for name in ("thresholds.csv", "pair_scores.csv", "composition.csv"):
            assert (a.path / name).read_bytes() == (b.path / name).read_bytes()


def files(folder):
    return sorted(str(p.relative_to(folder)) for p in folder.rglob("*") if "lock" not in p.name)


def survey_on_the_cpu(monkeypatch):
    """The emulator would take long over it."""
    survey, numpy = label.survey, get_backend("numpy")
    monkeypatch.setattr(label, "survey", lambda *given: survey(*given[:2], numpy, *given[3:]))
