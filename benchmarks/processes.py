"""Time whole processes, and make the big slides that they read."""

import json
import os
import subprocess
import sys
from pathlib import Path

from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.zarr_writer import create_image


def timed_python(*arguments: object) -> dict[str, float]:
    """Wall seconds, CPU seconds and peak memory of one Python process.

    If it has worker processes, the memory is that of the largest alone.
    """
    # Through a small go-between: a child's peak memory starts from its parent's.
    done = subprocess.run(
        [sys.executable, "-S", "-c", _GO_BETWEEN, sys.executable, *map(str, arguments)],
        capture_output=True,
        text=True,
        check=True,
    )
    return json.loads(done.stdout.splitlines()[-1])


_GO_BETWEEN = """
import json, resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds = time.perf_counter() - started
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps({
    "seconds": round(seconds, 2),
    "cpu_seconds": round(used.ru_utime + used.ru_stime, 2),
    "peak_memory_mb": round(used.ru_maxrss * 1024 / 1e6),
}))
"""


def timed_command(*arguments: object, out: Path) -> dict[str, float]:
    return timed_python("-m", "gpu_restore", *arguments, "-o", out, "--quiet")


def median_run(runs: list[dict]) -> dict:
    return sorted(runs, key=lambda run: run["seconds"])[len(runs) // 2]


def mosaic(source: Path, path: Path, grid: tuple[int, int], places: list[tuple[int, int]]) -> Path:
    """A slide of `grid` copies of `source` that is blank but at `places`. Chunks are hard links."""
    image = open_image(source)
    shape = grid[0] * image.shape[0], grid[1] * image.shape[1]
    create_image(path, shape, image.dtype, image.channels, image.chunks[1:])
    down, across = (
        side // chunk for side, chunk in zip(image.shape, image.chunks[1:], strict=True)
    )
    for chunk in source.glob("0/c/*/*/*"):
        channel, row, column = map(int, chunk.parts[-3:])
        for y, x in places:
            link = path / f"0/c/{channel}/{y * down + row}/{x * across + column}"
            link.parent.mkdir(parents=True, exist_ok=True)
            os.link(chunk, link)
    return path
