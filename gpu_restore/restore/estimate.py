"""Weigh a marker's own background, its controls and its valleys into one threshold."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import Background
from gpu_restore.restore.grain import sort_finite
from gpu_restore.restore.profile import Profile
from gpu_restore.restore.readings import shunned
from gpu_restore.restore.valleys import Valley, find_valleys, positive_valleys, settle

_FEW = 300  # a control of this many cells has half its full weight
REACH = 1.4  # a control moves the estimate by at most this factor; more is spill-over
_NO_GAP = "no gap between background and signal"
_SPARE = 0.02  # the share of cells that may lie between clean controls and the threshold


class Estimate(NamedTuple):
    threshold: float
    others: list[float]  # other thresholds that the data would bear
    doubts: dict[str, float]  # more of those, each with a reason that the user should read


def estimate(
    column: np.ndarray, own: Profile, fits: list[Background], groups: list[np.ndarray]
) -> Estimate:
    """`fits` describe the controls; `groups` hold the marker in all of each partner's cells."""
    if own.floor_is_background or own.between_controls:
        return Estimate(own.threshold, [own.threshold / 1.5, own.threshold * 1.5], {})
    base, valleys, doubts = _base(column, own, fits, groups), own.valleys, {}
    if base is not own.background:
        valleys = find_valleys(own.grain.smooth(sort_finite(column))[0], base)

    # Cell types differ in autofluorescence, so each control adjusts the estimate from all cells.
    weights = np.array([fit.cells / (fit.cells + _FEW) for fit in fits])
    shifts = np.log([fit.threshold / base.threshold for fit in fits])
    # Where nothing stands out, all cells are a control, and a dimmer few must not lower it.
    all_negative = base is own.background and not own.present
    bounded = np.clip(shifts, 0 if all_negative else -math.log(REACH), math.log(REACH))
    unsettled = base.threshold * math.exp(weights @ bounded / max(weights.sum(), 1))

    apart = positive_valleys(valleys, max([base.level, *(fit.level for fit in fits)]))
    valley = _choose(apart, column, groups)
    threshold = settle(unsettled, valley)
    if base.level > own.threshold and not apart:
        doubts["the partner's cells are brighter than the dimmest cells"] = own.threshold
    if threshold > 2 * unsettled:
        doubts["raised above spill-over, so normalized values understate the signal"] = unsettled
    if len(apart) > 1 and not groups:
        doubts["a dimmer population was not called positive"] = settle(unsettled, apart[0])
    if not (valley and valley.deep):
        threshold = _below_positives(column, groups, base.least, threshold)
        doubts |= _overlap(column, own.cells, base, valley, threshold)

    margin = math.exp(2 * base.error)
    singly = base.threshold * np.exp([0, *(weights * shifts)])
    others = [settle(value, valley) for value in singly.tolist()]
    others += [min(unsettled, threshold) / margin, threshold * margin]
    return Estimate(threshold, others, doubts)


def _base(
    column: np.ndarray, own: Profile, fits: list[Background], groups: list[np.ndarray]
) -> Background:
    """The marker's lowest clear mode, unless the controls show that it is not the background."""
    if not fits:
        return own.background
    ranked, level = sorted(fits), own.background.level
    if ranked[-1].level > own.threshold:
        return ranked[-1]
    dimmer = ranked[0] if ranked[0].threshold < level else ranked[(len(ranked) - 1) // 2]
    if dimmer.level + 3 * dimmer.spread >= level:
        return own.background
    # A small control has dim clusters by chance. The partner's cells must be dim more often.
    group, halfway = groups[fits.index(dimmer)], (dimmer.level + level) / 2
    chance = _count(column, -np.inf, halfway) / own.cells * _count(group, -np.inf, np.inf)
    return dimmer if _count(group, -np.inf, halfway) > chance + 2 * chance**0.5 else own.background


def _overlap(
    column: np.ndarray, cells: int, base: Background, valley: Valley | None, threshold: float
) -> dict[str, float]:
    """Without a deep valley, the signs that the threshold may lie among positive cells."""
    doubts = {}
    low, high = base.level - 3.5 * base.spread, base.level + 3 * base.spread
    if not valley and base.ambiguous:
        doubts[_NO_GAP] = max(base.level, base.spread)
    elif _count(column, high, threshold) > 0.1 * cells:
        doubts[_NO_GAP] = high
    if _count(column, 0, low) >= max(3, 0.01 * cells):
        dimmer = sort_finite(column[(column > 0) & (column <= np.float64(low))])
        as_background = base._replace(level=float(dimmer[len(dimmer) // 2])).least
        if as_background < threshold / 2:
            doubts["a few cells are far dimmer than the background"] = as_background
    return doubts


def _count(values: np.ndarray, low: float, high: float) -> int:
    return int(np.count_nonzero((values > np.float64(low)) & (values <= np.float64(high))))


def _choose(apart: list[Valley], column: np.ndarray, groups: list[np.ndarray]) -> Valley | None:
    """Between two valleys lie dim positive cells if a partner shuns them, else spill-over."""
    for lower, upper in pairwise(apart):
        in_all, *in_groups = [
            (_count(values, lower.high, upper.low), _count(values, -np.inf, lower.high))
            for values in [column, *groups]
        ]
        if any(shunned(counts, in_all) for counts in in_groups):
            return lower
    return apart[-1] if apart else None


def _below_positives(
    column: np.ndarray, groups: list[np.ndarray], least: float, threshold: float
) -> float:
    """Lower a threshold that cuts through the positive cells, as far as clean controls allow."""
    spare = int(_SPARE * len(column))
    top = least
    for group in groups:
        if top >= threshold or _count(group, threshold, np.inf) > 0.1 * len(group):
            return threshold
        values = sort_finite(group)
        middle, high, end = (float(values[int(p * len(values))]) for p in (0.5, 0.9, 0.99))
        top = max(top, min(middle + 3 * (high - middle), end))
    between = _count(column, top, threshold)
    if not groups or between <= spare + 1 or _count(column, threshold, np.inf) < between / 4:
        return threshold
    values = sort_finite(column[column > np.float64(top)])
    # Halfway to the next value, so that no cell lies on the threshold.
    after = values.searchsorted(values[spare], "right")
    return min(float(values[spare] + values[min(after, len(values) - 1)]) / 2, threshold)
