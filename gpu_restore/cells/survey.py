"""A look at the slide before it is segmented: nucleus size, brightness and noise.

First guesses come from pixels. The recipe comes from the nuclei that those guesses find, so glass
round the tissue does not change it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpu_restore.backends.protocol import Backend
from gpu_restore.backends.protocol.segment import BRIGHTEST, ONE
from gpu_restore.cells.recipe import NARROWEST, WIDEST, Recipe, check_sizes
from gpu_restore.cells.sample import Sample, sample_tissue
from gpu_restore.cells.scale import loudest_size, whole_filter
from gpu_restore.cells.segment import find_shapes
from gpu_restore.window import Window

USUAL_DIAMETER = 15.0  # for a slide with nothing to measure
RING = 0.21  # of the diameter
SATURATED = 65535


def survey(
    read: Callable[[Window], np.ndarray],
    shape: tuple[int, int],
    backend: Backend,
    diameter: float | None = None,
    expand: int | None = None,
) -> Recipe:
    """The slide's recipe. `read` gives windows of the nuclear channel."""
    check_sizes(diameter, expand)
    sample = sample_tissue(read, shape)
    recipe = _from_tissue(sample, backend, diameter) if sample.pieces else None
    recipe = recipe or Recipe(float(diameter or USUAL_DIAMETER), 0)
    return replace(recipe, expand=int(round(RING * recipe.diameter) if expand is None else expand))


def _from_tissue(sample: Sample, backend: Backend, diameter: float | None) -> Recipe | None:
    dark = float(np.percentile(np.concatenate([piece.lit for piece in sample.pieces]), 5))
    tissue = np.concatenate([piece.tissue for piece in sample.pieces])
    saturated = any(piece.pixels.max() == SATURATED for piece in sample.pieces)
    if saturated and np.median(tissue) < SATURATED / 16:  # bins with a saturated pixel are debris
        tissue = tissue[tissue < SATURATED / 16]
    light = float(np.percentile(tissue, 85))
    if light <= dark:  # flat nuclei on zeros
        dark = min(dark, light / 2)
    if light <= dark:
        return None
    guess = diameter or loudest_size(sample, dark, light, backend)
    if diameter is None:  # grain makes small nuclei look smaller still
        guess *= 1.02 + min(0.4, 21 * sample.noise / (light - dark) / guess)
    # The trial takes small things too, for they may be a second kind, but nothing near the noise.
    trial = _recipe(sample, guess, dark, (light - dark) / 2, 3 * (light - dark), sigmas=5.5)
    size, level, base, whole = _nuclei(sample, replace(trial, least_area=1 / 14), backend).T
    if len(size) == 0:
        return None
    height = float(_quantile(level - base, 0.5, size**2))
    # Next to glass a few backgrounds are the glass's; the second term does not follow them.
    floor = float(max(_quantile(base, 0.02, size), _quantile(base, 0.2, size) - height / 10))
    top = float(_quantile(level, 0.95, size**2)) - floor
    if diameter is None:
        # Faint things count less, and so do those that a piece's edge cuts. The mean of the
        # middle sizes lies between the two kinds in a tissue that has two.
        weights = np.minimum(level - base, height) * (whole + 1e-3)
        middle = _quantile(np.log(size), np.linspace(0.2, 0.7, 26), weights)
        largest = _quantile(size, 0.9, weights)  # rays must be able to cross these
        diameter = round(float(max(np.exp(middle.mean()), largest / 2)), 2)
        if not 3.5 <= diameter <= 200 or (saturated and diameter < 8 and _only_peaks(sample)):
            return None  # hot pixels, specks or shading on bare glass
    return _recipe(sample, diameter, floor, height, top, sigmas=3.5)


def _only_peaks(sample: Sample) -> bool:
    """Whether most of what is bright is saturated."""
    bright = np.concatenate([p.pixels[p.pixels > SATURATED / 2] for p in sample.pieces])
    return bool(np.mean(bright == SATURATED) > 0.5)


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


def _nuclei(sample: Sample, recipe: Recipe, backend: Backend) -> np.ndarray:
    """A row for each nucleus: diameter, brightness, background, and whether it is whole."""
    rows = [np.empty((0, 4))]
    for piece in sample.pieces:
        window = piece.window
        if found := find_shapes(piece.pixels, window, window, recipe, backend):
            levels, shapes = map(backend.device.to_host, (found.levels, found.shapes))
            levels, shapes = levels[shapes[:, 0] > 0], shapes[shapes[:, 0] > 0] / ONE * recipe.step
            size = 2 * np.sqrt(np.mean(shapes[:, 2:] ** 2, axis=1))
            y, x = shapes[:, 0] + found.grid.y0, shapes[:, 1] + found.grid.x0
            room = np.min([y - window.y0, window.y1 - y, x - window.x0, window.x1 - x], axis=0)
            whole = room > 0.6 * recipe.diameter
            rows.append(np.column_stack([size, levels / recipe.gain + recipe.floor, whole]))
    return np.concatenate(rows)


def _quantile(values: np.ndarray, share: float | np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.quantile(values, share, weights=weights, method="inverted_cdf")
