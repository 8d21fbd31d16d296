"""Segmentation on the GPU; see `protocol.segment` for what each function does.

The host waits only to learn two counts: of the seeds, and of the cells in the core.
"""

import cupy
import numpy as np

from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.segment import DIRECTIONS, RAYS, Rules
from gpu_restore.window import Window

_ROWS = 8
_BLOCK = (32, _ROWS)
_RUN = 256  # threads in a block that is one line


def shrink(
    pixels: Array, area: Window, step: int, floor: float, gain: float, ceiling: float
) -> Array:
    out = cupy.empty((area.shape[0] // step, area.shape[1] // step), np.uint16)
    place = _ints(*pixels.shape, -area.y0, -area.x0, step)
    args = (pixels, *place, *map(np.float32, (floor, gain, ceiling)), out, *_ints(*out.shape))
    launch("filters", f"shrink_{pixels.dtype.name}", _grid(out.shape, _ROWS, 32), _BLOCK, *args)
    return out


def despeckle(image: Array, radius: int) -> Array:
    out = cupy.empty_like(image)
    args = (image, *_ints(*image.shape), cupy.asarray(DIRECTIONS), np.int32(radius), out)
    launch("filters", "despeckle", _grid(image.shape, _ROWS, 32), _BLOCK, *args)
    return out


def blur(image: Array, taps: Array) -> Array:
    out = cupy.empty_like(image)
    args = (image, *_ints(*image.shape), taps, np.int32(len(taps) - 1), out)
    launch("filters", "blur", _grid(image.shape, 32, 64), _BLOCK, *args)
    return out


def watershed(smooth: Array, span: int, least: int) -> tuple[Array, Array]:
    shape, grid = _ints(*smooth.shape), _grid(smooth.shape, 32, 32)
    moves, peaks = cupy.empty(smooth.shape, np.uint8), cupy.empty(smooth.shape, np.bool_)
    args = (smooth, *shape, *_ints(span, least), moves, peaks)
    launch("watershed", "point_uphill", grid, _BLOCK, *args)
    places = cupy.flatnonzero(peaks)
    seeds, basins = cupy.empty((len(places), 2), np.int32), cupy.empty(smooth.shape, np.int32)
    args = (places, np.int32(len(places)), shape[1], seeds, basins)
    launch("watershed", "plant_seeds", _line(len(places), _RUN), (_RUN,), *args)
    launch("watershed", "climb", grid, _BLOCK, moves, peaks, *shape, basins)
    return basins, seeds


def probe(fine: Array, smooth: Array, seeds: Array, rules: Rules) -> Array:
    levels = cupy.empty_like(seeds)
    args = (fine, smooth, *_ints(*fine.shape), seeds, np.int32(len(seeds)), *_tables(rules), levels)
    launch("outline", "probe", _line(len(seeds), 2 * _ROWS), _BLOCK, *args)
    return levels


def outline(
    fine: Array,
    smooth: Array,
    basins: Array,
    seeds: Array,
    levels: Array,
    wanted: Window,
    rules: Rules,
) -> Array:
    shapes = cupy.zeros((len(seeds), 2 + RAYS), np.int32)
    images = (fine, smooth, basins, *_ints(*fine.shape))
    args = (*images, seeds, levels, *_ints(len(seeds), *wanted), *_tables(rules), shapes)
    launch("outline", "outline", _line(len(seeds), _ROWS), _BLOCK, *args)
    return shapes


def draw(shapes: Array, polar: Array, area: Window, step: int) -> Array:
    boxes, out = cupy.zeros((len(shapes), 6), np.int32), cupy.zeros(area.shape, np.uint32)
    tables = (polar, np.int32(polar.shape[1]), cupy.asarray(DIRECTIONS))
    place = _ints(area.y0, area.x0, step)
    args = (shapes, np.int32(len(shapes)), *tables, *place, boxes, out, *_ints(*area.shape))
    launch("ring", "draw", _line(len(shapes), _ROWS), _BLOCK, *args)
    args = (boxes, np.int32(len(shapes)), out, np.int32(area.shape[1]))
    launch("ring", "prune", _line(4 * len(shapes), _RUN), (_RUN,), *args)
    return out


def ring(nuclei: Array, core: Window, width: int, count: int) -> tuple[Array, Array]:
    rows, columns = core.shape
    gaps = cupy.empty((rows, nuclei.shape[1]), np.int8)
    args = (nuclei, *_ints(*nuclei.shape, core.y0, rows, width), gaps)
    launch("ring", "nearest_in_column", _grid(gaps.shape, _ROWS, 32), _BLOCK, *args)
    codes, present = cupy.empty(core.shape, np.uint32), cupy.zeros(count + 1, np.int32)
    place = _ints(nuclei.shape[1], core.y0, core.x0, columns, width)
    grid = (rows, *_line(columns, _RUN))
    launch("ring", "nearest_in_row", grid, (_RUN,), nuclei, gaps, *place, codes, present)
    ranks = cupy.cumsum(present, dtype=np.int32)
    launch("ring", "renumber", _line(core.size, _RUN), (_RUN,), codes, np.int64(core.size), ranks)
    return codes, cupy.flatnonzero(present[1:])


def _ints(*values: int) -> list[np.int32]:
    return [np.int32(value) for value in values]


def _tables(rules: Rules) -> tuple[Array, Array]:
    return cupy.asarray(DIRECTIONS), cupy.asarray(np.array(rules, np.int32))


def _line(count: int, each: int) -> tuple[int]:
    return (-(-count // each),)


def _grid(shape: tuple[int, int], rows: int, columns: int) -> tuple[int, int]:
    return -(-shape[1] // columns), -(-shape[0] // rows)
