"""Following the network's ways to the centres: to vote for them, and to draw the nuclei."""

from typing import Any

import numpy as np

from gpu_restore.backends.compiled import inline, kernel
from gpu_restore.backends.protocol.segment import FIRST_HOP, NEUTRAL, ONE, SECOND_HOP

signed: Any = np.int64


def vote(maps: np.ndarray) -> np.ndarray:
    return _vote(maps, np.zeros(maps.shape[1:], np.int32))


def draw(maps: np.ndarray, basins: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    return _draw(maps, basins, rows, columns, np.zeros((len(rows), len(columns)), np.uint32))


@inline
def _within(value: int, length: int) -> np.uint64:
    return np.uint64(min(max(value, 0), length - 1))


@inline
def _hop(maps: np.ndarray, y: np.uint64, x: np.uint64, most: int) -> tuple[np.uint64, np.uint64]:
    down = min(max(signed(maps[1, y, x]) - NEUTRAL + 4 >> 3, -most), most)
    across = min(max(signed(maps[2, y, x]) - NEUTRAL + 4 >> 3, -most), most)
    return _within(signed(y) + down, maps.shape[1]), _within(signed(x) + across, maps.shape[2])


@kernel
def _vote(maps: np.ndarray, votes: np.ndarray) -> np.ndarray:
    inside = np.empty(maps.shape[2] + 1, np.uint32)
    for y in range(maps.shape[1]):
        # Listing the pixels first spares a branch that would often be mispredicted.
        row, count = maps[0, y], np.uint64(0)
        for x in range(len(row)):
            inside[count] = x
            count += np.uint64(row[x] > NEUTRAL)
        for x in inside[:count]:
            first_y, first_x = _hop(maps, np.uint64(y), np.uint64(x), FIRST_HOP)
            votes[_hop(maps, first_y, first_x, SECOND_HOP)] += maps[3, y, x]
    return votes


@inline
def _between(line: np.ndarray, place: int) -> int:
    """ONE * ONE times the map's value."""
    left, share = np.uint64(place >> 8), place & 255
    return line[left] * (ONE - share) + line[left + np.uint64(1)] * share


@inline
def _first_hop(place: int, way: int, length: int) -> np.uint64:
    step = (way >> 11) - NEUTRAL * ONE // 8
    return _within(
        place + min(max(step, -FIRST_HOP * ONE), FIRST_HOP * ONE) + ONE // 2 >> 8, length
    )


@kernel
def _draw(
    maps: np.ndarray, basins: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> np.ndarray:
    _, height, width = maps.shape
    lines, inside = np.empty((3, width), np.int32), np.empty(len(columns) + 1, np.uint32)
    cover, down, across = lines[0], lines[1], lines[2]
    for y in range(len(rows)):
        top, share = rows[y] >> 8, np.int32(rows[y] & 255)
        for k in range(3):
            upper, lower, line = maps[k, top], maps[k, top + 1], lines[k]
            for x in range(width):
                line[x] = upper[x] * np.int32(ONE - share) + lower[x] * share
        target, count = out[y], np.uint64(0)
        for x in range(len(columns)):
            inside[count] = x
            count += np.uint64(_between(cover, columns[x]) > NEUTRAL * ONE * ONE)
        for x in inside[:count]:
            first_y = _first_hop(rows[y], _between(down, columns[x]), height)
            first_x = _first_hop(columns[x], _between(across, columns[x]), width)
            target[x] = basins[_hop(maps, first_y, first_x, SECOND_HOP)]
    return out
