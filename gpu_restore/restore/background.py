"""Fit a marker's background from its dim side, which positive cells do not reach."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

# threshold = FOLD * level + SPREADS * spread. These two were fitted to gated tissue; see
# benchmarks/thresholds.py. The fold matters where a camera offset dwarfs the spread.
FOLD, SPREADS = 1.3, 6.0
_WIDE = 0.3  # a spread of this share of the level leaves the dim side squeezed against zero
_TAIL_SCORE = 3.0  # a skewed background is followed this many normal scores up
_MOST_SKEW = 0.6  # the widest log-normal that is taken for a background
_LOG_BANDWIDTH = 0.45  # for data with a floor: wide enough to blend single counts with double
_POINTS = 256  # quantiles that stand for the cells under the kernel


class Background(NamedTuple):
    level: float  # the lowest clear mode
    spread: float  # the standard deviation of the side below it
    threshold: float
    cells: int  # below the threshold

    @property
    def least(self) -> float:
        """The threshold if the background had no spread at all."""
        return FOLD * max(self.level, 0)

    @property
    def error(self) -> float:
        """The threshold's standard error, as a share of it. The factor is from simulation."""
        return 2 * SPREADS * self.spread / math.sqrt(self.cells) / self.threshold


def fit_background(
    ordered: np.ndarray, strays: float, floor: float = 0.0, on_floor: int = 0
) -> Background:
    """Fit sorted float64 values, of which a share `strays` is too few to be a population.

    `on_floor` more cells lie at `floor`, below all the others: zero counts, or clipped values.
    """
    count = len(ordered)
    skip = int(strays * (count + on_floor)) - on_floor
    least = 1e-6 * max(abs(ordered[count // 2]), ordered[count * 9 // 10] - ordered[0], 1e-300)
    if on_floor:
        # The density may fall all the way from the floor, but that of the logs has a mode.
        logs, skip = np.log(ordered - floor), max(skip, count // 50)
        height = math.exp(_lowest_mode(logs, skip, _LOG_BANDWIDTH, _LOG_BANDWIDTH, 1.5)[0])
        level = floor + height
        side = int(0.317 * (_count_below(ordered, level + least) + on_floor)) - on_floor
        spread = min(0.6 * height, level - ordered[side] + least if side >= 0 else height)
    else:
        level, spread = _lowest_mode(ordered, skip, least, np.inf, 3.0)
    threshold = FOLD * max(level, 0) + SPREADS * spread
    cells = max(_count_below(ordered, threshold), 1)
    # A squeezed dim side says little of the tail. Elsewhere a skewed shape is more often dim
    # positive cells, so it is believed only if it explains all but the top cells.
    tail, top = _tail(ordered[:cells], least), ordered[int(0.995 * count)]
    if spread > _WIDE * level:
        threshold = max(threshold, tail)
    elif cells > 0.95 * count and top < tail:
        threshold = max(threshold, (top + ordered[min(int(0.995 * count) + 1, count - 1)]) / 2)
    return Background(level, float(spread), float(threshold), cells)


def _tail(ordered: np.ndarray, least: float) -> float:
    """Where an offset log-normal through three quantiles runs out."""
    low, middle, high = (float(ordered[int(p * len(ordered))]) for p in (0.159, 0.5, 0.841))
    skew = math.log((high - middle + least) / (middle - low + least))
    skew = min(max(skew, 0.01), _MOST_SKEW)
    return middle + (high - low) * math.expm1(_TAIL_SCORE * skew) / (2 * math.sinh(skew))


@njit(nogil=True, cache=True)
def _count_below(ordered: np.ndarray, value: float) -> int:
    low, high = 0, len(ordered)
    while low < high:
        middle = (low + high) // 2
        if ordered[middle] < value:
            low = middle + 1
        else:
            high = middle
    return low


@njit(nogil=True, cache=True, error_model="numpy")
def _lowest_mode(
    x: np.ndarray, skip: int, least: float, most: float, score: float
) -> tuple[float, float]:
    """Climb from the dim end until a mode holds clearly more cells than the stretch above it."""
    start = min(max(skip, 5), len(x) // 2)
    while True:
        level, spread = _climb(x, x[start], least, most)
        last = _count_below(x, level + 1.5 * spread)
        inside = last - _count_below(x, level - 1.5 * spread)
        after = _count_below(x, level + min(4.5 * spread, 3 * most)) - last
        # The stretch is cut short where the bandwidth is fixed, so scale it to the same width.
        scale = 3 * spread / (min(4.5 * spread, 3 * most) - 1.5 * spread)
        start = max(_count_below(x, level), start) * 5 // 4 + 1
        if inside - scale * after > score * math.sqrt(inside + scale**2 * after):
            return level, spread
        if start > 0.6 * len(x):
            return level, spread


@njit(nogil=True, cache=True, error_model="numpy")
def _climb(x: np.ndarray, level: float, least: float, most: float) -> tuple[float, float]:
    """Mean shift up to the next mode, with the spread below the current point as bandwidth."""
    spread = least
    for _ in range(200):
        # 31.7% of a half normal lies beyond one standard deviation; stray low cells count little.
        below = _count_below(x, level + 1e-3 * least)
        spread = min(max(level - x[int(0.317 * below)], least), most)
        reach = 2.65 * spread  # a biweight kernel of this reach has that standard deviation
        first, last = _count_below(x, level - reach), _count_below(x, level + reach)
        stride = 1 + (last - first) // _POINTS
        total = moment = 0.0
        for i in range(first + stride // 2, last, stride):
            u = (x[i] - level) / reach
            weight = (1 - u * u) ** 2
            total += weight
            moment += weight * u
        shift = moment / total * reach
        if not shift > 0.003 * spread:
            break
        level += shift
    return level, spread
