"""A look at the slide before it is segmented: nucleus size, brightness and noise.

First guesses come from pixels. The recipe comes from the nuclei that those guesses find, so glass
round the tissue does not change it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Backend
from gpu_restore.backends.protocol.segment import BRIGHTEST, ONE
from gpu_restore.cells.recipe import NARROWEST, WIDEST, Recipe, check_sizes
from gpu_restore.cells.sample import Reader, Sample, sample_tissue
from gpu_restore.cells.saturation import find_ceiling, is_debris, is_dust, without
from gpu_restore.cells.scale import loudest_size, whole_filter
from gpu_restore.cells.segment import find_shapes
from gpu_restore.window import Window

USUAL_DIAMETER = 15.0  # for a slide with nothing to measure
RING = 0.21  # of the diameter


def survey(
    read: Reader,
    shape: tuple[int, int],
    backend: Backend,
    diameter: float | None = None,
    expand: int | None = None,
) -> Recipe:
    """The slide's recipe. `read` gives windows of the nuclear channel."""
    check_sizes(diameter, expand)
    sample = sample_tissue(read, shape)
    recipe = _from_tissue(_Slide(read, shape, backend, diameter, sample)) if sample.pieces else None
    recipe = recipe or Recipe(float(diameter or USUAL_DIAMETER), 0)
    return replace(recipe, expand=int(round(RING * recipe.diameter) if expand is None else expand))


@dataclass(frozen=True)
class _Slide:
    read: Reader
    shape: tuple[int, int]
    backend: Backend
    diameter: float | None  # as the user gave it
    sample: Sample
    ceiling: float | None = None


class _Levels(NamedTuple):
    """First guesses at the background, a nucleus and the brightest nucleus."""

    dark: float
    light: float
    brightest: float


class _Found(NamedTuple):
    recipe: Recipe
    measured: float  # the diameter, even if one was given
    nuclei: np.ndarray  # rows of y, x and size


def _from_tissue(slide: _Slide) -> Recipe | None:
    sample, ceiling = slide.sample, find_ceiling(slide.sample)
    if ceiling is not None:
        found = _search(replace(slide, sample=without(sample, ceiling), ceiling=ceiling))
        if found and is_debris(sample, ceiling, found.nuclei, found.recipe):
            return found.recipe
    if (found := _search(slide)) is None:
        return None
    small = found.measured < min(8, 0.6 * (slide.diameter or np.inf))
    return None if small and ceiling is not None and is_dust(sample, ceiling) else found.recipe


def _search(slide: _Slide) -> _Found | None:
    tissue = np.concatenate([piece.bins[piece.tissue] for piece in slide.sample.pieces])
    if len(tissue) == 0:
        return None
    levels = dark, light, _ = _levels(slide.sample, tissue)
    if light <= dark:
        return None
    # Where little stands out, the ground's own bumps would outnumber it.
    few = 50 * len(tissue) < sum(piece.bins.size for piece in slide.sample.pieces)
    found = _trial(slide, levels, faintest=few * (light - dark) / 6)
    # That may have been fibres, with a few nuclei that are far brighter: if it was too thin for
    # nuclei, or if it hardly rose over the ground and the bright things are all of a size.
    thin = found is None or found.measured < 4.2
    bright = tissue[tissue > dark + (3 if thin else 8) * (light - dark)]
    if len(bright) < 8 or not (thin or light < 1.7 * dark):
        return found
    levels = _Levels(dark, float(np.percentile(bright, 70)), float(bright.max()))
    sparse = _trial(slide, levels, faintest=(levels.light - dark) / 4)
    if sparse is None or sparse.measured < 6:
        return found
    small, large = np.percentile(sizes := sparse.nuclei[2], [20, 80])
    return sparse if thin or (len(sizes) >= 3 and large < 1.4 * small) else found


