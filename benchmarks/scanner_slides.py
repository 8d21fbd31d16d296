"""Large slides of real tissue, stored as scanners and their converters store them.

`codex-tile` is repeated across the slide. Its few chunks are compressed once, and every copy of
them is written out, so that a reader gains nothing from the repeats.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile

from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.zarr_writer import create_image
from gpu_restore.window import Window

CODECS = ("zlib", "lzw", "blosc")
CHANNELS, PERIOD, TIFF_TILE, PIXEL_SIZE = 40, 1024, 512, 0.377


def tissue(data: Path) -> tuple[np.ndarray, list[str]]:
    """DAPI, and the other stains over and over, each round moved by one more pixel."""
    image = open_image(data / "codex-tile/tile.ome.zarr")
    stains = image.read(range(len(image.channels)), Window.whole(image.shape))[:, :, :PERIOD]
    dapi, *stains = np.pad(stains, ((0, 0), (0, PERIOD - stains.shape[1]), (0, 0)), "reflect")
    others = [np.roll(stains[c % len(stains)], c // len(stains), 1) for c in range(CHANNELS - 1)]
    names = [*image.channels, *(f"M{c}" for c in range(len(image.channels), CHANNELS))]
    return np.stack([dapi, *others]), names


def write_slides(data: Path, folder: Path, codec: str, count: int, side: int) -> list[Path]:
    """`side` is a multiple of `PERIOD`."""
    pixels, names = tissue(data)
    suffix, write = ("zarr", _write_zarr) if codec == "blosc" else ("tif", _write_tiff)
    paths = [folder / f"slide{number}.ome.{suffix}" for number in range(1, count + 1)]
    with ThreadPoolExecutor() as threads:
        pool = list(threads.map(lambda plane: _compressed(plane, codec), pixels))
        list(threads.map(lambda path: write(path, pool, names, codec, side), paths))
    return paths


def _compressed(plane: np.ndarray, codec: str) -> list[list[bytes]]:
    """Rows of chunks."""
    if codec == "blosc":
        return [[imagecodecs.blosc_encode(plane, 5, compressor="lz4", shuffle=1, typesize=2)]]
    encode = imagecodecs.lzw_encode if codec == "lzw" else imagecodecs.zlib_encode
    count = PERIOD // TIFF_TILE
    return [[encode(t.tobytes()) for t in np.hsplit(row, count)] for row in np.vsplit(plane, count)]


def _repeated(pool: list, count: int) -> Iterator[tuple[int, int, int, bytes]]:
    for channel, row, column in product(range(len(pool)), range(count), range(count)):
        own = pool[channel]
        yield channel, row, column, own[row % len(own)][column % len(own)]


def _write_tiff(path: Path, pool: list, names: list[str], codec: str, side: int) -> None:
    tifffile.imwrite(
        path,
        (chunk for *_, chunk in _repeated(pool, side // TIFF_TILE)),
        shape=(len(names), side, side),
        dtype=np.uint16,
        tile=(TIFF_TILE, TIFF_TILE),
        compression=codec,
        photometric="minisblack",
        bigtiff=True,
        metadata={"axes": "CYX", "Channel": {"Name": names}}
        | {f"PhysicalSize{axis}": PIXEL_SIZE for axis in "XY"},
    )


def _write_zarr(path: Path, pool: list, names: list[str], codec: str, side: int) -> None:
    create_image(path, (side, side), np.uint16, names, (PERIOD, PERIOD), PIXEL_SIZE)
    for channel, row, column, chunk in _repeated(pool, side // PERIOD):
        (folder := path / f"0/c/{channel}/{row}").mkdir(parents=True, exist_ok=True)
        (folder / str(column)).write_bytes(chunk)
