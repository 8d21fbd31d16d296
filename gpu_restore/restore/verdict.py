"""From a marker's negative controls to its threshold, interval, status and note."""

import math
from collections.abc import Callable, Mapping
from statistics import median
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import Background
from gpu_restore.restore.estimate import estimate
from gpu_restore.restore.grain import sort_finite
from gpu_restore.restore.profile import MIN_GROUP, Profile
from gpu_restore.restore.survey import Survey
from gpu_restore.restore.valleys import positive_valleys

_STRAYS = 0.1  # a control is mostly negative, so a smaller share of dim cells is not its background
_MOST_AUTOFLUORESCENCE = 4  # how much brighter one cell type's background can be than another's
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
    own, column = survey.markers[marker].own, survey.markers[marker].column
    fits = _usable(survey, marker, {j: _fit(values, own) for j, values in controls.items()})
    notes = [f"partner absent: {', '.join(absent)}"] if absent else []
    if refused := [survey.markers[j].name for j in controls if j not in fits]:
        notes.append(f"not exclusive here: {', '.join(refused)}")
    if not fits and not notes:
        notes.append("no exclusive partner")

    groups = [column[survey.markers[j].own.bright] for j in fits]
    threshold, others, doubts = estimate(column, own, list(fits.values()), groups)
    doubts |= survey.markers[marker].doubts
    share = np.count_nonzero(column > np.float64(threshold)) / own.cells
    if share < 0.01 and not own.present and fits:
        notes.append("hardly a cell is called" if doubts else "marker absent or rare")
    elif share < 0.01 and not own.present:
        doubts["marker absent, or else on nearly every cell"] = own.least
    elif share > 0.95 and fits:
        notes.append("nearly all cells are positive")
    elif share > 0.95:
        doubts["nearly all cells are positive, unless the dimmest are debris"] = float(
            sort_finite(column)[own.cells // 2]
        )

    if rule != "background":
        negatives = [controls[j] for j in fits] or [column[column <= np.float64(threshold)]]
        found = [float(_PUBLISHED_RULES[rule](sort_finite(values))) for values in negatives]
        if median(found) > 0:
            others += [threshold, *found]
            threshold = median(found)
        else:
            notes.append(f"the {rule} rule gives no value above zero, so the default was used")

    others = [max(value, min(own.least, threshold)) for value in [*others, *doubts.values()]]
    return Verdict(
        threshold,
        "paired" if fits else "unpaired",
        [survey.markers[j].name for j in fits],
        "; ".join([*notes, *doubts]),
        min(threshold, *others),
        max(threshold, *others),
    )


def _fit(values: np.ndarray, own: Profile) -> Background | None:
    smooth, on_floor = own.grain.smooth(sort_finite(values))
    if len(smooth) + on_floor < MIN_GROUP:
        return None
    if len(smooth) < MIN_GROUP / 4:
        return own.background
    fit = own.grain.fit(smooth, on_floor, _STRAYS)
    # Where most of a control is at zero, the rest may be stray positive cells.
    return own.background if on_floor > len(smooth) and fit.level > own.threshold else fit


def _usable(
    survey: Survey, marker: int, fits: Mapping[int, Background | None]
) -> dict[int, Background]:
    """Drop the controls that are too small, or that are themselves positive for the marker."""
    own = survey.markers[marker].own
    found = {j: fit for j, fit in fits.items() if fit}
    all_bright = all(fit.level > own.threshold for fit in found.values())
    dim = 1 - len(own.bright) / own.cells

    def usable(j: int, fit: Background) -> bool:
        if fit.level <= own.threshold:
            return True
        both, partners = survey.bright[marker, j], survey.bright[j, j]
        # The marker's own background lay among a few dim cells, as common here as anywhere.
        if all_bright and dim < 0.15 and 1 - both / partners > dim / 2:
            return True
        # The partner's cells are a population of their own: a little brighter than the dimmest,
        # or dimmer than the truly positive.
        apart = [valley.low < fit.level for valley in own.valleys if valley.deep]
        if not (any(apart) and both > 0.9 * partners and both > 0.3 * len(own.bright)):
            return False
        return fit.level < _MOST_AUTOFLUORESCENCE * own.background.level or any(
            valley.deep for valley in positive_valleys(own.valleys, fit.level)
        )

    return {j: fit for j, fit in found.items() if usable(j, fit)}
