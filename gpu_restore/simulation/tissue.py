"""Where the cells lie: tumour nests, stroma between them, and gatherings of lymphocytes."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.simulation.panel import TYPE_NAMES, TYPES
from gpu_restore.simulation.staining import type_counts
from gpu_restore.window import Window

_NEST = 7  # the smoothness of the nests' outlines, in nucleus widths
_STROMA_DENSITY = 0.3  # cells tried in the stroma for each one tried in a nest
_TRIES = 12  # places tried for each cell


class Tissue(NamedTuple):
    """An ellipse of tissue, in pixels: a whole section, or one core of an array."""

    name: str
    y: float
    x: float
    half_height: float
    half_width: float
    shares: Mapping[str, float]

    def bounds(self, shape: tuple[int, int]) -> Window:
        return Window(
            math.floor(self.y - self.half_height),
            math.ceil(self.y + self.half_height) + 1,
            math.floor(self.x - self.half_width),
            math.ceil(self.x + self.half_width) + 1,
        ).clip(Window.whole(shape))

    def holds(self, y: np.ndarray, x: np.ndarray) -> np.ndarray:
        return ((y - self.y) / self.half_height) ** 2 + ((x - self.x) / self.half_width) ** 2 < 1


def smooth_noise(shape: tuple[int, int], sigma: float, rng: np.random.Generator) -> np.ndarray:
    """Blurred white noise with mean 0 and deviation 1, which repeats without a seam."""
    squares = np.fft.fftfreq(shape[0])[:, None] ** 2 + np.fft.rfftfreq(shape[1]) ** 2
    spectrum = np.fft.rfft2(rng.standard_normal(shape))
    noise = np.fft.irfft2(spectrum * np.exp(-2 * (np.pi * sigma) ** 2 * squares), shape)
    return ((noise - noise.mean()) / noise.std()).astype(np.float32)


def place_cells(
    patch: Tissue, shape: tuple[int, int], diameter: float, area: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The (y, x) and the type of a patch's cells: one to each `area` pixels, if they fit."""
    box = patch.bounds(shape)
    corner = np.array([box.y0, box.x0])
    points = rng.random((int(_TRIES * box.size / area), 2)) * (np.array(box.shape) - 1)
    points = points[patch.holds(*(points + corner).T)]
    wanted = len(points) // _TRIES
    if not wanted:
        return np.empty((0, 2)), np.empty(0, np.int64)

    grid = (int(box.shape[0] / diameter) + 8, int(box.shape[1] / diameter) + 8)
    squares = tuple((points / diameter).astype(np.int64).T)
    nests = smooth_noise(grid, _NEST * 0.7, rng)[squares]
    gatherings = smooth_noise(grid, _NEST * 0.4, rng)[squares]
    # Nests are denser than stroma, so they hold the tumour cells in less than that share of area.
    tumour = type_counts(patch.shares, 1000)[0] / 1000
    covered = tumour / (tumour + (1 - tumour) / _STROMA_DENSITY**0.5)
    dense = (nests > np.quantile(nests, 1 - covered)) | (gatherings > 1.3)
    tried = np.flatnonzero(dense | (rng.random(len(points)) < _STROMA_DENSITY))
    kept = tried[_keep_apart(points[tried], 0.98 * diameter, wanted)]
    return points[kept] + corner, _choose_types(patch.shares, nests[kept], gatherings[kept], rng)


def _choose_types(
    shares: Mapping[str, float], nests: np.ndarray, gatherings: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Exactly the shares asked for. Some immune cells stray into the nests."""
    counts = type_counts(shares, len(nests))
    kinds = np.repeat(np.arange(len(TYPE_NAMES)), counts)
    stray = rng.random(len(nests)) < 0.04 * (1 - counts[0] / len(nests))
    order = np.argsort(-(nests + rng.normal(0, 0.05, len(nests)) - 10 * stray))
    others = order[counts[0] :]
    # TYPES runs from stroma to lymphocytes, so the latter end up where the gatherings are.
    order[counts[0] :] = others[np.argsort(gatherings[others] + rng.normal(0, 1.2, len(others)))]
    types = np.empty(len(nests), np.int64)
    types[order] = kinds
    return types


@kernel
def _keep_apart(points: np.ndarray, distance: float, wanted: int) -> np.ndarray:
    """Take the points in turn, up to `wanted`, skipping any too near to one already taken."""
    side = distance / 2**0.5  # a square of this side holds one point at most
    height = width = 0
    for i in range(len(points)):
        height = max(height, int(points[i, 0] / side) + 5)
        width = max(width, int(points[i, 1] / side) + 5)
    holder = np.zeros((height, width), np.int32)
    kept = np.zeros(len(points), np.bool_)
    for i in range(len(points)):
        row, column = int(points[i, 0] / side) + 2, int(points[i, 1] / side) + 2
        free = wanted > 0
        for r in range(row - 2, row + 3):
            for c in range(column - 2, column + 3):
                j = holder[r, c] - 1
                if j >= 0:
                    dy, dx = points[i, 0] - points[j, 0], points[i, 1] - points[j, 1]
                    free = free and dy * dy + dx * dx >= distance * distance
        if free:
            holder[row, column] = i + 1
            kept[i] = True
            wanted -= 1
    return kept


def draw_outlines(types: np.ndarray, diameter: float, rng: np.random.Generator) -> np.ndarray:
    """A row per cell: radius, stretch, cosine and sine of its angle, two lobes, cytoplasm."""
    size, elongation, cytoplasm = np.array(
        [(kind.size, kind.elongation, kind.cytoplasm) for kind in TYPES]
    )[types].T

    def vary(spread: float) -> np.ndarray:
        return np.exp(spread * np.clip(rng.standard_normal(len(types)), -2, 2))

    angle = rng.uniform(0, 2 * np.pi, len(types))
    return np.column_stack(
        [
            diameter / 2 * size * vary(0.09),
            np.sqrt(elongation * vary(0.1)),
            np.cos(angle),
            np.sin(angle),
            *rng.uniform(-0.08, 0.08, (2, len(types))),
            diameter * cytoplasm * vary(0.1),
        ]
    )
