"""A marker's values as a short cumulative curve, so that later steps cost the same for any sample.

Everything here and in the steps that follow works on many markers at once, a row for each.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from gpu_restore.compiled import CAN_CACHE
from gpu_restore.restore.ranked import Ranked

TINY = 1e-150  # the least value of a denominator, so that nothing is divided by zero
FEW = 20  # a group of this many cells counts for about half as much as a large one
# The ranks at which a curve is kept. They crowd towards both ends, where rare cells are.
_RANKS = (1 + np.sin(np.pi / 2 * np.linspace(-1, 1, 192))) / 2


class Curves(NamedTuple):
    """Between two kept values the cells are spread evenly, which also gives counts a density."""

    values: np.ndarray  # (markers, points), rising
    below: np.ndarray  # the number of cells at or below each value

    @staticmethod
    def join(parts: list["Curves"]) -> "Curves":
        none = Curves(*np.empty((2, 0, len(_RANKS))))
        return Curves(*map(np.concatenate, zip(none, *parts, strict=True)))

    @property
    def cells(self) -> np.ndarray:
        return self.below[:, -1:]

    def above(self, values: np.ndarray) -> np.ndarray:
        """The number of cells above each of `values`."""
        return self.cells - interpolate(values, self.values, self.below)

    def in_groups(self, groups: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The same for each of a marker's controls, as (markers, controls, values)."""
        each = (Curves(self.values, below).above(values) for below in groups.swapaxes(0, 1))
        return np.stack(list(each), axis=1)

    def value_with(self, above: np.ndarray) -> np.ndarray:
        """The value that has so many cells above it."""
        return interpolate(self.cells - above, self.below, self.values)


class Controls(NamedTuple):
    """Groups of cells, counted like `below`: (markers, controls, points), with zeros for none."""

    partners: np.ndarray  # the bright cells of each exclusive partner
    negative: np.ndarray  # those of them that are not the marker's own cells
    positive: np.ndarray  # the bright cells of each known subset, as FOXP3's are of CD4


def curve_of(column: np.ndarray) -> Curves:
    """One marker's curve. Values that are not finite are left out."""
    ranked = Ranked(column)
    if not ranked.count:
        return Curves(*np.zeros((2, 1, len(_RANKS))))
    # Many cells may share the lowest value, often zero. The points go to the other cells.
    others = np.rint(_RANKS * (ranked.count - ranked.lowest)).astype(int)
    values, below = ranked.at(ranked.lowest - 1 + others)
    return Curves(values[None], below[None] * 1.0)


def share_of(counts: np.ndarray, groups: np.ndarray, usual: np.ndarray | float) -> np.ndarray:
    """`counts` as a share of all of a marker's `groups`, each weighing about the same.

    Where they have few cells or none, the share tends to `usual`.
    """
    sizes = groups[:, :, -1:]
    weight = (sizes / (sizes + FEW)).sum(axis=1)
    return ((counts / (sizes + FEW)).sum(axis=1) + (1 - weight).clip(0) * usual) / weight.clip(1)


def ramp(x: np.ndarray, start: float, end: float) -> np.ndarray:
    """0 at `start` and 1 at `end`: a yes or no that a small change in `x` cannot flip."""
    return np.clip((x - start) / (end - start), 0, 1)


def interpolate(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray) -> np.ndarray:
    """`np.interp` for each row."""
    out, plain = np.empty(x.shape), partial(np.ascontiguousarray, dtype=float)
    _interpolate(plain(x), plain(known_x), plain(known_y), out)
    return out


@njit(nogil=True, cache=CAN_CACHE, error_model="numpy")
def _interpolate(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(x)):
        xs, ys = known_x[row], known_y[row]
        for k, place in enumerate(first_not_below(xs, x[row])):
            i, value = np.intp(place), x[row, k]
            if 0 < i < len(xs):
                out[row, k] = ys[i] - (ys[i] - ys[i - 1]) * (xs[i] - value) / (xs[i] - xs[i - 1])
            else:
                out[row, k] = ys[min(i, len(xs) - 1)]


@njit(nogil=True, cache=CAN_CACHE)
def first_not_below(rising: np.ndarray, values: np.ndarray) -> np.ndarray:
    """`np.searchsorted` for values in no order: all take each step together, with no branch."""
    firsts, size = np.zeros(len(values), np.uint64), len(rising)
    while size:
        half = max(size // 2, 1)
        middles = rising[half - 1 :]
        for k in range(len(values)):
            firsts[k] += np.uint64(half * (middles[firsts[k]] < values[k]))
        size -= half
    return firsts
