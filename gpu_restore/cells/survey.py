"""A look at the slide before it is segmented: nucleus size, brightness and noise.

First guesses come from pixels. The recipe comes from the nuclei that those guesses find, so glass
round the tissue does not change it.
"""

from dataclasses import replace

import numpy as np

from gpu_restore.backends.protocol import Backend
from gpu_restore.backends.protocol.segment import BRIGHTEST, ONE
from gpu_restore.cells.recipe import NARROWEST, WIDEST, Recipe, check_sizes
from gpu_restore.cells.sample import Reader, Sample, sample_tissue
from gpu_restore.cells.scale import loudest_size, whole_filter
from gpu_restore.cells.segment import find_shapes
from gpu_restore.window import Window

USUAL_DIAMETER = 15.0  # for a slide with nothing to measure
SATURATED = 65535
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
    recipe = _from_tissue(read, shape, sample, backend, diameter) if sample.pieces else None
    recipe = recipe or Recipe(float(diameter or USUAL_DIAMETER), 0)
    return replace(recipe, expand=int(round(RING * recipe.diameter) if expand is None else expand))


def _from_tissue(
    read: Reader, shape: tuple[int, int], sample: Sample, backend: Backend, diameter: float | None
) -> Recipe | None:
    dark, light, brightest = _levels(sample)
    if light <= dark:
        return None
    guess = diameter or _guess(sample, dark, light, backend)
    # The trial takes small things too, for they may be a second kind, but nothing near the noise.
    top = max(3 * (light - dark), brightest - dark)
    trial = _recipe(sample, guess, dark, (light - dark) / 2, top, sigmas=5.5)
    trial = replace(trial, least_area=1 / 14)
    size, level, base = np.hstack([_nuclei(read, shape, w, trial, backend) for w in sample.windows])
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
    # Bare glass may still have saturated specks, hot pixels and shading.
    if measured < min(8, 0.6 * (diameter or np.inf)) and _saturated(sample):
        return None
    if diameter is None and not 3.5 <= measured <= 200:
        return None
    return _recipe(sample, diameter or measured, floor, height, top, sigmas=3.5)


def _levels(sample: Sample) -> tuple[float, float, float]:
    """First guesses at the background, a nucleus and the brightest nucleus."""
    lit = np.concatenate([piece.lit for piece in sample.pieces])
    tissue = np.concatenate([piece.tissue for piece in sample.pieces])
    dark, high, brightest = np.percentile(np.append(lit, tissue[:1]), [5, 98, 99.9]).tolist()
    # In a clean image the fibres between the nuclei are structure too, and outnumber them.
    light = max(float(np.percentile(tissue, 85)), (dark + high) / 2)
    if light <= dark:  # flat nuclei on zeros
        dark = min(dark, light / 2)
    return dark, light, brightest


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
    return round(float(max(middle, _quantile(size, 0.9, weights) / 2)), 2)


def _saturated(sample: Sample) -> bool:
    """Whether most of what is bright is saturated."""
    bright = np.concatenate([p.pixels[p.pixels > SATURATED / 2] for p in sample.pieces])
    return bool(2 * np.count_nonzero(bright == SATURATED) > len(bright))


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


def _nuclei(
    read: Reader, shape: tuple[int, int], piece: Window, recipe: Recipe, backend: Backend
) -> np.ndarray:
    """The diameters, brightness and backgrounds of the nuclei whose middles lie in a piece."""
    window = piece.grow(round(3 * recipe.diameter), shape)
    found = find_shapes(read(window), window, piece, recipe, backend)
    if found is None:
        return np.empty((3, 0))
    levels = backend.device.to_host(found.levels) / recipe.gain + recipe.floor
    shapes = backend.device.to_host(found.shapes) / ONE * recipe.step
    size = 2 * np.sqrt(np.mean(shapes[:, 2:] ** 2, axis=1))
    y, x = shapes[:, 0] + found.grid.y0, shapes[:, 1] + found.grid.x0
    inside = (size > 0) & (piece.y0 <= y) & (y < piece.y1) & (piece.x0 <= x) & (x < piece.x1)
    return np.vstack([size, *levels.T])[:, inside]


def _quantile(values: np.ndarray, share: float | np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, share, weights=weights, method="inverted_cdf")