def _trial(slide: _Slide, levels: _Levels, faintest: float) -> _Found | None:
    """The recipe that the nuclei of a trial segmentation give, of those higher than `faintest`."""
    sample, diameter, (dark, light, brightest) = slide.sample, slide.diameter, levels
    guess = diameter or _guess(sample, dark, light, slide.backend)
    # The trial takes small things too, for they may be a second kind, but nothing near the noise.
    top = max(3 * (light - dark), brightest - dark)
    trial = _recipe(sample, guess, dark, (light - dark) / 2, top, sigmas=5.5)
    trial = replace(trial, least_area=1 / 14, ceiling=slide.ceiling)
    nuclei = np.hstack([_nuclei(slide, window, trial) for window in sample.windows])
    nuclei = nuclei[:, nuclei[3] - nuclei[4] > faintest]
    size, level, base = nuclei[2:]
    if len(size) == 0:
        return None
    # Neither small bright specks nor wide faint clouds are typical.
    typical = np.minimum(size, guess) ** 4 * np.sqrt(level - base)
    height = float(_quantile(level - base, 0.45, typical))
    # The darkest background; but next to glass a few are the glass's, so no further below the
    # median than the spread above it suggests.
    lowest, median, upper = _quantile(base, np.array([0.02, 0.5, 0.75]), size)
    floor = float(max(lowest, median - 3 * (upper - median)))
    top = float(_quantile(level, 0.95, typical)) - floor
    likely = level - floor < max(6 * height, 2 * top)  # the others are debris
    measured = _middle_size(size, np.minimum(level - base, height) * likely)
    # Bare glass may still have hot pixels and shading.
    if diameter is None and not 3.5 <= measured <= 200:
        return None
    recipe = _recipe(sample, diameter or measured, floor, height, top, sigmas=3.5)
    return _Found(replace(recipe, ceiling=slide.ceiling), measured, nuclei[:3])


def _levels(sample: Sample, tissue: np.ndarray) -> _Levels:
    lit = np.concatenate([piece.bins[piece.lit] for piece in sample.pieces])
    dark, high, brightest = np.percentile(np.append(lit, tissue[:1]), [5, 98, 99.9]).tolist()
    # In a clean image the fibres between the nuclei are structure too, and outnumber them.
    light = max(float(np.percentile(tissue, 85)), (dark + high) / 2)
    if light <= dark:  # flat nuclei on zeros
        dark = min(dark, light / 2)
    return _Levels(dark, light, brightest)


def _guess(sample: Sample, dark: float, light: float, backend: Backend) -> float:
    size = loudest_size(sample, dark, light, backend)
    size *= 1.03 + min(
        0.4, 21 * sample.noise / (light - dark) / size
    )  # grain looks like small nuclei
    # In coarse steps, so that where the pieces happen to lie seldom changes the trial.
    return 15 * 2 ** (round(4 * np.log2(size / 15)) / 4)


def _middle_size(size: np.ndarray, weights: np.ndarray) -> float:
    """Between the two kinds in a tissue that has two, and large enough for rays to cross both."""
    middle = np.exp(_quantile(np.log(size), np.linspace(0.2, 0.7, 26), weights).mean())
    return round(float(max(middle, _quantile(size, 0.96, weights) / 2)), 2)


def _recipe(
    sample: Sample, diameter: float, floor: float, height: float, top: float, sigmas: float
) -> Recipe:
    """For nuclei typically `height` over their background, the brightest `top` over `floor`.

    Seeds must pass five deviations of the noise, or as few as `sigmas` where typical nuclei would
    not: in dense tissue of small nuclei, much of what looks like noise is grain.
    """
    gain = BRIGHTEST / max(10 * height, 3 * top)
    recipe = Recipe(float(np.clip(diameter, NARROWEST, WIDEST)), 0, floor, gain)
    fine, smooth = map(whole_filter, recipe.taps)
    line = np.pad(np.convolve(fine, smooth), recipe.span)
    bend = np.outer(line, 2 * line - np.roll(line, recipe.span) - np.roll(line, -recipe.span))
    # The noise of the Laplacian; at a peak the least bend adds half as much again.
    noise = 1.5 * sample.noise * float(np.linalg.norm(bend + bend.T)) / recipe.step
    strength = max(sigmas * noise, min(5 * noise, 0.3 * height), height / 500)
    return replace(
        recipe,
        height=round(height * gain),
        strength=max(1, round(strength * gain)),
        anchor_y=sample.anchor[0],
        anchor_x=sample.anchor[1],
    )


def _nuclei(slide: _Slide, piece: Window, recipe: Recipe) -> np.ndarray:
    """Rows of y, x, diameter, brightness and background, for the nuclei that a piece owns."""
    backend, window = slide.backend, piece.grow(round(3 * recipe.diameter), slide.shape)
    found = find_shapes(slide.read(window), window, piece, recipe, backend)
    if found is None:
        return np.empty((5, 0))
    levels = backend.device.to_host(found.levels) / recipe.gain + recipe.floor
    shapes = backend.device.to_host(found.shapes) / ONE * recipe.step
    size = 2 * np.sqrt(np.mean(shapes[:, 2:] ** 2, axis=1))
    y, x = shapes[:, 0] + found.grid.y0, shapes[:, 1] + found.grid.x0
    inside = (size > 0) & (piece.y0 <= y) & (y < piece.y1) & (piece.x0 <= x) & (x < piece.x1)
    return np.vstack([y, x, size, *levels.T])[:, inside]


def _quantile(values: np.ndarray, share: float | np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, share, weights=weights, method="inverted_cdf")
