"""A look at the slide before it is segmented: nucleus size, brightness and noise.

First guesses come from pixels. The recipe comes from the nuclei that those guesses find, so glass
round the tissue does not change it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Map
from gpu_restore.cells.networks import CURVE, LIGHT
from gpu_restore.cells.nucleus_size import (
    SMALLEST,
    WIDTHS,
    area_by_width,
    missed_width,
    other_width,
    two_widths,
    typical_width,
)
from gpu_restore.cells.patches import Patches, Reader, find_patches
from gpu_restore.cells.recipe import FINE, NARROWEST, WIDEST, Recipe, check_sizes
from gpu_restore.cells.saturation import find_ceiling, is_debris, is_dust, without
from gpu_restore.cells.segment import segment_tile
from gpu_restore.host import on_host
from gpu_restore.window import Window

USUAL_DIAMETER = 15.0  # for a slide with nothing to measure
RING = 0.18  # of the diameter
_APART = 2.4  # times; one pass serves for two sizes that are closer
# Standard errors by which a nucleus's mean must pass that of its surroundings. The network picks
# the likeliest of a million places, where noise alone reaches 5.
_CLEAR = 7


def survey(
    read: Reader,
    shape: tuple[int, int],
    backend: Backend,
    diameter: float | None = None,
    expand: int | None = None,
    pixel_size: float | None = None,
    each: Map = map,
) -> Recipe:
    """The slide's recipe. `read` gives windows of the nuclear channel; `pixel_size` is in µm."""
    check_sizes(diameter, expand)
    seen = find_patches(lambda window: on_host(read(window)), shape)
    slide = _Slide(read, shape, backend, diameter, pixel_size, each, seen)
    found = _from_tissue(slide) if seen.patches else None
    recipe = (
        _with_other_size(slide, found) if found else Recipe(float(diameter or USUAL_DIAMETER), 0)
    )
    return replace(recipe, expand=int(round(RING * recipe.diameter) if expand is None else expand))


@dataclass(frozen=True)
class _Slide:
    read: Reader
    shape: tuple[int, int]
    backend: Backend
    diameter: float | None  # as the user gave it
    pixel_size: float | None
    each: Map
    seen: Patches
    ceiling: float | None = None


class _Trial(NamedTuple):
    recipe: Recipe
    measured: float  # the diameter, even if one was given
    nuclei: np.ndarray  # rows of y, x, size, and brightness above their surroundings
    areas: np.ndarray  # from `area_by_width`


def _with_other_size(slide: _Slide, trial: _Trial) -> Recipe:
    """Where nuclei seem to be of two sizes, try both passes, and keep them if both find some."""
    recipe, window = trial.recipe, slide.seen.patches[0].window
    missed = missed_width(slide.read(window), window, recipe, slide.backend)
    if slide.diameter:
        return replace(recipe, other_diameter=other_width(trial.areas, slide.diameter) or missed)
    areas = trial.areas * (5 * recipe.diameter > WIDTHS)  # what is wider is the tissue's pattern
    widths = two_widths(areas) or (missed and (missed, recipe.diameter))
    if not widths:
        return recipe
    small, large = map(_in_steps, widths)
    both = _recipe(slide, small, recipe.floor, recipe.floor + LIGHT / recipe.gain)
    both = replace(both, ceiling=recipe.ceiling)
    # From afar a clump can pass for a large nucleus, and from near a speckle for a small one.
    strict = replace(both, wide_diameter=large, is_strict=True)
    sizes = np.hstack([*slide.each(lambda w: _nuclei(slide, w, strict)[0][2], slide.seen.windows)])
    is_large = sizes > (small * large) ** 0.5
    if not 5 <= is_large.sum() <= 0.8 * len(sizes) or np.average(is_large, None, sizes**2) < 0.15:
        return recipe
    small, large = _typical(sizes[~is_large]), _typical(sizes[is_large])
    if large < _APART * small or small < min(SMALLEST, 0.8 * recipe.diameter):
        return recipe
    return replace(both, diameter=small, wide_diameter=min(large, WIDEST))


def _typical(sizes: np.ndarray) -> float:
    return round(float(np.exp(np.average(np.log(sizes), weights=sizes))), 2)


def _from_tissue(slide: _Slide) -> _Trial | None:
    seen, ceiling = slide.seen, find_ceiling(slide.seen)
    if ceiling is not None:
        found = _search(replace(slide, seen=without(seen, ceiling), ceiling=ceiling))
        if found and is_debris(seen, ceiling, found.nuclei, found.recipe):
            return found
    if (found := _search(slide)) is None:
        return None
    small = found.measured < min(8, 0.6 * (slide.diameter or np.inf))
    return None if small and ceiling is not None and is_dust(seen, ceiling) else found


def _search(slide: _Slide) -> _Trial | None:
    tissue = np.concatenate([patch.bins[patch.tissue] for patch in slide.seen.patches])
    if len(tissue) == 0:
        return None
    dark, light = _first_levels(slide.seen, tissue)
    if light <= dark:
        return None
    found = _trial(slide, dark, light)
    # Where nuclei are few, that trial may have taken the tissue's fibres for them. Try again for
    # what is far brighter if the finds were very thin, or hardly brighter than the background.
    bright = tissue[tissue > dark + 6 * (light - dark)]
    if len(bright) < 8 or (found and found.measured > 7 and light > 1.7 * dark):
        return found
    sparse = _trial(slide, dark, float(np.percentile(bright, 70)))
    if sparse is None or sparse.measured < 7:
        return found
    # The mottles of the ground may be among the finds, so the bright ones count for far more.
    sizes, rises = sparse.nuclei[2:]
    small, large = np.percentile(sizes, [20, 80], weights=rises**2, method="inverted_cdf")
    is_alike = len(sizes) >= 3 and large < 1.4 * small  # as nuclei are, and debris is not
    return sparse if is_alike or not found else found


