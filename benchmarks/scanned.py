"""`run` on slides of real tissue in each codec, as a whole process, beside only reading them.

python -m benchmarks.scanned        one slide and a cohort of four; needs 12 GB of disk
"""

import os
import shutil
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import tensorstore as ts
import tifffile
from joblib import cpu_count

import gpu_restore
from benchmarks.common import main
from benchmarks.processes import median_run, timed_command
from benchmarks.scanner_slides import CHANNELS, CODECS, write_slides
from gpu_restore.io.paths import size_of


def bare_read(paths: list[Path]) -> float:
    """Seconds that tifffile or TensorStore takes in a running process, a plane at a time."""
    start, plane = time.perf_counter(), None
    for path in paths:
        if path.is_dir():
            array = ts.open({"driver": "zarr3", "kvstore": f"file://{path}/0/"}).result()
            for channel in range(CHANNELS):
                array[channel].read().result()
        else:
            with tifffile.TiffFile(path) as file:
                for page in file.pages:
                    plane = page.asarray(out=plane, maxworkers=cpu_count())
    return round(time.perf_counter() - start, 2)


def forget(paths: list[Path]) -> None:
    """Drop the files from the page cache."""

    def drop(path: Path) -> None:
        with path.open("rb") as file:
            os.fdatasync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)

    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    with ThreadPoolExecutor() as threads:
        list(threads.map(drop, files))


def timed_run(paths: list[Path], backend: str, out: Path) -> dict:
    shutil.rmtree(out, ignore_errors=True)
    whole = timed_command("run", *paths, "--backend", backend, out=out)
    results = gpu_restore.Results(out)
    first = results.record(results.slides[0]).image.timings
    return whole | results.info["timings"] | {"first_slide": first}


def cohort(
    data: Path, codec: str, count: int, side: int, backends: list[str], repeats: int, cold: bool
) -> dict:
    """The peer and the backends take turns, so that a busy spell slows them all."""
    with tempfile.TemporaryDirectory() as temporary:
        folder, size = Path(temporary), 2 * CHANNELS * count * side**2
        paths = write_slides(data, folder, codec, count, side)
        figures = {
            "pixel_gb": round(size / 1e9, 1),
            "ratio": size / sum(size_of(p) or p.stat().st_size for p in paths),
        }
        if cold:
            forget(paths)
            figures["cold"] = {"read_seconds": bare_read(paths)}
            for backend in backends:
                forget(paths)
                figures["cold"][backend] = timed_run(paths, backend, folder / backend)["seconds"]
        runs: dict[str, list[dict]] = {name: [] for name in ("read", *backends)}
        for _, name in product(range(repeats), runs):
            runs[name].append(
                timed_run(paths, name, folder / name)
                if name in backends
                else {"seconds": bare_read(paths)}
            )
        figures |= {name: median_run(own) for name, own in runs.items()}
        for run in map(figures.get, backends):
            run["times_the_read"] = round(run["seconds"] / figures["read"]["seconds"], 2)
            run["gb_a_second"] = round(size / run["seconds"] / 1e9, 2)
        return figures | (compared(folder, figures) if len(backends) > 1 else {})


def compared(folder: Path, runs: dict) -> dict:
    """Of the results and the times of both backends."""
    one, other = (gpu_restore.Results(folder / name) for name in ("cuda", "numpy"))
    return {
        "cells": len(cells := one.cells()),
        "same_cells": cells.equals(other.cells()),
        "same_thresholds": one.thresholds.equals(other.thresholds),
        "times_faster_than_numpy": round(runs["numpy"]["seconds"] / runs["cuda"]["seconds"], 2),
    }


def measure(data: Path | None) -> dict:
    if not data:
        return {"not_measured": "GPU_RESTORE_DATA is not set"}
    return {
        codec: {
            "one_slide": cohort(data, codec, 1, 6144, ["numpy"], repeats=3, cold=False),
            "four_slides": cohort(data, codec, 4, 6144, ["numpy"], repeats=1, cold=True),
        }
        for codec in CODECS
    }


if __name__ == "__main__":
    main(measure)
