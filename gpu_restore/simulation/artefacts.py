"""What spoils real slides, as functions of position, to lay on simulated and on real data."""

from collections.abc import Callable, Collection

import numpy as np

from gpu_restore.simulation.slide import SimulatedSlide
from gpu_restore.window import Window

ARTEFACTS = ("gradient", "shading", "fold", "hot-pixels", "shift")


def gradient(u: np.ndarray, v: np.ndarray, rise: float = 2.0, angle: float = 0.0) -> np.ndarray:
    """A factor from 1 on one side to `rise` on the other. `u` and `v` go from 0 to 1."""
    across, down = np.cos(angle), np.sin(angle)
    along = ((u - 0.5) * across + (v - 0.5) * down) / (abs(across) + abs(down)) + 0.5
    return 1 + (rise - 1) * along


def shading(u: np.ndarray, v: np.ndarray, corners: float = 0.6, fields: float = 4) -> np.ndarray:
    """A factor of 1 in the middle of each camera field, which falls to `corners` in its corners."""
    squared = ((2 * (u * fields % 1) - 1) ** 2 + (2 * (v * fields % 1) - 1) ** 2) / 2
    return 1 - (1 - corners) * squared


def fold(u: np.ndarray, v: np.ndarray, width: float = 0.06) -> np.ndarray:
    """Whether a place is in a band that winds across the slide."""
    return np.abs(v - 0.3 - 0.4 * u - 0.04 * np.sin(9 * u)) < width / 2


def hot_pixels(pixels: np.ndarray, share: float, height: float, seed: int = 0) -> np.ndarray:
    """A copy in which that share of each channel's pixels is about `height` brighter."""
    rng = np.random.default_rng(seed)
    is_hot = rng.random(pixels.shape) < share
    spoilt = pixels + is_hot * height * rng.uniform(0.5, 1.5, pixels.shape)
    top = np.iinfo(pixels.dtype).max if pixels.dtype.kind in "iu" else np.inf
    return np.minimum(spoilt, top).astype(pixels.dtype)


def spoil(slide: SimulatedSlide, kinds: Collection[str], window: Window) -> np.ndarray:
    """A window's pixels with those artefacts. With "shift", a second cycle's DNA comes last."""
    pixels = slide.render(window)
    if "shift" in kinds:  # the second half of the markers was imaged three pixels to the right
        beside = slide.render(Window(window.y0, window.y1, window.x0 - 3, window.x1 - 3))
        half = 1 + len(pixels) // 2
        pixels = np.concatenate([pixels[:half], beside[half:], beside[:1]])
    y, x = np.mgrid[window.slices].astype(np.float32)
    u, v = x / slide.shape[1], y / slide.shape[0]
    factors: dict[str, Callable] = {
        "gradient": gradient,
        "shading": shading,
        "fold": lambda u, v: 1 + 2 * fold(u, v),
    }
    for kind in sorted(factors.keys() & set(kinds)):
        pixels = np.rint(pixels * factors[kind](u, v)).clip(0, 65535).astype(np.uint16)
    if "hot-pixels" in kinds:
        pixels = hot_pixels(pixels, 0.001, 60_000, window.y0 * slide.shape[1] + window.x0)
    return pixels
