"""One tile of the nuclear channel to cells, the same whichever way the slide is tiled."""

from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.segment import SQUARE
from gpu_restore.cells.glass import find_tissue, tissue_boxes
from gpu_restore.cells.networks import OUTLINES
from gpu_restore.cells.recipe import CONTEXT, REACH, Recipe
from gpu_restore.cells.working import places, working_area, working_image
from gpu_restore.window import Window

# Pixels vote for the centre of their nucleus. A peak of the blurred votes must be this high to be a
# nucleus, which takes 18 pixels that the network is wholly sure of.
LEAST_PEAK = 165_000
_RIM = 2 * SQUARE  # black working pixels round the slide


class TileCells(NamedTuple):
    codes: Array  # uint32: 0 outside cells, else 2 * local label, plus 1 in the nucleus
    seeds: Array  # int64, one for each local label: (y << 32) | x on the slide


def segment_tile(
    pixels: Array, window: Window, core: Window, recipe: Recipe, backend: Backend
) -> TileCells:
    """The cells of `core`, from the `pixels` of `window`, which is the core with its halo."""
    device, ops, xp = backend.device, backend.segment, backend.device.xp
    none = TileCells(xp.zeros(core.shape, xp.uint32), xp.zeros(0, xp.int64))
    if recipe.gain == 0:
        return none
    ringed = core.widen(recipe.expand)
    area = working_area(ringed, recipe, REACH + CONTEXT).clip(working_area(window, recipe, _RIM))
    image = working_image(pixels, window, area, recipe, backend)
    tissue = find_tissue(device.to_host(ops.extremes(image)), recipe.contrast)
    if not tissue.any():
        return none
    maps = _maps(image, tissue, backend)
    basins, count = ops.watershed(ops.vote(maps), device.to_device(tissue), LEAST_PEAK)

    # Every nucleus that can touch the core is drawn whole, so all tiles keep the same piece of it.
    drawn = ringed.widen(recipe.on_slide(2 * REACH)).clip(window)
    nuclei = ops.draw(maps, basins, *map(device.to_device, places(drawn, area, recipe)))
    firsts = ops.keep_largest(nuclei, count, recipe.least_area)
    codes, kept = ops.ring(nuclei, core.relative_to(drawn), recipe.expand, count)
    y, x = xp.divmod(firsts[kept].astype(xp.int64), drawn.shape[1])
    return TileCells(codes, (y + drawn.y0) << 32 | (x + drawn.x0))


def _maps(image: Array, tissue: np.ndarray, backend: Backend) -> Array:
    """The network's four maps, with zeros on glass."""
    height, width = (SQUARE * side for side in tissue.shape)
    maps = backend.device.xp.zeros((4, height, width), np.uint8)
    # The network gives 4 x 4 pixels of each map at a time. A row of them moves as one number.
    rows = maps.view(np.uint32).reshape(4, height // 4, 4, width // 4)
    for box in tissue_boxes(tissue):
        y0, y1, x0, x1 = (edge // 4 for edge in box)
        part = backend.device.to_device(image[2 * y0 : 2 * y1, 2 * x0 : 2 * x1])
        found = backend.network.infer(OUTLINES, part).view(np.uint32)
        rows[:, y0:y1, :, x0:x1] = found.reshape(y1 - y0, x1 - x0, 4, 4).transpose(2, 0, 3, 1)
    return maps
