"""The watershed by steepest ascent: each pixel points uphill, and follows the pointers."""

import numpy as np

from gpu_restore.backends.numpy.jit import inline, kernel


def watershed(smooth: np.ndarray, span: int, least: int) -> tuple[np.ndarray, np.ndarray]:
    height, width = smooth.shape
    pointers = np.empty((height, width), np.uint32)
    peaks = np.zeros((height, width), np.bool_)
    lines, rows = np.zeros((3, width + 2 * span), np.uint16), np.empty((3, width), np.int32)
    _point(smooth, span, least, lines, rows, pointers, peaks)
    places = np.flatnonzero(peaks)
    _climb(pointers.ravel(), places, np.empty(smooth.size, np.uint32))
    seeds = np.stack(np.divmod(places, width), axis=1).astype(np.int32)
    return pointers.view(np.int32), seeds


@inline
def _bend(before: np.ndarray, centre: np.ndarray, after: np.ndarray, x: int) -> np.int32:
    return np.int32(2 * np.int32(centre[x]) - np.int32(before[x]) - np.int32(after[x]))


@inline
def _best(row: np.ndarray, x: int) -> np.int32:
    return max(row[x], np.int32(row[x + 1] + 1), np.int32(row[x + 2] + 2))


@kernel
def _point(
    smooth: np.ndarray,
    span: int,
    least: int,
    lines: np.ndarray,
    rows: np.ndarray,
    pointers: np.ndarray,
    peaks: np.ndarray,
) -> None:
    """Point at the highest of nine pixels, the last if they tie. The rim points at itself."""
    height, width = smooth.shape
    for y in range(height):
        row, own = rows[y % 3], pointers[y]
        for k in range(3):
            line, source = lines[k, span:], y + (k - 1) * span
            known, values = 0 <= source < height, smooth[min(max(source, 0), height - 1)]
            for x in range(width):
                line[x] = values[x] * known
        nw, n, ne = lines[0], lines[0, span:], lines[0, 2 * span :]
        w, centre, e = lines[1], lines[1, span:], lines[1, 2 * span :]
        sw, s, se = lines[2], lines[2, span:], lines[2, 2 * span :]
        for x in range(width):
            down, across = _bend(n, centre, s, x), _bend(w, centre, e, x)
            falling, rising = _bend(nw, centre, se, x), _bend(ne, centre, sw, x)
            flattest = min(down, across, np.int32(falling >> 1), np.int32(rising >> 1))
            row[x] = (down + across + flattest + (flattest >> 1)) * 16  # room for a direction
        if y < 2 or y == height - 1:
            for x in range(width):
                own[x] = y * width + x
        if y < 2:
            continue
        above, middle, start = rows[(y - 2) % 3], rows[(y - 1) % 3], (y - 1) * width
        pointers[y - 1, 0], pointers[y - 1, width - 1] = start, start + width - 1
        target, peak = pointers[y - 1, 1:], peaks[y - 1, 1:]
        for x in range(width - 2):
            best = max(_best(above, x), np.int32(_best(middle, x) + 4), np.int32(_best(row, x) + 8))
            target[x] = start - width + x + (best >> 2 & 3) * width + (best & 3)
            peak[x] = (best & 15 == 5) & (best >= np.int32(least * 16))


@kernel
def _climb(pointers: np.ndarray, places: np.ndarray, leaps: np.ndarray) -> None:
    """Turn pointers into basins. CLIMB is four leaps of three steps: no branch to mispredict."""
    size = len(pointers)
    for i in range(size):
        leaps[i] = pointers[pointers[pointers[i]]]
    for i in range(size):
        pointers[i] = 0
    for seed in range(len(places)):
        pointers[places[seed]] = seed + 1
    for i in range(size):
        end = leaps[leaps[leaps[leaps[i]]]]
        pointers[i] = pointers[end] * (leaps[end] == end)
