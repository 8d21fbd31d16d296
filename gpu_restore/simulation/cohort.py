"""Slides that differ in staining and in make-up, as whole sections or as tissue microarrays."""

import math
from collections.abc import Mapping

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.simulation.panel import TYPE_NAMES, panel
from gpu_restore.simulation.slide import SimulatedSlide
from gpu_restore.simulation.tissue import Tissue
from gpu_restore.tma.grid import core_name

# Shares of the cell types in tumour-rich, mixed and inflamed tissue.
MAKE_UPS = tuple(
    dict(zip(TYPE_NAMES, shares, strict=True))
    for shares in (
        (0.70, 0.08, 0.02, 0.06, 0.04, 0.06, 0.02, 0.02),
        (0.35, 0.25, 0.05, 0.10, 0.08, 0.09, 0.03, 0.05),
        (0.05, 0.19, 0.06, 0.12, 0.18, 0.20, 0.06, 0.14),
    )
)
GAINS = (1.0, 0.3, 4.0)
_CORE_RADIUS = 0.4  # over the distance from core to core
_TILT = math.radians(1.5)


def cohort_slide(
    index: int,
    *,
    size: int = 1024,
    channels: int = 8,
    seed: int = 0,
    margin: float = 0.0,
    grid: tuple[int, int] | None = None,
    missing: float = 0.1,
) -> SimulatedSlide:
    """One slide of a cohort. Make-ups and gains come round in turn, and each marker's gain varies.

    With `grid`, rows by columns, the slides are adjacent sections of one tissue microarray: a core
    has the same make-up in all of them.
    """
    rng = np.random.default_rng([seed, index])
    gains = GAINS[index % len(GAINS)] * rng.lognormal(0, 0.2, len(panel(channels)))
    shape = (size, size)
    if grid:
        patches = microarray(shape, grid, missing, seed)
    else:
        patches = section(shape, MAKE_UPS[index % len(MAKE_UPS)], margin)
    gains = np.clip(gains, min(GAINS), max(GAINS))
    return SimulatedSlide(shape, patches, channels=channels, gains=gains, seed=[seed, index, 1])


def section(
    shape: tuple[int, int], shares: Mapping[str, float] = MAKE_UPS[1], margin: float = 0.0
) -> list[Tissue]:
    """Tissue from edge to edge, or an ellipse with that share of the slide bare on each side."""
    if not 0 <= margin < 0.5:
        raise InputError(f"The margin is a share of the slide from 0 to under 0.5, not {margin}.")
    half = 0.5 - margin if margin else 1.0
    return [Tissue("", shape[0] / 2, shape[1] / 2, half * shape[0], half * shape[1], shares)]


def microarray(
    shape: tuple[int, int], grid: tuple[int, int], missing: float, seed: int
) -> list[Tissue]:
    """A slightly tilted, uneven array of cores, of which a share is missing."""
    rows, columns = grid
    if min(grid) < 1 or not 0 <= missing < 1:
        raise InputError("An array needs a row, a column, and a missing share from 0 to under 1.")
    rng = np.random.default_rng([seed, rows, columns])
    pitch = min(shape[0] / (rows + _TILT * columns), shape[1] / (columns + _TILT * rows))
    patches = []
    for place in np.sort(rng.permutation(rows * columns)[int(missing * rows * columns) :]):
        row, column = divmod(int(place), columns)
        down = row - (rows - 1) / 2 + rng.uniform(-0.02, 0.02)
        across = column - (columns - 1) / 2 + rng.uniform(-0.02, 0.02)
        y = shape[0] / 2 + pitch * (down + _TILT * across)
        x = shape[1] / 2 + pitch * (across - _TILT * down)
        radii = pitch * _CORE_RADIUS * rng.uniform(0.92, 1, 2)
        patches.append(Tissue(core_name(row, column), y, x, radii[0], radii[1], make_up(rng)))
    return patches


def make_up(rng: np.random.Generator) -> dict[str, float]:
    """One patient's shares of the cell types: a blend of MAKE_UPS, with some scatter."""
    blend = rng.dirichlet(np.ones(len(MAKE_UPS))) @ [list(each.values()) for each in MAKE_UPS]
    return dict(zip(TYPE_NAMES, rng.dirichlet(60 * blend).tolist(), strict=True))
