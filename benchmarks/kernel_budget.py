"""What can be counted without a GPU: each kernel's registers, and a tile's launches and bytes.

The launches are the real backend's, recorded on the emulator.
"""

import re
import shutil
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

from benchmarks.common import main
from gpu_restore.backends.cuda.sources import FOLDER, OPTIONS, source_names
from tests import emulator

ARCHITECTURES = ("sm_80", "sm_90")


def resources(source: str, architecture: str) -> dict[str, dict[str, int]]:
    """What ptxas reports for each kernel of a source."""
    with tempfile.TemporaryDirectory() as folder:
        command = ["nvcc", "-cubin", f"-arch={architecture}", "-Xptxas=-v", *OPTIONS]
        command += ["-o", f"{folder}/out.cubin", str(FOLDER / f"{source}.cu")]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"nvcc refused {source}.cu:\n{done.stderr}")
    patterns = {
        "registers": r"Used (\d+) registers",
        "shared_bytes": r"(\d+) bytes smem",
        "stack_bytes": r"(\d+) bytes stack frame",
        "spilled_bytes": r"(\d+) bytes spill stores",
    }
    return {
        report.partition("'")[0]: {
            figure: sum(map(int, re.findall(pattern, report)))
            for figure, pattern in patterns.items()
        }
        for report in done.stderr.split("Compiling entry function '")[1:]
    }


def traffic(side: int = 1024) -> dict:
    """The steps of segmenting and measuring a tile of 20 channels that is already on the device.

    A step counts every array that it is handed once, whole: too much for a kernel that visits only
    the cells, too little for one that misses the cache.
    """
    from benchmarks.gpu import CHANNELS, simulated
    from gpu_restore.backends import get_backend
    from gpu_restore.cells.measure import measure_tile
    from gpu_restore.cells.segment import segment_tile
    from gpu_restore.window import Window

    with emulator.emulated() as card:
        backend, tile = get_backend("cuda"), Window(0, side, 0, side)
        image, recipe = simulated(side, backend)
        with card.recording() as steps:
            before = card.used
            codes, seeds = segment_tile(image[0], tile, tile, recipe, backend)
            measure_tile(codes, len(seeds), [image], tile, backend)
        peak = card.peak - before

    calls, per_pixel, calls_by_kind, by_kind = Counter(), Counter(), Counter(), Counter()
    for kind, name, size in steps:
        calls[kind, name] += 1
        calls_by_kind[kind] += 1
        per_pixel[kind, name] += size / tile.size
        by_kind[kind] += size / tile.size
    launches = calls_by_kind["kernel"] + calls_by_kind["array"]
    in_memory, over_bus = (
        by_kind["kernel"] + by_kind["array"],
        by_kind["upload"] + by_kind["download"],
    )
    return {
        "counted": {
            "tile": side,
            "channels": CHANNELS,
            "cells": len(seeds),
            "launches": launches,
            "host_waits": calls_by_kind["wait"],
            "device_bytes_per_pixel": round(in_memory, 1),
            "bus_bytes_per_pixel": round(over_bus, 2),
            "peak_working_bytes_per_pixel": round(peak / tile.size, 1),
            "steps": {
                f"{kind} {name}": {"calls": n, "bytes_per_pixel": round(per_pixel[kind, name], 2)}
                for (kind, name), n in calls.items()
            },
        },
    }


def measure(data: Path | None) -> dict:
    figures: dict = {"resources": "nvcc is not installed", "traffic": emulator.missing()}
    if shutil.which("nvcc"):
        figures["resources"] = {
            architecture: {source: resources(source, architecture) for source in source_names()}
            for architecture in ARCHITECTURES
        }
    if not emulator.missing():
        # In a process of its own: one that has used a real GPU cannot switch to the emulator.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            figures["traffic"] = pool.submit(traffic).result()
    return figures


if __name__ == "__main__":
    main(measure)
