"""A marker's values as a short cumulative curve, so that later steps cost the same for any sample.

Everything here and in the steps that follow works on many markers at once, a row for each.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from numba import njit

from gpu_restore.compiled import CAN_CACHE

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


def finite_in_order(column: np.ndarray) -> np.ndarray:
    ordered = np.sort(column)
    return ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]


def curve_of(column: np.ndarray) -> Curves:
    """One marker's curve. Values that are not finite are left out."""
    ordered = finite_in_order(column)
    if not len(ordered):
        return Curves(*np.zeros((2, 1, len(_RANKS))))
    # Many cells may share the lowest value, often zero. The points go to the other cells.
    last_lowest = ordered.searchsorted(ordered[0], "right") - 1
    values = ordered[last_lowest + np.rint(_RANKS * (len(ordered) - 1 - last_lowest)).astype(int)]
    return Curves(values[None].astype(float), ordered.searchsorted(values, "right")[None] * 1.0)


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
        for k, value in enumerate(x[row]):
            i = first_not_below(xs, value)
            if 0 < i < len(xs):
                out[row, k] = ys[i] - (ys[i] - ys[i - 1]) * (xs[i] - value) / (xs[i] - xs[i - 1])
            else:
                out[row, k] = ys[min(i, len(xs) - 1)]


@njit(nogil=True, cache=CAN_CACHE, inline="always")
def first_not_below(rising: np.ndarray, value: float) -> int:
    """`np.searchsorted` without branches, which values in no order would mispredict."""
    first, size = 0, len(rising)
    while size > 1:
        half = size // 2
        first += half * (rising[first + half - 1] < value)
        size -= half
    return first + (rising[first] < value)
