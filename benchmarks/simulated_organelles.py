"""Images of cells whose tagged protein mixes subcellular patterns in known numbers."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpu_restore.errors import InputError

PATTERNS = ("spots", "filaments", "rings")


class Organelles(NamedTuple):
    pixels: np.ndarray  # uint16: the tagged channel, then DNA
    cells: np.ndarray  # labels
    objects: np.ndarray  # a row for each object: its cell, and its pattern's place in PATTERNS


def simulate_organelles(
    counts: Mapping[str, int | list[int]],
    *,
    grid: int = 3,
    cell_width: int = 128,
    scale: float = 1.0,
    brightness: float = 600.0,
    haze: float = 40.0,
    noise: float = 5.0,
    seed: int = 0,
) -> Organelles:
    """A `grid` x `grid` field of cells with `counts` objects of each pattern.

    A count is for the whole image, or a list with one for each cell. Objects fall at random, so
    some overlap. `scale` sizes them, `haze` is the cytoplasm's glow and `noise` the camera's.
    """
    from scipy.ndimage import gaussian_filter

    if unknown := set(counts) - set(PATTERNS):
        raise InputError(f"There is no pattern {min(unknown)!r}; use {', '.join(PATTERNS)}.")
    rng = np.random.default_rng(seed)
    side = grid * cell_width
    y, x = np.indices((side, side))
    home = y // cell_width * grid + x // cell_width
    centres = (np.indices((grid, grid)).reshape(2, -1).T + 0.5) * cell_width
    radius = np.hypot(y - centres[home, 0], x - centres[home, 1]) / cell_width
    nuclei = radius < rng.uniform(0.1, 0.14, grid**2)[home]

    light, objects = np.zeros((side, side)), []
    for name, count in counts.items():
        each = count if isinstance(count, list) else rng.multinomial(count, [grid**-2] * grid**2)
        for cell in np.repeat(np.arange(grid**2), each):
            reach = cell_width * np.sqrt(rng.uniform(0.16**2, 0.44**2))
            place = complex(*centres[cell]) + reach * np.exp(2j * np.pi * rng.random())
            points, width = _shape(name, rng)
            peak = brightness * rng.lognormal(0, 0.2)
            _draw(light, place + scale * points, scale * width, peak)
            objects.append((cell + 1, PATTERNS.index(name)))

    body = radius < 0.49
    photons = [light + haze * gaussian_filter(body * 1.0, 3), gaussian_filter(nuclei * 900.0, 1.5)]
    pixels = rng.poisson(photons) + rng.normal(100, noise, (2, side, side))
    return Organelles(
        np.clip(np.rint(pixels), 0, 65535).astype(np.uint16),
        ((home + 1) * body).astype(np.uint32),
        np.array(objects, int).reshape(-1, 2),
    )


def _shape(name: str, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """An object's centre line, as complex y + ix about its middle, and the SD of its blur."""
    if name == "spots":
        return np.zeros(1, complex), rng.uniform(1.3, 2.2)
    if name == "rings":
        return rng.uniform(3.5, 5) * np.exp(2j * np.pi * np.arange(32) / 32), 0.9
    heading = rng.uniform(0, 2 * np.pi) + np.cumsum(rng.normal(0, 0.1, rng.integers(16, 44)))
    path = np.cumsum(0.5 * np.exp(1j * heading))
    return path - path.mean(), rng.uniform(0.9, 1.2)


def _draw(light: np.ndarray, points: np.ndarray, width: float, peak: float) -> None:
    y, x = (
        np.arange(max(int(axis.min() - 4 * width), 0), min(int(axis.max() + 4 * width) + 1, side))
        for axis, side in zip((points.real, points.imag), light.shape, strict=True)
    )
    distance = np.abs((y[:, None] + 1j * x)[..., None] - points).min(axis=2)
    light[np.ix_(y, x)] += peak * np.exp(-0.5 * (distance / width) ** 2)
