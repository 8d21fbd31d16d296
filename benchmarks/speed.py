"""`quantify` as a whole process, against a scikit-image process and against only reading.

Needs about 8 GB of disk and, for the peer, of memory.
"""

import shutil
import tempfile
from itertools import product
from pathlib import Path
from statistics import median

import gpu_restore
from benchmarks.common import main
from benchmarks.processes import median_run, mosaic, timed_command, timed_python
from gpu_restore.executor.progress import timed
from gpu_restore.io.images.opening import open_image
from gpu_restore.tools.bench import read_floor

SIZE, CHANNELS, REPEATS = 8192, 20, 5
PEER = """
import sys, pandas, zarr
from gpu_restore.tools.peer import peer_quantify
pixels = zarr.open_array(sys.argv[1] + "/0", mode="r")[:]
table = peer_quantify(pixels, 0, float(sys.argv[2]), int(sys.argv[3]))
pandas.DataFrame(table).to_parquet(sys.argv[4])
"""


def quantify(image: Path, out: Path, *options: object, repeats: int = REPEATS) -> dict:
    """The median run, after one that fills the compile cache and the page cache."""
    runs = []
    for _ in range(repeats + 1):
        shutil.rmtree(out, ignore_errors=True)
        run = timed_command("quantify", image, "--backend", "numpy", *options, out=out)
        info = gpu_restore.Results(out).info
        (slide,) = info["slides"].values()
        runs.append(
            {**run, "workers": info["workers"], "cells": slide["cells"], "stages": slide["timings"]}
        )
    return median_run(runs[1:])


def against_the_floor(image: Path, mask: Path) -> dict:
    """In this process, so without start-up on either side. Medians, taken in turn."""
    times = []
    for _ in range(REPEATS + 1):
        seconds = {"floor": read_floor(open_image(image))}
        seconds["floor_with_mask"] = seconds["floor"] + read_floor(open_image(mask))
        for name, options in (("quantify", {}), ("given_mask", {"mask": mask})):
            with timed(seconds, name):
                results = gpu_restore.quantify(image, backend="numpy", **options)
            del results
        times.append(seconds)
    medians = {name: median(seconds[name] for seconds in times[1:]) for name in times[0]}
    return medians | {
        "quantify_ratio": round(medians["quantify"] / medians["floor"], 2),
        "given_mask_ratio": round(medians["given_mask"] / medians["floor_with_mask"], 2),
    }


def measure(data: Path | None) -> dict:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        options = {"slides": 1, "size": SIZE, "channels": CHANNELS}
        image = gpu_restore.simulate(folder / "tissue", **options).with_name("slide1.ome.zarr")
        ours = quantify(image, folder / "out")
        recipe = gpu_restore.Results(folder / "out").info["slides"]["slide1"]["segmentation"]
        sizes = recipe["diameter"], recipe["expand"]
        peer = timed_python("-c", PEER, image, *sizes, folder / "peer.parquet")
        mask = folder / "out/labels/slide1.ome.zarr/cells"
        masked = quantify(image, folder / "masked", "--mask", mask)
        floor = against_the_floor(image, mask)
        tenfold = mosaic(image, folder / "ten.ome.zarr", (2, 5), list(product(range(2), range(5))))
        larger = quantify(tenfold, folder / "ten", repeats=1)
        shutil.rmtree(folder / "ten")
        gpu_restore.simulate(folder / "glass", margin=0.45, **options)
        glass = quantify(folder / "glass/slide1.ome.zarr", folder / "bare")
    return {
        "quantify": ours,
        "peer": peer,
        "times_faster_than_peer": round(peer["seconds"] / ours["seconds"], 1),
        "given_mask": masked,
        "against_the_floor": floor,
        "ten_times_the_pixels": larger,
        "ten_times_the_pixels_time_ratio": round(larger["seconds"] / ours["seconds"], 1),
        "99_percent_glass": glass,
        "help": median_run([timed_python("-m", "gpu_restore", "--help") for _ in range(REPEATS)]),
    }


if __name__ == "__main__":
    main(measure)
