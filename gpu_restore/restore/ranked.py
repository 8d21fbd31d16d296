"""A column's values at a few hundred ranks, exactly, in half the time that sorting takes.

The values are counted in narrow bins, and only the bins that hold a wanted rank are sorted.
"""

import math

import numpy as np
from numba import njit

from gpu_restore.compiled import CAN_CACHE

_BINS = 1 << 15
_SORTED_WHOLE = 100_000  # with fewer values that is as fast
_SOME = 1000  # values that show where the bins should lie


class Ranked:
    """The finite values of a column: their `count`, and how many are `lowest`."""

    def __init__(self, column: np.ndarray) -> None:
        self._ordered = None
        if len(column) <= _SORTED_WHOLE:
            self._ordered = ordered = _finite_in_order(column)
            self.count = len(ordered)
            self.lowest = int(ordered.searchsorted(ordered[0], "right")) if self.count else 0
            return
        self._column = np.ascontiguousarray(column, float)
        some = _finite_in_order(self._column[:: len(column) // _SOME])
        low, high = np.quantile(some, [0, 0.995], method="lower").tolist() if len(some) else (0, 1)
        self._scale = float(low), _BINS / math.sqrt(min(high - low, 1e300) or 1.0)
        self._counts = np.zeros(_BINS, np.int64)
        self.lowest = _count(self._column, self._scale, self._counts)
        self.count = int(self._counts.sum())

    def at(self, ranks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The value of each rank, from 0 for the lowest; and how many are at or below it."""
        ordered, skipped = self._ordered, np.zeros_like(ranks)
        if ordered is None:
            bins, is_wanted = (
                self._counts.cumsum().searchsorted(ranks, "right"),
                np.zeros(_BINS, bool),
            )
            is_wanted[bins] = True
            room = np.empty(self._counts[is_wanted].sum() + 1)
            _collect(self._column, self._scale, is_wanted, room)
            ordered, skipped = np.sort(room[:-1]), np.cumsum(self._counts * ~is_wanted)[bins]
        values = ordered[ranks - skipped]
        return values.astype(float), ordered.searchsorted(values, "right") + skipped


def _finite_in_order(column: np.ndarray) -> np.ndarray:
    ordered = np.sort(column)
    return ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]


@njit(nogil=True, cache=CAN_CACHE, inline="always")
def _bin(value: float, scale: tuple[float, float]) -> np.uint32:
    """By the square root, since most cells are dim. A larger value never has a lower bin."""
    return np.uint32(min(math.sqrt(max(value - scale[0], 0.0)) * scale[1], _BINS - 1.0))


@njit(nogil=True, cache=CAN_CACHE)
def _count(column: np.ndarray, scale: tuple[float, float], counts: np.ndarray) -> int:
    least, equal = np.inf, 0
    for value in column:
        if math.isfinite(value):
            counts[_bin(value, scale)] += 1
            if value < least:
                least, equal = value, 0
            equal += value == least
    return equal


@njit(nogil=True, cache=CAN_CACHE)
def _collect(
    column: np.ndarray, scale: tuple[float, float], is_wanted: np.ndarray, out: np.ndarray
) -> None:
    """Every value is written, and an unwanted one written over, which needs no branch."""
    kept = 0
    for value in column:
        if math.isfinite(value):
            out[kept] = value
            kept += is_wanted[_bin(value, scale)]
