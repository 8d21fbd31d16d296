"""From a marker's negative controls to its threshold, interval, status and note."""

import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import FOLD, Background
from gpu_restore.restore.grain import sort_finite
from gpu_restore.restore.profile import MIN_GROUP, Profile
from gpu_restore.restore.survey import Survey, shunned
from gpu_restore.restore.valleys import find_valleys, positive_valleys, settle

_STRAYS = 0.1  # a control is mostly negative, so a smaller share of dim cells is not its background
_FEW = 100  # a control of this many cells counts as much as the marker's own background
_PUBLISHED_RULES: dict[str, Callable[[np.ndarray], float]] = {
    "max": lambda ordered: ordered[-1],
    "mean3sd": lambda ordered: ordered.mean() + 3 * ordered.std(),
    "p99": lambda ordered: np.quantile(ordered, 0.99),
}


class Verdict(NamedTuple):
    threshold: float
    status: str
    partners: list[str]
    note: str
    lower: float
    upper: float

    @property
    def uncertain(self) -> bool:
        return self.lower <= self.threshold / 2 or self.upper >= self.threshold * 2


def failure(reason: str) -> Verdict:
    return Verdict(math.nan, "failed", [], reason, math.nan, math.nan)


def judge(
    survey: Survey, marker: int, controls: Mapping[int, np.ndarray], absent: list[str], rule: str
) -> Verdict:
    """`controls` holds, for each partner, the marker's values in that partner's control."""
    own, column = survey.profiles[marker], survey.columns[marker]
    fits, refused = {}, []
    for partner, values in controls.items():
        fit = _fit_control(values, own)
        if fit is None or (fit.level > own.threshold and _together(survey, marker, partner)):
            refused.append(survey.markers[partner])
        else:
            fits[partner] = fit
    notes = [f"partner absent: {', '.join(absent)}"] if absent else []
    if refused:
        notes.append(f"not exclusive here: {', '.join(refused)}")
    if not fits:
        notes.append("no usable partner" if notes else "no exclusive partner")

    groups = [column[survey.profiles[partner].bright] for partner in fits]
    threshold, others = _estimate(column, own, list(fits.values()), groups)
    if rule != "background":
        groups = [controls[partner] for partner in fits] or [column[column <= own.threshold]]
        found = [float(_PUBLISHED_RULES[rule](sort_finite(group))) for group in groups]
        if median(found) > 0:
            others += [threshold, *(value for value in found if value > 0)]
            threshold = median(found)
        else:
            notes.append(f"the {rule} rule gives no value above zero, so the default was used")

    doubts = dict(survey.doubts[marker])
    share = np.count_nonzero(column > np.float64(threshold)) / own.cells
    if not own.present and share < 0.01:
        if fits:
            notes.append("marker absent or rare: no population stands above the background")
        else:
            doubts["no population stands apart: marker absent, or on nearly every cell"] = own.least
    elif not fits and share > 0.9:
        doubts["nearly all cells are positive, unless the dimmest are debris"] = float(
            np.nanmedian(column)
        )
    others += doubts.values()
    return Verdict(
        threshold,
        "paired" if fits else "unpaired",
        [survey.markers[partner] for partner in fits],
        "; ".join([*notes, *doubts]),
        min(threshold, *others),
        max(threshold, *others),
    )


def _fit_control(values: np.ndarray, own: Profile) -> Background | None:
    ordered, on_floor = own.grain.smooth(sort_finite(values))
    if len(ordered) + on_floor < MIN_GROUP:
        return None
    if len(ordered) < MIN_GROUP / 4:
        return own.background
    fit = own.grain.fit(ordered, on_floor, _STRAYS)
    # Where most of a control is at zero, the rest may be stray positive cells.
    return own.background if on_floor > len(ordered) and fit.level > own.threshold else fit


