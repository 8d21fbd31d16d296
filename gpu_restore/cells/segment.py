"""One tile of the nuclear channel to cells, the same whichever way the slide is tiled."""

from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.segment import ONE, SQUARE
from gpu_restore.cells.glass import find_tissue, tissue_boxes
from gpu_restore.cells.networks import OUTLINES
from gpu_restore.cells.recipe import CONTEXT, REACH, Recipe
from gpu_restore.cells.working import places, working_area, working_image
from gpu_restore.window import Window

# Pixels vote for the centre of their nucleus. A peak of the blurred votes must be this high to be a
# nucleus, which takes 18 pixels that the network is wholly sure of.
LEAST_PEAK = 165_000
_RIM = 2 * SQUARE  # black working pixels round the slide
# A nucleus from the coarse pass counts from this many squared diameters, 1.5 times the usual width.
_LARGE = 1.77
# On the network's map of sureness, from 0 to 255: the lead that a large nucleus needs over the
# small ones in its place, and the least for a small one.
_USUALLY, _CLEARLY = (0, 100), (50, 170)
_PIECE = 0.15  # a small nucleus with so much of it inside a large one is a piece of that


class TileCells(NamedTuple):
    codes: Array  # uint32: 0 outside cells, else 2 * local label, plus 1 in the nucleus
    seeds: Array  # int64, one for each local label: (y << 32) | x on the slide


def segment_tile(
    pixels: Array, window: Window, core: Window, recipe: Recipe, backend: Backend
) -> TileCells:
    """The cells of `core`, from the `pixels` of `window`, which is the core with its halo."""
    ops, xp = backend.segment, backend.device.xp
    # Every nucleus that can touch the core is drawn whole, so all tiles keep the same piece of it.
    ringed = core.widen(recipe.expand)
    drawn = ringed.widen(recipe.span).clip(window)
    if wide := recipe.wide:
        # The large nuclei that touch those small ones count too, and so all that lies under them.
        near, drawn = drawn, drawn.widen(wide.span).clip(window)
        large = _draw(pixels, window, near, drawn, wide, backend)
        small = _draw(pixels, window, drawn, drawn, recipe, backend)
        found = _with_large(small, large, recipe, backend) if small and large else small or large
    else:
        found = _draw(pixels, window, ringed, drawn, recipe, backend)
    if not found:
        return TileCells(xp.zeros(core.shape, xp.uint32), xp.zeros(0, xp.int64))
    firsts = ops.keep_largest(found.nuclei, found.total, recipe.least_area)
    codes, kept = ops.ring(found.nuclei, core.relative_to(drawn), recipe.expand, found.total)
    y, x = xp.divmod(firsts[kept].astype(xp.int64), drawn.shape[1])
    return TileCells(codes, (y + drawn.y0) << 32 | (x + drawn.x0))


class _Drawn(NamedTuple):
    nuclei: Array  # labels, at the slide's resolution
    total: int
    sure: Array  # how sure the network is of a nucleus, at its own resolution
    places: list[Array]  # where the labels' rows and columns lie on `sure`

    def sureness(self) -> Array:
        """The value of `sure` at each pixel of the labels."""
        rows, columns = (
            ((along + ONE // 2) // ONE).clip(0, side - 1)
            for along, side in zip(self.places, self.sure.shape, strict=True)
        )
        return self.sure[rows][:, columns]


def _draw(
    pixels: Array, window: Window, wanted: Window, drawn: Window, recipe: Recipe, backend: Backend
) -> _Drawn | None:
    """The nuclei that touch `wanted`, as labels over `drawn`. None on glass."""
    if recipe.gain == 0:
        return None
    device, ops = backend.device, backend.segment
    area = working_area(wanted, recipe, REACH + CONTEXT).clip(working_area(window, recipe, _RIM))
    image = working_image(pixels, window, area, recipe, backend)
    tissue = find_tissue(device.to_host(ops.extremes(image)), recipe.contrast)
    if not tissue.any():
        return None
    maps = _maps(image, tissue, backend)
    basins, count = ops.watershed(ops.vote(maps), device.to_device(tissue), LEAST_PEAK)
    at = [*map(device.to_device, places(drawn, area, recipe))]
    return _Drawn(ops.draw(maps, basins, *at), count, maps[3], at)


def _with_large(small: _Drawn, large: _Drawn, recipe: Recipe, backend: Backend) -> _Drawn:
    """Of one large nucleus and the small ones in its place, keep what the network is surer of."""
    xp = backend.device.xp
    backend.segment.keep_largest(large.nuclei, large.total, round(_LARGE * recipe.diameter**2))
    lead, least = _CLEARLY if recipe.is_strict else _USUALLY

    def means(found: _Drawn, values: Array, counted: Array) -> Array:
        """By label, over the `counted` pixels. Sums of whole numbers are the same in any order."""
        labels = found.nuclei[counted].astype(xp.int32)
        if not labels.size:
            return xp.zeros(found.total + 1)
        sums = xp.bincount(labels, values[counted].astype(float), found.total + 1)
        return sums / xp.bincount(labels, None, found.total + 1).clip(1)

    in_small, in_large, sure = small.nuclei > 0, large.nuclei > 0, small.sureness()
    ahead = means(large, large.sureness(), in_large) - means(large, sure, in_small & in_large)
    is_piece = means(small, (ahead > 0)[large.nuclei], in_small) > _PIECE
    nuclei = small.nuclei * (~is_piece & (means(small, sure, in_small) >= least))[small.nuclei]
    nuclei = xp.where((ahead > lead)[large.nuclei], large.nuclei + np.uint32(small.total), nuclei)
    return small._replace(nuclei=nuclei, total=small.total + large.total)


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