def _trial(slide: _Slide, *levels: float) -> _Trial | None:
    """The recipe from the nuclei that are found with these guesses at the floor and the light."""
    rough = _recipe(slide, USUAL_DIAMETER, *levels)
    windows = [patch.window for patch in slide.seen.patches]
    by_patch = slide.each(lambda w: area_by_width(slide.read(w), w, rough, slide.backend), windows)
    areas = np.sum(list(by_patch), axis=0)
    areas[min(slide.shape) < 4 * WIDTHS] = 0  # from afar, a small image is one blob
    if not (slide.diameter or areas.any()):
        return None
    # In coarse steps, so that where the patches happen to lie seldom changes the trial.
    guess = slide.diameter or _in_steps(typical_width(areas, slide.pixel_size))
    trial = _recipe(slide, guess, *levels)
    parts = slide.each(lambda window: _nuclei(slide, window, trial), slide.seen.windows)
    nuclei, inside, around = (np.hstack(column) for column in zip(*parts, strict=True))
    if not (inside.size and around.size):
        return None
    (darkest, glow), light = np.percentile(around, [3, 30]), float(np.percentile(inside, 75))
    if light <= darkest:
        return None
    # The tissue's own faint glow is cut away, or its mottles would pass for dim nuclei. No more
    # than a little is cut, or real nuclei would go where the slide is dark.
    floor = float(min(glow, darkest + 0.08 * (light - darkest)))
    measured = _typical(nuclei[2])
    return _Trial(_recipe(slide, slide.diameter or measured, floor, light), measured, nuclei, areas)


def _first_levels(seen: Patches, tissue: np.ndarray) -> tuple[float, float]:
    """Guesses at the background and at a bright nucleus."""
    lit = np.concatenate([patch.bins[patch.lit] for patch in seen.patches])
    dark, high = np.percentile(np.append(lit, tissue[:1]), [5, 98]).tolist()
    # In a clean image the fibres between the nuclei are structure too, and outnumber them.
    light = max(float(np.percentile(tissue, 85)), (dark + high) / 2)
    if light <= dark:  # flat nuclei on zeros
        dark = min(dark, light / 2)
    return dark, light


def _in_steps(value: float) -> float:
    return 2 ** (round(4 * np.log2(value)) / 4)


def _recipe(slide: _Slide, diameter: float, floor: float, light: float) -> Recipe:
    recipe = Recipe(float(np.clip(diameter, NARROWEST, WIDEST)), 0, floor, LIGHT / (light - floor))
    # Glass is told by the means of 4 x 4 working pixels. Their noise spans under 7 deviations.
    deviation = slide.seen.noise * recipe.gain / (4 * recipe.pitch / FINE)
    contrast = np.clip(CURVE[min(round(7 * deviation), LIGHT)], 8, 40)
    y, x = slide.seen.anchor
    return replace(recipe, contrast=int(contrast), anchor_y=y, anchor_x=x, ceiling=slide.ceiling)


def _nuclei(slide: _Slide, patch: Window, recipe: Recipe) -> tuple[np.ndarray, ...]:
    """A patch's nuclei as in `_Trial`; the pixels in them; and those round them."""
    window = patch.grow(round(2 * (recipe.wide or recipe).diameter), slide.shape)
    pixels, ringed = slide.read(window), replace(recipe, expand=min(round(recipe.diameter / 3), 20))
    found = segment_tile(pixels, window, window, ringed, slide.backend)
    pixels, codes, seeds = map(on_host, (pixels, *found))
    sound = (codes > 0) & (pixels < (np.inf if recipe.ceiling is None else recipe.ceiling))
    rings = pixels[sound & (codes & 1 == 0)]
    if rings.size and np.median(rings) > 5 * slide.seen.noise:
        sound &= pixels != 0  # so far below the background, a zero is where nothing was scanned
    codes, values = codes[sound], pixels[sound].astype(np.float64)
    # Each has a column for the ring and one for the nucleus.
    areas, sums = (
        np.bincount(codes, weights, 2 * len(seeds) + 2)[2:].reshape(-1, 2).clip(1e-30)
        for weights in (None, values - recipe.floor)
    )
    rise = np.diff(sums / areas)[:, 0]
    y, x = seeds >> 32, seeds & 0xFFFFFFFF
    kept = (patch.y0 <= y) & (y < patch.y1) & (patch.x0 <= x) & (x < patch.x1)
    # A nucleus that its neighbours hem in has hardly any ring, and is judged as if it had some.
    error = slide.seen.noise * np.sqrt(1 / areas[:, 1] + 1 / areas.max(axis=1))
    kept &= rise > _CLEAR * error
    inside, around = (values[kept[(codes >> 1) - 1] & (codes & 1 == part)] for part in (1, 0))
    return np.vstack([y, x, 2 * np.sqrt(areas[:, 1] / np.pi), rise])[:, kept], inside, around
