"""Reading a slide by tile, in MB of pixels per second of CPU time, against the usual libraries."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
import zarr
from zarr.codecs import BloscCodec

from benchmarks.common import main
from gpu_restore.io.images.opening import open_image
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.window import Window, tiles

SHAPE, TILE, HALO = (8192, 8192), (2048, 2048), 150


def measure(data: Path | None) -> dict:
    plane = np.tile(cohort_slide(0, size=1024).render()[0], (8, 8))
    figures = {}
    with tempfile.TemporaryDirectory() as folder:
        for side in (1024, 512):
            path, codec = Path(folder, f"{side}.zarr"), BloscCodec(cname="lz4", shuffle="shuffle")
            theirs = zarr.create_array(path, data=plane, chunks=(side, side), compressors=codec)
            figures[f"blosc-lz4, {side} px chunks"] = _compare(path, theirs)
        for name, options in {
            "zlib TIFF, 512 px tiles": {"compression": "zlib", "tile": (512, 512)},
            "LZW TIFF, strips": {"compression": "lzw", "rowsperstrip": 16},
            "uncompressed TIFF": {},
        }.items():
            path = Path(folder, "plane.tif")
            tifffile.imwrite(path, plane, **options)
            with tifffile.imread(path, aszarr=True) as store:
                figures[name] = _compare(path, zarr.open_array(store, mode="r"))
    return figures


def _compare(path: Path, theirs: Any) -> dict[str, int]:
    def ours() -> Callable[[Window], object]:
        return partial(open_image(path).read, [0])  # opened anew, so that nothing is cached

    def zarr_python() -> Callable[[Window], object]:
        return lambda window: theirs[window.slices]

    return {
        f"{reader.__name__}{suffix}": _rate(reader, halo)
        for suffix, halo in (("", 0), ("_with_halo", HALO))
        for reader in (ours, zarr_python)
    }


def _rate(reader: Callable[[], Callable[[Window], object]], halo: int) -> int:
    times = []
    for _ in range(2):
        read, started = reader(), time.process_time()
        for tile in tiles(SHAPE, TILE):
            read(tile.grow(halo, SHAPE))
        times.append(time.process_time() - started)
    return round(2 * SHAPE[0] * SHAPE[1] / min(times) / 1e6)


if __name__ == "__main__":
    main(measure)
