"""How a slide is cut into tasks, so that no chunk is decoded more often than it must be."""

import math
from dataclasses import dataclass
from numbers import Integral

from gpu_restore.backends import Backend
from gpu_restore.errors import InputError

Shape = tuple[int, int]
_SMALLEST, _LARGEST = 16, 16384
_LABEL_CHUNK = 1024
_DEVICE_BYTES_PER_PIXEL = 96  # the segmentation's planes and a block of channels, with headroom


@dataclass(frozen=True)
class Grid:
    shape: Shape
    tile: int  # the side of one segmentation
    window: Shape  # one measuring task: whole chunks of the image and of the labels
    label_chunks: Shape


def check_tile(tile: int | None) -> None:
    if tile is not None and not (isinstance(tile, Integral) and _SMALLEST <= tile <= _LARGEST):
        raise InputError(f"--tile must be from {_SMALLEST} to {_LARGEST} pixels, not {tile}.")


def make_grid(shape: Shape, chunks: Shape, tile: int) -> Grid:
    area = tile * tile
    width = _round_up(min(tile, _LABEL_CHUNK), chunks[1])
    # Strips make a window as wide as the slide, so it must be less tall to fit in memory.
    rows = max(_SMALLEST, area // min(max(width, tile), shape[1]))
    height = _round_up(min(tile, _LABEL_CHUNK, rows), chunks[0])
    window = _round_up(min(tile, rows), height), _round_up(tile, width)
    # On an axis with a single window, chunks of any size line up with it.
    label_height, label_width = (
        min(size, _LABEL_CHUNK) if unit >= size else unit
        for unit, size in zip((height, width), shape, strict=True)
    )
    return Grid(shape, tile, window, (label_height, label_width))


def fitted_tile(backend: Backend, shape: Shape, workers: int, halo: int) -> int:
    """Large enough that the halo costs little, small enough to fit and keep all workers busy."""
    share = backend.device.free_memory() / workers / _DEVICE_BYTES_PER_PIXEL
    fits = math.sqrt(share) - 2 * halo
    wanted = max(2048, 8 * halo)
    busy = math.sqrt(shape[0] * shape[1] / (2 * workers))
    side = min(fits, wanted, max(busy, 1024, 4 * halo))
    return 2 ** int(math.log2(max(side, 256)))


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
