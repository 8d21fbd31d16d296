"""`run`, `normalize` and the exports as whole processes, report included. Needs 20 GB of disk."""

import os
import shutil
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_restore
from benchmarks.common import main
from benchmarks.processes import median_run, mosaic, timed_command
from benchmarks.simulated_tables import simulate_table
from gpu_restore.executor.progress import timed
from gpu_restore.io.images.opening import open_image
from gpu_restore.simulation.cohort import MAKE_UPS
from gpu_restore.tools.bench import read_floor

EXPORTS = {"h5ad": "a.h5ad", "csv": "a.csv", "geojson": "outlines", "ome-zarr": "images"}
SAMPLES_A_SECOND = 100


def fresh(*arguments: object, out: Path, repeats: int = 3) -> dict:
    runs = []
    for _ in range(repeats):
        shutil.rmtree(out, ignore_errors=True)
        runs.append(timed_command(*arguments, "--backend", "numpy", out=out))
    return median_run(runs)


def ratio(one: dict, other: dict) -> float:
    return round(one["seconds"] / other["seconds"], 2)


def copied(path: Path) -> dict:
    """The time that pandas takes to read and write a table, in this process."""
    with timed(found := {}, "seconds"):
        pd.read_parquet(path).to_parquet(path.with_name("copy"))
    return found


def large_table(folder: Path) -> dict:
    cells, figures = simulate_table(2_000_000, MAKE_UPS[1], channels=41).cells, {}
    x, y = np.random.default_rng(0).uniform(0, 30_000, (2, len(cells)))
    placed = cells.assign(X_centroid=x, Y_centroid=y)
    for name, table in {"without_positions": cells, "with_positions": placed}.items():
        table.to_parquet(path := folder / "cells.parquet")
        turns = [
            (fresh("normalize", path, out=folder / "out", repeats=1), copied(path))
            for _ in range(5)
        ]
        ours, plain = map(median_run, zip(*turns, strict=True))
        figures[name] = {"normalize": ours, "pandas": plain, "ratio": ratio(ours, plain)}
    return figures


def many_samples(folder: Path) -> dict:
    """One table, as of an array's cores."""
    cells = simulate_table(600_000, MAKE_UPS[1], channels=41).cells
    x, y = np.random.default_rng(0).uniform(0, 1e4, (2, len(cells)))
    cores = np.repeat([f"core{number}" for number in range(60)], 10_000)
    cells.assign(X_centroid=x, Y_centroid=y, Sample=cores).to_parquet(folder / "cells.parquet")
    return fresh("normalize", folder / "cells.parquet", out=folder / "out")


def many_markers(folder: Path) -> dict:
    figures = {}
    for count in (100, 1000):
        tables = [
            simulate_table(5000, MAKE_UPS[1], channels=51, seed=s).cells for s in range(count // 50)
        ]
        wide = tables[0][["CellID"]].join(
            [t.iloc[:, 2:].add_suffix(f" {i}x") for i, t in enumerate(tables)]
        )
        wide.set_axis(["CellID", *(f"M{i}" for i in range(count))], axis=1).to_parquet(
            path := folder / "wide.parquet"
        )
        figures[count] = fresh("normalize", path, out=folder / "out", repeats=1)
    return figures


def many_slides(folder: Path) -> dict:
    shapes = {"many": {"slides": 196, "size": 512}, "one": {"slides": 1, "size": 14 * 512}}
    sheets = {
        name: gpu_restore.simulate(folder / f"{name}-slides", **own) for name, own in shapes.items()
    }
    times = {
        "run": {name: fresh("run", sheet, out=folder / name) for name, sheet in sheets.items()}
    }
    for to, file in EXPORTS.items():
        times[to] = {
            n: timed_command("export", folder / n, "--to", to, out=folder / f"{n}-{file}")
            for n in shapes
        }
    return {name: own | {"ratio": ratio(own["many"], own["one"])} for name, own in times.items()}


def large_slide(folder: Path) -> dict:
    gpu_restore.simulate(folder / "slides", slides=1, size=12288, channels=40)
    image, out = folder / "slides/slide1.ome.zarr", folder / "out"
    os.sync()  # or the first runs would share the machine with the writing of the slide
    ways = ("--keep-artefacts", "--no-levelling"), ()
    in_turn = [[fresh("run", image, *way, out=out, repeats=1) for way in ways] for _ in range(3)]
    unmended, ours = map(median_run, zip(*in_turn, strict=True))
    reading = read_floor(open_image(image))
    figures = {"run": ours, "read_floor_s": reading, "mending_ratio": ratio(ours, unmended)}
    if shutil.which("py-spy"):
        cpu, held = ours["cpu_seconds"], _holding_the_gil(image, folder)
        # Whatever leaves the second core idle is serial, whether or not it holds the GIL.
        serial = max(held, 2 * ours["seconds"] - cpu)
        figures |= {
            "gil_share": round(held / cpu, 3),
            "serial_or_gil_share": round(serial / cpu, 3),
        }
    tenfold = mosaic(image, folder / "ten.ome.zarr", (2, 5), list(product(range(2), range(5))))
    larger = fresh("run", tenfold, out=out, repeats=1)
    if shutil.which("py-spy"):
        shutil.rmtree(out)
        larger["gil_share"] = round(_holding_the_gil(tenfold, folder) / larger["cpu_seconds"], 3)
    return figures | {"ten_times": larger, "ten_times_ratio": ratio(larger, ours)}


def _holding_the_gil(image: Path, folder: Path) -> float:
    """In seconds, from a sampling profiler."""
    spy = ["py-spy", "record", "--gil", "--nonblocking", "-f", "raw", "-r", SAMPLES_A_SECOND]
    run = [sys.executable, "-m", "gpu_restore", "run", image, "-q", "-o", folder / "spied"]
    subprocess.run([*map(str, [*spy, "-o", folder / "stacks", "--", *run])], capture_output=True)
    shutil.rmtree(folder / "spied")
    counts = (int(line.rsplit(" ", 1)[1]) for line in (folder / "stacks").read_text().splitlines())
    return sum(counts) / SAMPLES_A_SECOND


def measure(data: Path | None) -> dict:
    """The parts that are named as arguments, or else all."""
    figures = {}
    for part in (large_table, many_samples, many_markers, many_slides, large_slide):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                figures[part.__name__] = part(Path(folder))
    return figures


if __name__ == "__main__":
    main(measure)
