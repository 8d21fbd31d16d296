"""The watershed by steepest ascent: each pixel points uphill, and follows the pointers.

A move is 4 * (dy + 1) + (dx + 1), as in `kernels/watershed.cu`.
"""

import numpy as np

from gpu_restore.backends.compiled import inline, kernel
from gpu_restore.backends.protocol.segment import CLIMB, SQUARE

_STAY = 5  # the move of a peak, and of a pixel with no votes


def watershed(votes: np.ndarray, tissue: np.ndarray, least: int) -> tuple[np.ndarray, int]:
    width = votes.shape[1]
    moves, peaks = np.empty(votes.shape, np.uint8), np.empty(votes.shape, np.bool_)
    _point(votes, least, moves, peaks)
    basins = np.zeros(votes.shape, np.int32)
    places = np.flatnonzero(peaks)
    places = places[tissue[places // width // SQUARE, places % width // SQUARE]]
    basins.ravel()[places] = np.arange(1, len(places) + 1)
    offsets = (np.arange(12) // 4 - 1) * width + np.arange(12) % 4 - 1
    _climb(moves.ravel(), np.flatnonzero(moves != _STAY), offsets, basins.ravel())
    return basins, len(places)


@inline
def _blur(votes: np.ndarray, y: int, line: np.ndarray, out: np.ndarray) -> None:
    """One row, times 16 to leave room for a move."""
    sums = line[2:]
    for x in range(len(out)):
        sums[x] = 0
    for source in range(max(y - 2, 0), min(y + 3, len(votes))):
        row, tap = votes[source], np.int32((6, 4, 1)[abs(source - y)] * (y < len(votes)))
        for x in range(len(out)):
            sums[x] += tap * row[x]
    a, b, d, e = line, line[1:], line[3:], line[4:]
    for x in range(len(out)):
        out[x] = 16 * (a[x] + e[x] + 4 * (b[x] + d[x]) + 6 * sums[x])


@inline
def _best(row: np.ndarray, x: int) -> np.int32:
    return max(row[x], np.int32(row[x + 1] + 1), np.int32(row[x + 2] + 2))


@kernel
def _point(votes: np.ndarray, least: int, moves: np.ndarray, peaks: np.ndarray) -> None:
    """Each pixel's move, and whether it is a peak that reaches `least`."""
    height, width = votes.shape
    line, rows = np.zeros(width + 4, np.int32), np.zeros((3, width + 2), np.int32)
    _blur(votes, 0, line, rows[1, 1:-1])
    for y in range(height):
        above, middle, below = rows[y % 3], rows[(y + 1) % 3], rows[(y + 2) % 3]
        _blur(votes, y + 1, line, below[1:-1])
        move, peak = moves[y], peaks[y]
        for x in range(width):
            best = max(_best(above, x), np.int32(_best(middle, x) + 4))
            best = max(best, np.int32(_best(below, x) + 8))
            move[x] = best & 15 if middle[x + 1] else _STAY
            peak[x] = (best & 15 == _STAY) & (best >= np.int32(least * 16))


@kernel
def _climb(moves: np.ndarray, starts: np.ndarray, offsets: np.ndarray, basins: np.ndarray) -> None:
    for start in starts:
        place = start
        for _ in range(CLIMB):
            place += offsets[moves[np.uint64(place)]]
        end = np.uint64(place)
        basins[np.uint64(start)] = basins[end] * (moves[end] == _STAY)