def _together(survey: Survey, marker: int, partner: int) -> bool:
    """Given a control that is bright in the marker: is it so because its cells are positive?

    Otherwise the marker's own background was found among a few dim cells, which are then as
    common in the control as anywhere.
    """
    own = survey.profiles[marker]
    dim = 1 - len(own.bright) / own.cells
    dim_in_partner = 1 - survey.bright[marker, partner] / survey.bright[partner, partner]
    return bool(dim > 0.15 or dim_in_partner < dim / 2)


def _estimate(
    column: np.ndarray, own: Profile, fits: list[Background], groups: list[np.ndarray]
) -> tuple[float, list[float]]:
    """The threshold, and the other values that the data would bear.

    `groups` holds the marker's values in all cells that are bright in each partner.
    """
    if own.floor_is_background:
        return own.threshold, [own.threshold / 1.5, own.threshold * 1.5]
    base, valleys, others = own.background, own.valleys, []
    if fits:
        middle = sorted(fits, key=lambda fit: fit.level)[(len(fits) - 1) // 2]
        if middle.level > own.threshold:
            others.append(own.threshold)
        if middle.level > own.threshold or middle.level + 3 * middle.spread < base.level:
            # The controls show that the marker's lowest clear mode is not its background.
            base = middle
            valleys = find_valleys(own.grain.smooth(sort_finite(column))[0], base)
    # Cell types differ in autofluorescence, so each control adjusts the estimate from all cells:
    # a small control by less, and none by more than such differences explain.
    shifts = [math.log(fit.threshold / base.threshold) for fit in fits]
    weights = [fit.cells / (fit.cells + _FEW) for fit in fits]
    shift = sum(w * min(max(s, LO), HI) for w, s in zip(weights, shifts, strict=True))
    unsettled = base.threshold * math.exp(shift / max(sum(weights), 1))
    estimates = [base.threshold * math.exp(w * s) for w, s in zip(weights, shifts, strict=True)]
    negative = [fit.level for fit in fits if fit.level < unsettled]
    apart = positive_valleys(valleys, max([base.level, *negative]))
    # Between two valleys lie dim positive cells if the partners shun them, else spill-over.
    valley = next(
        (
            lower
            for lower, upper in pairwise(apart)
            if any(_shunned(column, group, lower.high, upper.low) for group in groups)
        ),
        apart[-1] if apart else None,
    )
    threshold = settle(unsettled, valley)
    if groups and not (valley and valley.deep):
        threshold = _below_positives(column, groups, FOLD * base.level, threshold)
    if apart and not groups:
        others.append(settle(unsettled, apart[0]))
    margin = math.exp(2 * base.error)
    others += [settle(estimate, valley) for estimate in [base.threshold, *estimates]]
    return threshold, [*others, min(unsettled, threshold) / margin, threshold * margin]


def _shunned(column: np.ndarray, group: np.ndarray, low: float, high: float) -> bool:
    def counts(values: np.ndarray) -> tuple[int, int]:
        below = np.count_nonzero(values <= np.float64(low))
        return np.count_nonzero(values <= np.float64(high)) - below, below

    return shunned(counts(group), counts(column))


def _below_positives(
    column: np.ndarray, groups: list[np.ndarray], least: float, threshold: float
) -> float:
    """Lower a threshold that cuts through the positive cells, where clean controls allow it."""
    limit = np.float64(threshold)
    top = np.float64(least)
    for group in groups:
        values = sort_finite(group)
        middle, high = values[len(values) // 2], values[int(0.9 * len(values))]
        top = max(top, min(middle + 3 * (high - middle), values[int(0.99 * len(values))]))
    between = sort_finite(column[(column > top) & (column <= limit)])
    spare = int(0.02 * len(column))
    if len(between) <= spare + 1 or np.count_nonzero(column > limit) < len(between) / 4 or top <= 0:
        return threshold
    return float(between[spare] + between[spare + 1]) / 2


LO, HI = -0.2, 0.4
