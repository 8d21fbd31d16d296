"""Random numbers and random patterns that the simulation and the camera share."""

import math
from functools import cache

import numpy as np
from scipy import ndimage

Random = np.random.Generator
SIDE = 512  # of the stock patterns
GRAINS = 0.5 * 2 ** (np.arange(13) / 2)  # their blurs, from half a pixel to 32


def spread(rng: Random, low: float, high: float) -> float:
    """A number between two others, each doubling as likely as any other."""
    return math.exp(rng.uniform(math.log(low), math.log(high)))


def sometimes(rng: Random, chance: float, low: float, high: float) -> float:
    """Zero, or with this chance a number between two others."""
    return rng.uniform(low, high) if rng.random() < chance else 0.0


@cache
def patterns() -> np.ndarray:
    """Seamless blurred noise of deviation 1, one image for each of GRAINS."""
    rng = np.random.default_rng(0)
    white = rng.standard_normal((len(GRAINS), SIDE, SIDE), np.float32)
    blurred = [
        ndimage.gaussian_filter(image, grain, mode="wrap")
        for image, grain in zip(white, GRAINS, strict=True)
    ]
    return np.stack([(image - image.mean()) / image.std() for image in blurred])


def pattern_index(grain: float) -> int:
    return min(max(round(2 * math.log2(grain / GRAINS[0])), 0), len(GRAINS) - 1)


def pattern(rng: Random, side: int, grain: float) -> np.ndarray:
    """A square of noise, blurred by about `grain` pixels. Cutting it from stock is fast."""
    y, x = rng.integers(SIDE - side + 1, size=2)
    square = patterns()[pattern_index(grain), y : y + side, x : x + side]
    return np.rot90(square, rng.integers(4)) * np.float32(rng.choice((-1, 1)))
