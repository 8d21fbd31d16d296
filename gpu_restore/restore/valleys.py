"""Where a marker's cells fall into populations that are clearly apart, keep to the gap."""

from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import Background

# The histogram's axis is log(distance from an origin this many spreads below the background),
# which is free of gain and offset and gives dim and bright populations like widths.
_ORIGIN = 4.0
_BIN = 0.03
_SMOOTHING = 0.13
_KERNEL = np.exp(-0.5 * (np.arange(-14, 15) * _BIN / _SMOOTHING) ** 2)
_DEPTH = 0.6  # a valley is at most this share of the lower peak beside it
_FULL = 0.25
_EMPTY = 0.02
_ROOT_GAP = 2.0  # and this far below it in square roots of counts: over 3 standard errors


class Valley(NamedTuple):
    low: float  # the ends of its floor
    high: float
    peak: float  # the mode of the population beyond it
    depth: float  # its height as a share of the lower peak
    passed: int  # cells between the background's threshold and its floor
    beyond: int  # cells above its floor

    @property
    def deep(self) -> bool:
        return self.depth < _FULL


def find_valleys(ordered: np.ndarray, background: Background) -> list[Valley]:
    """The clear valleys above the background, from dim to bright."""
    origin = background.level - _ORIGIN * background.spread
    unit = _ORIGIN * background.spread
    top = np.log(max(ordered[-1] - origin, unit) / unit)
    margin = len(_KERNEL) // 2
    edges = origin + unit * np.exp(_BIN * np.arange(-margin, int(top / _BIN) + margin + 2))
    below = ordered.searchsorted(edges)
    heights = np.convolve(np.diff(below), _KERNEL, "valid").tolist()
    edges, below = edges[margin:], below[margin:]
    called = int(ordered.searchsorted(background.threshold))

    valleys = []
    for left, bottom, right in _dips(heights):
        # The floor is as good as the bottom, within the noise of a few cells.
        lowest, brim = heights[bottom], min(heights[left], heights[right])
        limit = min(1.5 * lowest + 2 * lowest**0.5, (lowest * brim) ** 0.5) + 0.2
        floor = [i for i in range(left, right) if heights[i] <= limit]
        low, high = edges[floor[0]], edges[floor[-1] + 1]
        if lowest < _EMPTY * brim:
            first, last = max(below[floor[0]] - 1, 0), below[floor[-1] + 1] + 1
            logs = np.log(np.maximum(ordered[first:last] - origin, unit))
            widest = int(np.diff(logs).argmax())
            start, end = logs[widest : widest + 2]
            if end - start > _SMOOTHING:
                inset = min((end - start) / 3, _SMOOTHING)
                low, high = origin + np.exp([start + inset, end - inset])
        passed, rest = ordered.searchsorted([low, high]).tolist()
        valleys.append(
            Valley(
                float(low),
                float(high),
                float(edges[right]),
                lowest / brim,
                passed - called,
                len(ordered) - rest,
            )
        )
    return valleys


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
    """Move a threshold the least way that puts it on the valley's floor."""
    if valley is None or valley.high <= 0:
        return threshold
    move = min(max(threshold, valley.low), valley.high) - threshold
    return threshold + move * min(1, (_DEPTH - valley.depth) / (_DEPTH - _FULL))
