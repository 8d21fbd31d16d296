"""Markers' values as short cumulative curves, a row for each, and the background that they show."""

from typing import NamedTuple

import numpy as np

from gpu_restore.backends.compiled import kernel

# The ranks at which a curve is kept. They crowd towards both ends, where rare cells are.
_RANKS = (1 + np.sin(np.pi / 2 * np.linspace(-1, 1, 192))) / 2
# A candidate peak at rank p is the middle of a population that holds the dimmest 2p of the cells.
_PEAK_RANKS = np.geomspace(0.02, 0.55, 32)
_ONE_SD = 0.683  # the share of a normal population within one standard deviation of its middle
_REACH = 4  # below the dimmest tenth of the cells, in its own widths
FEW = 20  # a group of this many cells counts for about half as much as a large one


class Curves(NamedTuple):
    """Between two kept values the cells are spread evenly, which also gives counts a density."""

    values: np.ndarray  # (markers, points), rising
    below: np.ndarray  # the number of cells at or below each value

    @staticmethod
    def of(columns: np.ndarray) -> "Curves":
        """`columns` has NaN for a missing value, and a row for each marker.

        A few values far below the rest are errors, and are drawn in lest they pass for background.
        """
        curves = Curves(*np.zeros((2, len(columns), len(_RANKS))))
        for ordered, values, below in zip(np.sort(columns), *curves, strict=True):
            if count := ordered.searchsorted(np.inf):
                bottom = ordered[min(2 + count // 4000, count // 40)]
                # Many cells may share the lowest value, often zero. The points go to the others.
                least = max(ordered[0], bottom - _REACH * (ordered[count // 10] - bottom))
                lowest = ordered.searchsorted(least, "right")
                ordered[:lowest] = least
                values[:] = ordered[lowest - 1 + np.rint(_RANKS * (count - lowest)).astype(int)]
                below[:] = ordered.searchsorted(values, "right")
        return curves

    @property
    def cells(self) -> np.ndarray:
        return self.below[:, -1:]

    def count_below(self, values: np.ndarray) -> np.ndarray:
        return interpolate(values, self.values, self.below)

    def value_at(self, below: np.ndarray) -> np.ndarray:
        return interpolate(below, self.below, self.values)

    def background(self, negatives: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The densest dim peak of so many of the dimmest cells, and its spread on the dim side.

        Positive cells do not reach that side, so their share moves neither. The third column goes
        from 0 to 1: whether the background is instead the cells that share the lowest value.
        """
        floor, on_floor = self.values[:, :1], self.below[:, :1]
        others = np.maximum(negatives - on_floor, np.minimum(5, self.cells - on_floor))
        parts = (1 - _ONE_SD, 1, 1 + _ONE_SD)
        low, middle, high = (self.value_at(on_floor + others * _PEAK_RANKS * p) for p in parts)
        # A power of 0.9 slightly favours dimmer peaks. A few cells may lie close by chance.
        density = np.log(_PEAK_RANKS**0.9 / (high - low)) - FEW / (_PEAK_RANKS * others)
        weights = softmax(4 * density)  # so that a near tie cannot flip the choice
        peak, spread = ((weights * x).sum(axis=1, keepdims=True) for x in (middle, middle - low))
        at_floor = ramp((on_floor - 1) / (others + on_floor), 0.04, 0.14)
        return peak + (floor - peak) * at_floor, spread * (1 - at_floor), at_floor

    def scale(self, threshold: np.ndarray) -> np.ndarray:
        """RESTORE's scale: how bright the negative cells are, above zero even if most are zero.

        The spread stands in for a level that was subtracted, and for a background of zeros the
        median of the other negative cells does.
        """
        level, spread, at_floor = self.background(negatives := self.count_below(threshold))
        on_floor = self.below[:, :1]
        middle = self.value_at(np.maximum((negatives - on_floor) / 2, 1) + on_floor)
        return np.hypot(level.clip(0), 2 * spread) + at_floor * (middle - self.values[:, :1])


def ramp(x: np.ndarray, start: float, end: float) -> np.ndarray:
    """0 at `start` and 1 at `end`: a yes or no that a small change in `x` cannot flip."""
    return np.clip((x - start) / (end - start), 0, 1)


def softmax(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def interpolate(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray) -> np.ndarray:
    """`np.interp` for each row. One row stands for all."""
    rows = np.broadcast_shapes(*(np.shape(each)[:-1] for each in (x, known_x, known_y)))
    given = (np.broadcast_to(a, (*rows, a.shape[-1])) for a in (x, known_x, known_y))
    return _interpolate(*(np.array(a, float, order="C") for a in given))


@kernel
def _interpolate(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray) -> np.ndarray:
    out, last = np.empty(x.shape), known_x.shape[1] - 1
    for row in range(len(x)):
        xs, ys, i = known_x[row], known_y[row], 0
        for k, value in enumerate(x[row]):
            i = i if i and xs[i - 1] < value else 0  # `x` mostly rises, so go on from the last
            while i <= last and xs[i] < value:
                i += 1
            out[row, k] = ys[min(i, last)]
            if 0 < i <= last:
                out[row, k] -= (ys[i] - ys[i - 1]) * (xs[i] - value) / (xs[i] - xs[i - 1])
    return out
