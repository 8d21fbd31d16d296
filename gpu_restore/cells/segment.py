"""One tile of the nuclear channel to cells, the same whichever way the slide is tiled."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Array, Backend
from gpu_restore.backends.protocol.segment import LABEL_BITS, TURN
from gpu_restore.cells.recipe import Recipe
from gpu_restore.window import Window

RIM = 8  # dark working pixels round the window: beyond the slide's edge lies glass


class TileCells(NamedTuple):
    codes: Array  # uint32: 0 outside cells, else 2 * local label, plus 1 in the nucleus
    seeds: Array  # int64, one for each local label: (y << 32) | x on the slide


class Nuclei(NamedTuple):
    """A row for each seed, in raster order on the working grid."""

    grid: Window  # what the working image covers, in slide pixels
    seeds: Array  # y, x
    levels: Array  # brightness, background
    shapes: Array  # y, x and the radii in fixed point; zeros if the seed has no nucleus


def segment_tile(
    pixels: Array, window: Window, core: Window, recipe: Recipe, backend: Backend
) -> TileCells:
    """The cells of `core`, from the `pixels` of `window`, which is the core with its halo."""
    xp, ops, step = backend.device.xp, backend.segment, recipe.step
    reach = recipe.rules.reach + 1
    drawn = widen(core, recipe.expand + reach * step).clip(window)  # with each nucleus's middle
    nuclei = find_shapes(pixels, window, drawn, recipe, backend)
    if nuclei is None:
        return TileCells(xp.zeros(core.shape, xp.uint32), xp.zeros(0, xp.int64))
    polar = backend.device.to_device(polar_table(reach, step))
    labels = ops.draw(nuclei.shapes, polar, relative(drawn, nuclei.grid), step)
    codes, kept = ops.ring(labels, relative(core, drawn), recipe.expand, len(nuclei.seeds))
    places = nuclei.seeds[kept].astype(xp.int64) * step
    y, x = places[:, 0] + nuclei.grid.y0, places[:, 1] + nuclei.grid.x0
    # The first square of the grid may overhang the slide.
    return TileCells(codes, xp.maximum(y, 0) << 32 | xp.maximum(x, 0))


def find_shapes(
    pixels: Array, window: Window, wanted: Window, recipe: Recipe, backend: Backend
) -> Nuclei | None:
    """The nuclei that can touch `wanted`; None on blank glass."""
    if recipe.gain == 0:
        return None
    ops, step, rules = backend.segment, recipe.step, recipe.rules
    grid = working_grid(window, step, (recipe.anchor_y, recipe.anchor_x), RIM)
    pixels = plain(pixels, backend)
    ceiling = np.inf if recipe.ceiling is None else recipe.ceiling
    image = ops.shrink(pixels, relative(grid, window), step, recipe.floor, recipe.gain, ceiling)
    first, second = map(backend.device.to_device, recipe.taps)
    fine = ops.blur(ops.despeckle(image, recipe.speck), first)
    if int(fine.max()) < rules.contrast:
        return None
    smooth = ops.blur(fine, second)
    basins, seeds = ops.watershed(smooth, recipe.span, recipe.strength)
    levels = ops.probe(fine, smooth, seeds, rules)
    near = widen(Window(*(edge // step for edge in relative(wanted, grid))), rules.reach + 2)
    near = near.clip(widen(Window.whole(fine.shape), -RIM))
    return Nuclei(
        grid, seeds, levels, ops.outline(fine, smooth, basins, seeds, levels, near, rules)
    )


def plain(pixels: Array, backend: Backend) -> Array:
    """On the device, in one of the two types that the kernels read."""
    small = pixels.dtype.kind in "bu" and pixels.dtype.itemsize <= 2
    return backend.device.to_device(pixels).astype(np.uint16 if small else np.float32, copy=False)


def working_grid(window: Window, step: int, anchor: tuple[int, int], rim: int) -> Window:
    """Whole squares of `step` pixels round a window; they are fixed to the slide, not the tile."""
    y, x = anchor
    y0, x0 = window.y0 - (window.y0 - y) % step, window.x0 - (window.x0 - x) % step
    y1, x1 = window.y1 + (y - window.y1) % step, window.x1 + (x - window.x1) % step
    return widen(Window(y0, y1, x0, x1), rim * step)


def widen(window: Window, by: int) -> Window:
    return Window(window.y0 - by, window.y1 + by, window.x0 - by, window.x1 + by)


def relative(inner: Window, outer: Window) -> Window:
    """`inner`, measured from the corner of `outer`."""
    rows, columns = inner.within(outer)
    return Window(rows.start, rows.stop, columns.start, columns.stop)


@lru_cache(maxsize=4)
def polar_table(reach: int, step: int) -> np.ndarray:
    """One quadrant of claims, distances and angles, for `draw`."""
    dy, dx = np.ogrid[: reach * step + 1, : reach * step + 1]
    angle, distance = np.rint(np.arctan2(dy, dx) * TURN / (2 * np.pi)), np.hypot(dy, dx)
    claim = np.maximum(2 ** (32 - LABEL_BITS) - 1 - np.rint(4 * distance / step), 0)
    return (claim * 2**24 + np.rint(16 * distance) * 256 + angle).astype(np.int32)
