"""The watershed by steepest ascent: each pixel points uphill, and pointers are doubled."""

import numpy as np
from numba import njit


def watershed(
    inner: np.ndarray, outer: np.ndarray, least: int, rounds: int
) -> tuple[np.ndarray, np.ndarray]:
    height, width = inner.shape
    pointers = np.empty((height, width), np.uint32)
    peaks = np.zeros((height, width), np.bool_)
    _point(inner, outer, least, np.empty((3, width), np.int32), pointers, peaks)
    places = np.flatnonzero(peaks)
    source, target = pointers.ravel(), np.empty(inner.size, np.uint32)
    for _ in range(rounds):
        _follow(source, source, target)
        source, target = target, source
    target.fill(0)
    target[places] = np.arange(1, len(places) + 1)
    _follow(target, source, source)
    seeds = np.stack(np.divmod(places, width), axis=1).astype(np.int32)
    return source.view(np.int32).reshape(height, width), seeds


@njit(nogil=True, cache=True)
def _point(
    inner: np.ndarray,
    outer: np.ndarray,
    least: int,
    rows: np.ndarray,
    pointers: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Point at the highest of nine pixels, the last if they tie. The rim points at itself."""
    height, width = inner.shape
    for y in range(height):
        row, high, low, own = rows[y % 3], inner[y], outer[y], pointers[y]
        for x in range(width):
            row[x] = (np.int32(high[x]) - np.int32(low[x])) * 16  # room for a direction
        for x in range(width):
            own[x] = y * width + x
        if y < 2:
            continue
        above, middle = rows[(y - 2) % 3], rows[(y - 1) % 3]
        target, peak = pointers[y - 1, 1:], peaks[y - 1, 1:]
        for x in range(width - 2):
            best = np.int32(
                max(_best(above, x), np.int32(_best(middle, x) + 4), np.int32(_best(row, x) + 8))
            )
            target[x] += (((best >> 2) & 3) - 1) * width + (best & 3) - 1
            peak[x] = ((best & 15) == 5) & (best >= np.int32(least * 16))


@njit(nogil=True, cache=True)
def _best(row: np.ndarray, x: int) -> np.int32:
    return max(row[x], np.int32(row[x + 1] + 1), np.int32(row[x + 2] + 2))


@njit(nogil=True, cache=True)
def _follow(values: np.ndarray, pointers: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = values[pointers[i]]
