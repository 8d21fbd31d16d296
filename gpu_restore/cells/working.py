"""The working image: the slide at the size and the brightness that the networks expect.

Its grid is fixed to the slide, not to a tile, so every tile sees the same working pixels.
"""

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.segment import ONE, SQUARE, Taps
from gpu_restore.cells.networks import CURVE
from gpu_restore.cells.recipe import FINE, Recipe
from gpu_restore.window import Window


def working_area(window: Window, recipe: Recipe, rim: int = 0) -> Window:
    """Whole SQUAREs of working pixels that cover a window of the slide and a rim round it."""
    edges = []
    for start, end, anchor in ((*window[:2], recipe.anchor_y), (*window[2:], recipe.anchor_x)):
        first = (start - anchor) * FINE // recipe.pitch - rim
        last = -((anchor - end) * FINE // recipe.pitch) + rim
        edges += [first - first % SQUARE, last + -last % SQUARE]
    return Window(*edges)


def working_image(
    pixels: Array, window: Window, area: Window, recipe: Recipe, backend: Backend
) -> Array:
    """That area, from the `pixels` of `window`. Beyond them it is black."""
    to_device = backend.device.to_device
    small = pixels.dtype.kind in "bu" and pixels.dtype.itemsize <= 2
    pixels = to_device(pixels).astype(np.uint16 if small else np.float32, copy=False)
    down = _taps(*area[:2], recipe.anchor_y - window.y0, window.shape[0], recipe.pitch)
    across = _taps(*area[2:], recipe.anchor_x - window.x0, window.shape[1], recipe.pitch)
    down, across = (Taps(*map(to_device, each)) for each in (down, across))
    ceiling = np.inf if recipe.ceiling is None else recipe.ceiling
    levels = recipe.floor, recipe.gain, ceiling, to_device(CURVE)
    return backend.segment.resample(pixels, down, across, *levels)


def places(window: Window, area: Window, recipe: Recipe) -> list[np.ndarray]:
    """Where the middles of a window's rows and columns lie in an area, in fixed point."""
    rows = np.arange(*window[:2]) - recipe.anchor_y
    columns = np.arange(*window[2:]) - recipe.anchor_x
    return [
        ((2 * along + 1) * (ONE * FINE // 2) // recipe.pitch - ONE // 2 - ONE * first).astype("i4")
        for along, first in ((rows, area.y0), (columns, area.x0))
    ]


def _taps(first: int, last: int, anchor: int, length: int, pitch: int) -> Taps:
    """A working pixel is the mean of the slide under it, or under one slide pixel round its middle.

    The second is linear interpolation, for small nuclei. Lengths here are in halves of FINE.
    """
    whole, half = 2 * FINE, max(pitch, FINE)
    starts = (2 * np.arange(first, last)[:, None] + 1) * pitch - half + whole * anchor
    edges = starts // whole + np.arange(-(-2 * half // whole) + 2)
    covered = (whole * edges - starts).clip(0, 2 * half)
    sources, shares = edges[:, :-1], np.diff((ONE * covered + half) // (2 * half))
    shares *= (sources >= 0) & (sources < length)
    return Taps(sources.clip(0, length - 1).astype(np.int32), shares.astype(np.int32))
