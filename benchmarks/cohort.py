"""Cohorts: many cells, worker processes, and a plane past 2**31 pixels."""

import tempfile
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from distributed import Client, LocalCluster
from scipy.spatial import KDTree

import gpu_restore
from benchmarks.common import main
from benchmarks.nuclei import f1
from benchmarks.processes import mosaic, timed_command
from benchmarks.simulated_tables import simulate_table
from gpu_restore.executor.progress import timed
from gpu_restore.io.tables.cell_files import CENTROID
from gpu_restore.simulation.cohort import GAINS, MAKE_UPS
from gpu_restore.window import Window


def ten_million_cells(folder: Path) -> dict:
    paths = [folder / f"table{index}.parquet" for index in range(20)]
    for index, path in enumerate(paths):
        options = {"channels": 41, "gains": GAINS[index % 3], "seed": index}
        simulate_table(500_000, MAKE_UPS[index % 3], **options).cells.to_parquet(path)
    return timed_command("normalize", *paths, out=folder / "normalized")


def worker_processes(folder: Path) -> dict:
    """Slides of 8192 x 8192 x 20 on single-threaded worker processes; medians of three."""
    sheet = gpu_restore.simulate(folder / "large", slides=1, size=8192, channels=20)
    embedded = gpu_restore.run(sheet, backend="numpy")
    image = sheet.with_name("slide1.ome.zarr")
    cohorts = {"one_slide": {"a": image}, "four_slides": dict.fromkeys("abcd", image)}
    seconds, same = {name: {} for name in cohorts}, True
    for count in (1, 2):
        with (
            LocalCluster(
                n_workers=count,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            remote = gpu_restore.run(sheet, scheduler=client, backend="numpy")
            same &= remote.cells().equals(embedded.cells())
            same &= remote.thresholds.equals(embedded.thresholds)
            same &= remote.normalized().equals(embedded.normalized())
            for name, images in cohorts.items():
                seconds[name][count] = median(_seconds(images, client) for _ in range(3))
    figures = {n: {"seconds": s, "speed_up": round(s[1] / s[2], 2)} for n, s in seconds.items()}
    return {**figures, "same_as_embedded": same}


def _seconds(images: dict[str, Path], client: Client) -> float:
    with tempfile.TemporaryDirectory() as out, timed(seconds := {}, "quantify"):
        gpu_restore.quantify(images, out, scheduler=client, backend="numpy")
    return seconds["quantify"]


def far_corner(folder: Path) -> dict:
    """The same tissue at both ends of a blank slide must give the same cells at both.

    The network's grid of pixels falls differently on the two, which moves outlines a little.
    """
    side, copies = 1024, 48
    gpu_restore.simulate(folder / "patch", slides=1, size=side, channels=3, margin=0.2)
    corners = [(0, 0), (copies - 1, copies - 1)]
    source = folder / "patch/slide1.ome.zarr"
    image = mosaic(source, folder / "huge.ome.zarr", (copies, copies), corners)
    run = timed_command("quantify", image, out=folder / "huge")
    results = gpu_restore.Results(folder / "huge")
    labels, cells = results.labels("huge"), results.cells()
    offset = side * (copies - 1)
    near, far = (
        labels.read([0], Window(start, start + side, start, start + side))[0]
        for start in (0, offset)
    )
    is_near = cells[CENTROID[0]] < side
    first, second = cells[is_near], cells[~is_near]
    apart, nearest = KDTree(first[CENTROID]).query(second[CENTROID] - offset)
    truth = pd.read_csv(folder / "patch/truth/slide1.csv")
    return {
        **run,
        "pixels": (side * copies) ** 2,
        "cells_in_each_corner": [int(near.max()), len(np.unique(far)) - 1],
        "true_cells_in_each": len(truth),
        "f1_of_far_against_near": round(f1(far, near), 3),
        "farthest_centroid_px": round(apart.max(), 2),
        "r_of_means": round(np.corrcoef(first["PanCK"].iloc[nearest], second["PanCK"])[0, 1], 4),
    }


def measure(data: Path | None) -> dict:
    figures = {}
    for part in (ten_million_cells, worker_processes, far_corner):
        with tempfile.TemporaryDirectory() as folder:
            figures[part.__name__] = part(Path(folder))
    return figures


if __name__ == "__main__":
    main(measure)
