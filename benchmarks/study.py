"""Zones and `compare`, against planted nests and a planted difference, and what they cost."""

import resource
import subprocess
import sys
import time
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

import gpu_restore
from benchmarks.common import main
from benchmarks.simulated_nests import simulate_nests
from benchmarks.simulated_tables import simulate_crowd
from gpu_restore.phenotype.zones import find_zones
from gpu_restore.simulation.cohort import MAKE_UPS
from gpu_restore.simulation.staining import BACKGROUND

QUICK = {"report": False, "clusters": 0, "pixel_size": 1.0}
TISSUES = {
    "usual": {},
    "small_nests": {"grain": 30},
    "large_nests": {"grain": 120, "side": 1500},
    "half_infiltrated": {"t_cells": (0.45, 0.3)},
    "dense_cuff": {"densities": (4000, 10000), "t_cells": (0.06, 0.6)},
    "sparse_stroma": {"densities": (7000, 2000)},
    "few_nests": {"cover": 0.1},
    "mostly_nests": {"cover": 0.85},
}


def zones(tissue: dict) -> dict[str, float]:
    """On other seeds than the constants were chosen with."""
    made = {str(seed): simulate_nests(seed, **tissue) for seed in range(100, 105)}
    results = gpu_restore.normalize({name: own.cells for name, own in made.items()}, **QUICK)
    truth = np.concatenate([own.is_in_nest for own in made.values()])
    areas = results.zones().groupby(["sample", "zone"])["area_mm2"].first().unstack()
    errors = (areas / np.array([own.areas for own in made.values()]) - 1).abs().mean()
    right = ((results.normalized()["Zone"] == "parenchyma") == truth).mean()
    return {"right": round(right, 3), **errors.add_suffix("_area_error").round(3)}


def planted(patients: int = 24, shuffles: int = 40) -> dict:
    """Half of the patients have three times the T cells in their nests, and only there."""
    rng, names = np.random.default_rng(0), [f"p{i}" for i in range(patients)]
    metadata = pd.DataFrame({"sample": names, "group": np.repeat(["a", "b"], patients // 2)})
    shares = rng.lognormal(0, 0.25, (patients, 2)) * (0.04, 0.15)
    shares[patients // 2 :, 0] *= 3
    tables = {n: simulate_nests(i, t_cells=tuple(shares[i])).cells for i, n in enumerate(names)}
    for i in range(shuffles):
        metadata[f"shuffled{i}"] = rng.permutation(metadata["group"])
    results = gpu_restore.normalize(tables, metadata=metadata, **QUICK)
    rows = gpu_restore.compare(results, "group").query(
        "cell_type == 'CD8 T' and measure == 'fraction'"
    )
    rows = rows.assign(ratio=rows["median_b"] / rows["median_a"]).set_index("zone")
    p = pd.concat([gpu_restore.compare(results, f"shuffled{i}")["p"] for i in range(shuffles)])
    return {
        **rows[["ratio", "p", "q"]].round(5).to_dict("index"),
        "shuffled_under_0.05": round((p.dropna() < 0.05).mean(), 3),
    }


def share_of_a_run() -> dict[str, float]:
    """Against `normalize`, the quickest command that makes zones, in CPU seconds."""
    cells, truth = simulate_crowd(500, MAKE_UPS[1])
    gpu_restore.normalize(cells[:2000])
    started = time.process_time()
    gpu_restore.normalize(cells)
    whole, xy = time.process_time() - started, cells[["X_centroid", "Y_centroid"]].to_numpy()
    seconds = []
    for is_parenchymal in (None, (truth["Type"] == "Tumour").to_numpy()):
        started = time.process_time()
        find_zones(xy, is_parenchymal)  # with None, only the area, which a run needs anyway
        seconds.append(time.process_time() - started)
    return {"run": round(whole, 2), "share": round((seconds[1] - seconds[0]) / whole, 4)}


def many_samples(count: int = 2000) -> dict[str, float]:
    """The whole process, on samples of 40 channels."""
    one = simulate_crowd(400, MAKE_UPS[1], channels=40)[0]
    one["Sample"] = [f"s{i}" for i in np.arange(len(one)) * count // len(one)]
    one["X_centroid"], one["Y_centroid"] = np.random.default_rng(0).uniform(0, 130, (2, len(one)))
    metadata = pd.DataFrame({"sample": one["Sample"].unique(), "group": np.arange(count) % 2})
    with TemporaryDirectory() as out:
        gates = dict.fromkeys(one.columns[2:-3], 4 * BACKGROUND)
        gpu_restore.normalize(one, out, metadata=metadata, gates=gates, pixel_size=1.0, clusters=0)
        before, started = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
        command = [sys.executable, "-m", "gpu_restore", "compare", out, "--by", "group"]
        subprocess.run(command, check=True, capture_output=True)
        wall, after = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
        rows = len(pd.read_csv(Path(out) / "comparison.csv"))
    return {
        "seconds": round(wall, 2),
        "cpu": round(sum(after[:2]) - sum(before[:2]), 2),
        "rows": rows,
    }


def measure(_: Path | None) -> dict:
    with warnings.catch_warnings(action="ignore", category=gpu_restore.InputWarning):
        return {
            "zones": {name: zones(tissue) for name, tissue in TISSUES.items()},
            "planted": planted(),
            "zones_cost": share_of_a_run(),
            "compare_2000_samples": many_samples(),
        }


if __name__ == "__main__":
    main(measure)
