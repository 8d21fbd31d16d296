"""How wide a slide's nuclei are, by a network that is shown it at ever coarser scales.

Filters that respond to blobs take the speckles of a large nucleus for small ones. The network
knows them apart, and at each scale it is believed only about the widths that it sees best there.
"""

from dataclasses import replace

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.cells.networks import LIGHT, NOMINAL, SIZES
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.working import working_area, working_image
from gpu_restore.host import on_host
from gpu_restore.window import Window

SCALES = 5  # each half as fine as the one before
WIDTHS = 4 * 2 ** (np.arange(2 * SCALES + 3) / 2)  # from 4 to 256 pixels
USUAL_MICRONS = 7.5  # the width of a nucleus in a section
_SQUARE = 8  # the network answers once for each square of this side
_WITHIN_REACH = 1.3  # doublings from the typical width; further off, nuclei are split or missed
SMALLEST = 7  # pixels; beside nuclei that are far wider, what is narrower than this is debris


def area_by_width(pixels: Array, window: Window, levels: Recipe, backend: Backend) -> np.ndarray:
    """The pixels that nuclei of each of WIDTHS cover. Only the brightness of `levels` counts."""
    areas, pixels = np.zeros(len(WIDTHS)), backend.device.to_device(pixels)
    for scale in range(SCALES):
        shares = _shares(pixels, window, replace(levels, diameter=NOMINAL * 2**scale), backend)
        # Neighbouring scales share the width between them, and the finest has all below it.
        belief = (1, 1, 1, 1, 0.5) if scale == 0 else (0, 0, 0.5, 1, 0.5)
        areas[2 * scale : 2 * scale + 5] += belief * shares * (_SQUARE * 2**scale) ** 2
    return areas


def typical_width(areas: np.ndarray, pixel_size: float | None) -> float:
    """The mean of the commonest widths. A pixel size in µm decides between rival ones."""
    steps = np.log2(WIDTHS)
    apart = np.abs(steps[:, None] - steps)
    support = np.exp(-(apart**2)) @ areas
    if pixel_size:  # it may be wrong, so it never outweighs clear evidence
        support *= 0.2 + np.exp(-((steps - np.log2(USUAL_MICRONS / pixel_size)) ** 2))
    near = apart[support.argmax()] <= 1.5
    return float(2 ** np.average(steps, weights=areas / WIDTHS * near))


def other_width(areas: np.ndarray, diameter: float) -> float | None:
    """The width of the nuclei that are out of `diameter`'s reach, if they cover much.

    From afar a nest of small nuclei can pass for a large one, so they must also be several.
    """
    apart, counts = np.log2(WIDTHS / diameter), areas / (np.pi / 4 * WIDTHS**2)
    for side in (apart > _WITHIN_REACH, apart < -_WITHIN_REACH):
        if areas[side].sum() > 0.2 * areas.sum() and counts[side].sum() >= 2:
            return round(float(2 ** np.average(np.log2(WIDTHS), weights=areas * side)), 1)
    return None


def two_widths(areas: np.ndarray) -> tuple[float, float] | None:
    """The mean widths either side of Otsu's threshold, if one pass is unlikely to suit both."""
    steps, below = np.log2(WIDTHS), areas.cumsum()[:-1].clip(1e-9)
    above, sums = (areas.sum() - below).clip(1e-9), (areas * steps).cumsum()
    small, large = sums[:-1] / below, (sums[-1] - sums[:-1]) / above
    best = np.argmax(below * above * (large - small) ** 2)
    return (2 ** small[best], 2 ** large[best]) if large[best] - small[best] > 1.1 else None


def missed_width(pixels: Array, window: Window, recipe: Recipe, backend: Backend) -> float | None:
    """The width of the small nuclei that `recipe` misses between the others, if they are many.

    They cover too little for `other_width` to tell them from speckles, so they are looked for.
    """
    closer = replace(recipe, diameter=recipe.diameter / 2**_WITHIN_REACH, expand=0)
    if closer.diameter < SMALLEST:
        return None
    usual = segment_tile(pixels, window, window, replace(recipe, expand=0), backend)
    labels = on_host(segment_tile(pixels, window, window, closer, backend).codes).ravel() >> 1
    levels = (on_host(pixels).astype(np.float32) - recipe.floor) * recipe.gain
    areas, known, light = (
        np.bincount(labels, weights)[1:]
        for weights in (None, on_host(usual.codes).ravel() > 0, levels.ravel())
    )
    missed = areas[(known == 0) & (light > areas * LIGHT / 2)]  # and as bright as nuclei are
    if len(missed) < max(10, len(usual.seeds) / 4):
        return None
    return round(float(2 * np.sqrt(np.median(missed) / np.pi)), 1)


def _shares(pixels: Array, window: Window, recipe: Recipe, backend: Backend) -> np.ndarray:
    """The area, in squares, that nuclei of each of the network's five smallest widths cover.

    A square counts for less, the likelier the network finds it that no nucleus is there.
    """
    image = working_image(pixels, window, working_area(window, recipe), recipe, backend)
    answers = backend.device.to_host(backend.network.infer(SIZES, image))
    odds = np.exp((answers.reshape(-1, answers.shape[-1]) - 128.0) / 8)
    shares = odds / odds.sum(axis=1, keepdims=True)  # the last is for no nucleus
    return (1 - shares[:, -1]) ** 3 @ shares[:, :5]
