"""Segmentation on the GPU; see `protocol.segment` for what each function does.

The host waits only to learn where the tissue is, and the numbers of seeds and of cells in the core.
"""

import cupy
import numpy as np

from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.segment import SQUARE, Taps
from gpu_restore.window import Window

_ROWS = 8
_BLOCK = (32, _ROWS)
_RUN = 256  # threads in a block that is one line


def resample(
    pixels: Array, down: Taps, across: Taps, floor: float, gain: float, ceiling: float, curve: Array
) -> Array:
    (height, taps), width = down.shares.shape, len(across.shares)
    out = cupy.empty((height // 2, width // 2, 4), np.uint8)
    source = (pixels, np.int32(pixels.shape[1]), *down, *across, np.int32(taps))
    args = (*source, *map(np.float32, (floor, gain, ceiling)), curve, out, *_ints(height, width))
    _each_pixel("resample", f"resample_{pixels.dtype.name}", (height, width), *args)
    return out


def extremes(image: Array) -> Array:
    shape = image.shape[0] * 2 // SQUARE, image.shape[1] * 2 // SQUARE
    out = cupy.empty((2, *shape), np.int32)
    _each_pixel("resample", "extremes", shape, image.view(np.uint32), out, *_ints(*shape))
    return out


def vote(maps: Array) -> Array:
    votes = cupy.zeros(maps.shape[1:], np.int32)
    _each_pixel("hops", "vote", votes.shape, maps, *_ints(*votes.shape), votes)
    return votes


def watershed(votes: Array, tissue: Array, least: int) -> tuple[Array, int]:
    shape = _ints(*votes.shape)
    moves, peaks = cupy.empty(votes.shape, np.uint8), cupy.empty(votes.shape, np.bool_)
    args = (votes, *shape, tissue, np.int32(least), moves, peaks)
    launch("watershed", "point_uphill", _grid(votes.shape, 32, 32), _BLOCK, *args)
    places, basins = cupy.flatnonzero(peaks), cupy.empty(votes.shape, np.int32)
    count = len(places)
    launch("watershed", "plant_seeds", _line(count, _RUN), (_RUN,), places, np.int32(count), basins)
    _each_pixel("watershed", "climb", votes.shape, moves, peaks, *shape, basins)
    return basins, count


def draw(maps: Array, basins: Array, rows: Array, columns: Array) -> Array:
    out = cupy.empty((len(rows), len(columns)), np.uint32)
    args = (maps, *_ints(*basins.shape), basins, rows, columns, out, *_ints(*out.shape))
    _each_pixel("hops", "draw", out.shape, *args)
    return out


def keep_largest(labels: Array, count: int, least: int) -> Array:
    parents, areas = cupy.empty(labels.shape, np.int32), cupy.empty(labels.shape, np.int32)
    bids, firsts = cupy.zeros(count, np.uint64), cupy.zeros(count, np.int32)
    for kernel, *args in (
        ("start_pieces", parents, areas),
        ("join_pieces", parents),
        ("size_pieces", parents, areas),
        ("choose_pieces", areas, np.int32(least), bids),
        ("clear_pieces", parents, bids, firsts),
    ):
        _each_pixel("pieces", kernel, labels.shape, labels, *_ints(*labels.shape), *args)
    return firsts


def ring(nuclei: Array, core: Window, width: int, count: int) -> tuple[Array, Array]:
    rows, columns = core.shape
    gaps = cupy.empty((rows, nuclei.shape[1]), np.int8)
    args = (nuclei, *_ints(*nuclei.shape, core.y0, rows, width), gaps)
    _each_pixel("ring", "nearest_in_column", gaps.shape, *args)
    codes, present = cupy.empty(core.shape, np.uint32), cupy.zeros(count + 1, np.int32)
    place = _ints(nuclei.shape[1], core.y0, core.x0, columns, width)
    grid = (rows, *_line(columns, _RUN))
    launch("ring", "nearest_in_row", grid, (_RUN,), nuclei, gaps, *place, codes, present)
    ranks = cupy.cumsum(present, dtype=np.int32)
    launch("ring", "renumber", _line(core.size, _RUN), (_RUN,), codes, np.int64(core.size), ranks)
    return codes, cupy.flatnonzero(present[1:])


def _ints(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]


def _each_pixel(source: str, kernel: str, shape: tuple[int, int], *args: object) -> None:
    launch(source, kernel, _grid(shape, _ROWS, 32), _BLOCK, *args)


def _line(count: int, each: int) -> tuple[int]:
    return (-(-count // each),)


def _grid(shape: tuple[int, int], rows: int, columns: int) -> tuple[int, int]:
    return -(-shape[1] // columns), -(-shape[0] // rows)
