"""One tile of the nuclear channel to cells, the same whichever way the slide is tiled."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Array, Backend
from gpu_restore.backends.protocol.segment import TURN
from gpu_restore.cells.recipe import Recipe, T
from gpu_restore.window import Window

RIM = 2  # dark working pixels round the window: beyond the slide's edge lies glass


class TileCells(NamedTuple):
    codes: Array  # uint32: 0 outside cells, else 2 * local label + 1 in the nucleus
    seeds: Array  # int64, one for each local label: (y << 32) | x on the slide


class Nuclei(NamedTuple):
    """A row for each seed, in raster order on the working grid."""

    seeds: Array  # y, x
    levels: Array  # brightness, background
    shapes: Array  # y, x and the radii in fixed point; zeros if the seed has no nucleus


def segment_tile(
    pixels: Array, window: Window, core: Window, recipe: Recipe, backend: Backend
) -> TileCells:
    """The cells of `core`, from the `pixels` of `window`, which is the core with its halo."""
    xp, ops, step = backend.device.xp, backend.segment, recipe.step
    drawn = Window(*np.add(core, [-recipe.expand, recipe.expand] * 2).tolist()).clip(window)
    nuclei = find_shapes(pixels, window, drawn, recipe, backend)
    if nuclei is None:
        return no_cells(core, backend)
    grid = _grid(window, step)
    polar = backend.device.to_device(_polar((recipe.rules.reach + 1) * step))
    labels = ops.draw(nuclei.shapes, polar, relative(drawn, grid), step)
    codes, kept = ops.ring(labels, relative(core, drawn), recipe.expand, len(nuclei.seeds))
    places = nuclei.seeds[kept].astype(xp.int64) * step
    return TileCells(codes, (places[:, 0] + grid.y0) << 32 | (places[:, 1] + grid.x0))


def find_shapes(
    pixels: Array, window: Window, wanted: Window, recipe: Recipe, backend: Backend
) -> Nuclei | None:
    """The nuclei that can touch `wanted`; None on blank glass."""
    device, ops, step, rules = backend.device, backend.segment, recipe.step, recipe.rules
    exact = pixels.dtype.kind in "bu" and pixels.dtype.itemsize <= 2
    pixels = device.to_device(pixels).astype(np.uint16 if exact else np.float32, copy=False)
    grid = _grid(window, step)
    image = ops.shrink(pixels, relative(grid, window), step, recipe.floor, recipe.gain)
    taps = [device.to_device(t) for t in recipe.taps]
    fine = ops.blur(image, taps[0])
    inner = ops.blur(fine, taps[1])
    outer = ops.blur(inner, taps[2])
    basins, seeds = ops.watershed(
        inner, outer, max(1, int(recipe.contrast * T["least"])), recipe.rounds
    )
    if len(seeds) == 0:
        return None
    levels = ops.probe(fine, seeds, rules)
    near = np.array(relative(wanted, grid)) // step + np.array([-1, 1] * 2) * (rules.reach + 2)
    shapes = ops.outline((fine, inner, outer), basins, seeds, levels, Window(*near.tolist()), rules)
    return Nuclei(seeds, levels, shapes)


def no_cells(core: Window, backend: Backend) -> TileCells:
    xp = backend.device.xp
    return TileCells(xp.zeros(core.shape, xp.uint32), xp.zeros(0, xp.int64))


def relative(inner: Window, outer: Window) -> Window:
    """`inner`, measured from the corner of `outer`."""
    rows, columns = inner.within(outer)
    return Window(rows.start, rows.stop, columns.start, columns.stop)


def _grid(window: Window, step: int) -> Window:
    """What the working image covers. Its squares are fixed to the slide, not to the tile."""
    y0, x0 = window.y0 // step - RIM, window.x0 // step - RIM
    y1, x1 = -(-window.y1 // step) + RIM, -(-window.x1 // step) + RIM
    return Window(y0 * step, y1 * step, x0 * step, x1 * step)


@lru_cache(maxsize=4)
def _polar(reach: int) -> np.ndarray:
    dy, dx = np.ogrid[: reach + 1, : reach + 1]
    angle = np.rint(np.arctan2(dy, dx) * TURN / (2 * np.pi))
    return (256 * np.rint(16 * np.hypot(dy, dx)) + angle).astype(np.int32)
