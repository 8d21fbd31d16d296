"""What is not continuous in a marker's values: a floor that cells pile up on, and counts."""

from typing import NamedTuple

import numpy as np
from numba import njit

from gpu_restore.restore.background import Background, fit_background


def sort_finite(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values).astype(np.float64, copy=False)
    return ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]


class Grain(NamedTuple):
    floor: float  # zero, or the value at which the data were clipped; NaN if there is none
    step: float  # the distance between counts; 0 if there are no ties
    grounded: bool  # the cells on the floor are many, and the dim end of the background

    def smooth(self, ordered: np.ndarray) -> tuple[np.ndarray, int]:
        """Sorted values off the floor with their ties spread, and how many were on the floor."""
        first, last = ordered.searchsorted(self.floor), ordered.searchsorted(self.floor, "right")
        if last > first or self.step:
            ordered = np.concatenate([ordered[:first], ordered[last:]])
        if self.step:
            _spread_ties(ordered, self.step, self.floor if self.grounded else -np.inf)
            ordered.sort()
        return ordered, int(last - first)

    def fit(self, smooth: np.ndarray, on_floor: int, strays: float) -> Background:
        return fit_background(smooth, strays, self.floor, on_floor if self.grounded else 0)


def find_grain(ordered: np.ndarray) -> Grain:
    def ties(value: float) -> int:
        return int(ordered.searchsorted(value, "right") - ordered.searchsorted(value))

    lowest, least = float(ordered[0]), float(ordered[ordered.searchsorted(0, "right")])
    grounded = ties(lowest) > max(3, 0.02 * len(ordered))
    # Among negative values a run of zeros is one count among others, or else lost cells.
    floor = lowest if grounded else np.nan if lowest < 0 and ties(least) > 3 else 0.0
    rest = ordered[ties(lowest) :] if grounded else ordered
    # Quantiles pass over rare values, such as the halves among medians of integers.
    points = rest[:: 1 + len(rest) // 256]
    gaps = np.diff(points[points != floor])
    step = 0.0 if gaps.all() else float(gaps[gaps > 0].min(initial=least))
    return Grain(floor, step, grounded)


@njit(nogil=True, cache=True)
def _spread_ties(ordered: np.ndarray, step: float, floor: float) -> None:
    """Spread each run of equal values over one step, so that counts have a density."""
    start = 0
    for end in range(1, len(ordered) + 1):
        value = ordered[start]
        if end == len(ordered) or ordered[end] != value:
            if end - start > 1:
                width = min(step, value - floor)
                for i in range(start, end):
                    ordered[i] = value + width * ((i - start + 0.5) / (end - start) - 0.5)
            start = end
