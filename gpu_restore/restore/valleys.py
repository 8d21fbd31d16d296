"""Where a marker's cells fall into populations that are clearly apart, keep to the gap."""

import math
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import Background, upper_tail

# The histogram's axis is log(distance from an origin this many spreads below the background),
# which is free of gain and offset and gives dim and bright populations like widths.
_ORIGIN = 4.0
_BIN = 0.03
_SMOOTHING = 0.13
_KERNEL = np.exp(-0.5 * (np.arange(-14, 15) * _BIN / _SMOOTHING) ** 2)
# A valley's depth is its height as a share of the lower peak beside it.
_DEPTH, _DEEP, _EMPTY = 0.6, 0.25, 0.02  # it counts at all; it counts in full; it is a true gap
_ROOT_GAP = 2.0  # and it is this far below both in square roots of counts: 3 standard errors
_LAST_SCORE = 4.5  # hardly a background cell lies beyond this normal score
_FEW_COUNTS = 20  # a level above this many counts is as good as continuous


class Valley(NamedTuple):
    low: float  # the ends of its floor
    high: float
    peak: float  # the mode of the population beyond it
    depth: float
    passed: int  # cells between the background's threshold and its floor
    beyond: int  # cells above its floor
    binding: bool  # however shallow, it is better evidence than a wide background's threshold

    @property
    def deep(self) -> bool:
        return self.depth < _DEEP


def find_valleys(ordered: np.ndarray, background: Background) -> list[Valley]:
    """The clear valleys above the background, from dim to bright."""
    unit = _ORIGIN * background.spread
    origin = background.level - unit
    top = np.log(max(ordered[-1] - origin, unit) / unit)
    margin = len(_KERNEL) // 2
    edges = origin + unit * np.exp(_BIN * np.arange(-margin, int(top / _BIN) + margin + 2))
    heights = np.convolve(np.diff(ordered.searchsorted(edges)), _KERNEL, "valid").tolist()
    edges = edges[margin:]
    under = max(int(ordered.searchsorted(background.threshold)), 1)

    valleys = []
    for left, bottom, right in _dips(heights):
        lowest, brim = heights[bottom], min(heights[left], heights[right])
        # The floor is as low as the bottom, within the noise of the counts.
        limit = min(1.5 * lowest + 2 * lowest**0.5, (lowest * brim) ** 0.5) + 0.2
        floor = [i for i in range(left, right) if heights[i] <= limit]
        low, high = float(edges[floor[0]]), float(edges[floor[-1] + 1])
        first, last = ordered.searchsorted([low, high]).tolist()
        # The threshold is also the scale, so a few stray cells are not worth moving it for...
        spare = int(min(0.01 * len(ordered), 0.15 * (len(ordered) - last)))
        spare = min(spare, max(2 * spare - (first - under), 0))
        enough = float(ordered[max(first - spare - 1, 0) :][:2].mean())
        if lowest < _EMPTY * brim:
            low, high = _gap(ordered[max(first - 1, 0) : last + 1] - origin, origin) or (low, high)
            # ...unless they are the end of the background's own tail, before a true gap.
            enough = max(enough, upper_tail(ordered[:under], _LAST_SCORE))
        low, depth = min(low, enough), lowest / brim
        counts = first - under, len(ordered) - last
        valleys.append(Valley(low, high, float(edges[right]), depth, *counts, background.wide))
    return valleys


def count_dip(ordered: np.ndarray, floor: float, step: float, fit: Background) -> float | None:
    """In a histogram of small counts, the first dip, if the fit took the cells on both sides.

    Zeros take part here, as they cannot on a log axis. A dip right after them shows only that
    there are many, which is as true of a background with dropouts.
    """
    if fit.level - floor >= _FEW_COUNTS * step:
        return None
    edges = floor + step * (np.arange(min((fit.threshold - floor) / step, 2 * _FEW_COUNTS)) - 0.5)
    dips = _dips(np.diff(ordered.searchsorted(edges)).tolist())
    ends = [edges[bottom + 1] for _, bottom, peak in dips if bottom > 1 and peak < len(edges) - 2]
    return next((float(end) for end in ends if end > 0), None)


def _gap(distances: np.ndarray, origin: float) -> tuple[float, float] | None:
    """The middle of the widest stretch without a cell, if it is wide."""
    logs = np.log(distances[distances > 0])
    widths = np.diff(logs)
    if widths.max(initial=0) <= _SMOOTHING:
        return None
    start, end = logs[widths.argmax() :][:2]
    inset = min((end - start) / 3, _SMOOTHING)
    return origin + math.exp(start + inset), origin + math.exp(end - inset)


def _dips(heights: list[float]) -> list[tuple[int, int, int]]:
    """(peak, bottom, peak) for each clear fall that is followed by a clear rise."""

    def clear(peak: int, bottom: int) -> bool:
        high, low = heights[peak], heights[bottom]
        return low < _DEPTH * high and high**0.5 - low**0.5 > _ROOT_GAP

    dips: list[tuple[int, int, int]] = []
    peak = bottom = 0
    for i, height in enumerate(heights):
        if height < heights[bottom]:
            bottom = i
        elif clear(i, bottom) and clear(peak, bottom):
            dips.append((peak, bottom, i))
            peak = bottom = i
        elif height > heights[peak]:
            peak = bottom = i
            if dips:
                dips[-1] = (*dips[-1][:2], i)
    return dips


def positive_valleys(valleys: list[Valley], level: float) -> list[Valley]:
    """The valleys that may lie below positive cells, up to the deepest, which comes last.

    `level` is the brightest that is known to be background.
    """
    above = [valley for valley in valleys if valley.low > level]
    found = [
        valley
        for valley in above
        # Cell types differ in autofluorescence, so a population under twice the background is
        # positive only if it stands well apart and nothing brighter does.
        if (valley.peak > 2 * level or (valley.deep and valley is above[-1]))
        # A few very bright cells beyond many dimmer positive ones are not the population.
        and valley.passed <= 3 * valley.beyond
    ]
    depths = [max(valley.depth, _EMPTY) for valley in found]
    return found[: depths.index(min(depths)) + 1] if found else []


def settle(threshold: float, valley: Valley | None) -> float:
    """Move a threshold the least way onto a valley's floor; part of the way, if it is shallow."""
    if valley is None or valley.high <= 0:
        return threshold
    move = min(max(threshold, valley.low), valley.high) - threshold
    if move < 0 and valley.binding:
        return valley.high
    return threshold + move * min(1, (_DEPTH - valley.depth) / (_DEPTH - _DEEP))
