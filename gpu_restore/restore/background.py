"""Fit a marker's background from its dim side, which positive cells do not reach."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

# threshold = FOLD * level + SPREADS * spread. These two were fitted to gated tissue; see
# benchmarks/thresholds.py. The fold matters where a camera offset dwarfs the spread.
FOLD, SPREADS = 1.3, 6.0
_WIDE = 0.3  # a spread of this share of the level leaves the dim side squeezed against zero
_GROUNDED = 0.45  # and of this share, a background that begins at zero
_TAIL_SCORE = 3.0  # a skewed background is followed this many normal scores up
_MOST_SKEW, _GROUNDED_SKEW = 0.6, 0.9  # the widest log-normals that are taken for a background
_TAIL_SHARE = 0.04  # of a background's cells, the most that lie beyond its first threshold
_FALL = 0.7  # the density has begun to fall where a stretch holds this share of the one before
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
    def wide(self) -> bool:
        """Then the threshold is many times the level, and may lie among the positive cells."""
        return self.spread > _WIDE * self.level

    @property
    def ambiguous(self) -> bool:
        """With nothing clearly above it, so wide a population may be the positive cells."""
        return self.spread > 0.25 * self.level

    @property
    def error(self) -> float:
        """The threshold's standard error, as a share of it. Checked by repeated draws."""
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
    level, spread = (floor, 0.0) if on_floor else _lowest_mode(ordered, skip, least, False)
    above = ordered[ordered.searchsorted(floor, "right") :]
    grounded = on_floor > 0 or (len(above) > 0.98 * count and spread > _GROUNDED * (level - floor))
    if grounded:
        # The density may fall all the way from the floor, but that of the logs has a mode.
        logs, skip = np.log(above - floor), max(skip, count // 50)
        height = math.exp(_lowest_mode(logs, skip, _LOG_BANDWIDTH, True)[0])
        if on_floor:
            height = min(height, _decay(above, floor, height))
        level = floor + height
        side = int(0.317 * (_count_below(ordered, level + least) + on_floor)) - on_floor
        spread = min(0.6 * height, level - ordered[side] + least if side >= 0 else height)
    threshold = FOLD * max(level, 0) + SPREADS * spread
    cells = max(_count_below(ordered, threshold), 1)
    # A squeezed dim side says little of the tail. Elsewhere a skewed shape is more often dim
    # positive cells, so it is believed only if it explains all but the top cells.
    tail = upper_tail(ordered[:cells], _TAIL_SCORE, _GROUNDED_SKEW if grounded else _MOST_SKEW)
    top = ordered[int(0.995 * count) :][:2].mean()
    # Positive cells stretch the fitted tail, but a true tail holds few cells.
    last = int(cells + _TAIL_SHARE * cells + math.sqrt(cells) / 2)
    if spread > _WIDE * level:
        threshold = max(threshold, min(tail, ordered[last]) if last < count else tail)
    elif last >= count and top < tail:
        threshold = max(threshold, top)
    return Background(level, float(spread), float(threshold), cells)


def _decay(ordered: np.ndarray, floor: float, mode: float) -> float:
    """The scale on which the density falls away from the floor, or `mode` if none is seen.

    Many dim positive cells hide the background's mode in the logs, but hardly change this.
    """
    widths = mode * 2 ** np.arange(-7, 1.1, 0.25)
    counts = ordered.searchsorted(floor + widths)
    near, far = _FALL * counts[:-4], counts[4:] - counts[:-4]
    first = int(np.argmax(near - far > 3 * np.sqrt(_FALL * near + far + 1)))
    # A density that falls at every scale, as in a spike, has no scale of its own.
    # Six widths back is about a third of the distance.
    if first < 6 or far[first - 6] <= near[first - 6]:
        return mode
    return float(widths[first]) / -math.log(_FALL)


def upper_tail(ordered: np.ndarray, score: float, most_skew: float = _MOST_SKEW) -> float:
    """The value at a normal score, in an offset log-normal through three quantiles."""
    low, middle, high = (float(ordered[int(p * len(ordered))]) for p in (0.159, 0.5, 0.841))
    skew = math.log((high - middle) / (middle - low)) if low < middle < high else most_skew
    skew = min(max(skew, 0.01), most_skew)
    return middle + (high - low) * math.expm1(score * skew) / (2 * math.sinh(skew))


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
def _lowest_mode(x: np.ndarray, skip: int, least: float, logs: bool) -> tuple[float, float]:
    """Climb from the dim end until a mode holds clearly more cells than the stretch above it."""
    start = min(max(skip, 5), len(x) // 2)
    while True:
        level, spread = _climb(x, x[start], least, least if logs else np.inf)
        last = _count_below(x, level + 1.5 * spread)
        inside = last - _count_below(x, level - 1.5 * spread)
        # In logs the signal is near, so the stretch is half as long and counts double.
        reach, scale = (3.0, 2) if logs else (4.5, 1)
        after = scale * (_count_below(x, level + reach * spread) - last)
        if inside - after > 3 * math.sqrt(inside + scale * after):
            return level, spread
        # A small sample of mostly positive cells cannot reach that; a tight cluster will do.
        if not logs and inside >= 12 and after < inside / 2 and level > 4 * spread:
            return level, spread
        start = max(_count_below(x, level), start) * 5 // 4 + 1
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
