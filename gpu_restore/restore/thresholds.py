"""From the samples' own estimates to the cohort's tables of thresholds and pair scores."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.restore import cohort
from gpu_restore.restore.cohort import MIN_CELLS, Shared
from gpu_restore.restore.doubt import UNCERTAIN, find_doubts, note
from gpu_restore.restore.estimate import Estimates, estimate_samples, no_estimates
from gpu_restore.restore.inputs import Sample, Settings
from gpu_restore.restore.subsample import cells_per_sample, representative

if TYPE_CHECKING:
    import pandas as pd

_THRESHOLDS = {
    **{"sample": object, "marker": object, "threshold": float, "status": object},
    **{"partners": object, "note": object, "lower": float, "upper": float, "uncertain": bool},
    **{"background": float, "doubt": float, "unit": float},
}
Pairs = Mapping[
    str, Sequence[str]
]  # the partners of some markers; the others get theirs automatically


def find_thresholds(
    samples: Sequence[Sample], pairs: Pairs, settings: Settings, backend: Backend
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A threshold for each sample and marker of a cohort, and the scores of all pairs."""
    limit = cells_per_sample(len(samples))
    subsamples = (
        Sample(s.name, s.markers, s.values[representative(s.values, limit)]) for s in samples
    )
    estimates = list(estimate_samples(samples, pairs, settings, backend))
    return conclude(estimates, subsamples, pairs, settings, backend)


def conclude(
    estimates: list[Estimates],
    subsamples: Iterable[Sample],
    pairs: Pairs,
    settings: Settings,
    backend: Backend,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The same, from each sample's estimates and `representative` cells."""
    markers = list(dict.fromkeys(marker for each in estimates for marker in each.markers))
    place = {marker: i for i, marker in enumerate(markers)}
    own = no_estimates((len(estimates), len(markers)))
    for row, each in zip(own, estimates, strict=True):
        row[[place[marker] for marker in each.markers]] = each.numbers
    gains, pooled = cohort.find_gains(own), no_estimates(len(markers))
    if len(estimates) > 1 and markers:
        factors = np.where(cohort.is_sound(own), np.exp(-gains.marker), np.nan)
        together = Sample("", markers, _pool(subsamples, place, factors))
        pooled = next(estimate_samples([together], pairs, settings, backend)).numbers
    found = cohort.share(own, gains, pooled, nudge=settings.rule == "background")
    table = _thresholds(estimates, place, own, found, pooled)
    return table, _scores(estimates, table)


def _pool(
    subsamples: Iterable[Sample], place: Mapping[str, int], factors: np.ndarray
) -> np.ndarray:
    parts = []
    for sample, own in zip(subsamples, factors, strict=True):
        known = [i for i, marker in enumerate(sample.markers) if marker in place]
        columns = [place[sample.markers[i]] for i in known]
        parts.append(np.full((len(sample.values), len(place)), np.nan))
        parts[-1][:, columns] = sample.values[:, known] * own[columns]
    return np.concatenate(parts)


def _thresholds(
    estimates: list[Estimates],
    place: Mapping[str, int],
    own: np.ndarray,
    found: Shared,
    pooled: np.ndarray,
) -> pd.DataFrame:
    import pandas as pd

    doubts, sound, rows = find_doubts(own, found, pooled), cohort.is_sound(own), []
    for i, each in enumerate(estimates):
        for marker, names in zip(each.markers, each.names, strict=True):
            at = i, place[marker]
            reasons = {name: float(doubt[at]) for name, doubt in doubts.reasons.items()}
            doubt, partners = max(reasons.values()), ""
            if sound[at]:
                status, partners = (
                    "paired" if names.partners else "unpaired",
                    ";".join(names.partners),
                )
                text = note(reasons, doubts.share[at], names)
            elif np.isfinite(found.threshold[at]):
                status, text = (
                    "cohort",
                    f"{_problem(own[at])}, so the threshold comes from the other samples",
                )
            else:
                status, text, doubt = "failed", _problem(own[at]), np.nan
            interval = doubts.lower[at], doubts.upper[at], doubt >= UNCERTAIN
            row = found.threshold[at], status, partners, text, *interval, found.background[at]
            rows.append((each.sample, marker, *row, round(doubt, 3), found.unit[at]))
    table = np.array(rows, list(_THRESHOLDS.items()))
    return pd.DataFrame({name: table[name] for name in _THRESHOLDS})


def _problem(own: np.ndarray) -> str:
    """Why a sample has no threshold of its own."""
    if own["cells"] < MIN_CELLS:
        return f"too few cells: {own['cells']:.0f}, and {MIN_CELLS} are needed"
    return "constant marker" if own["dim"] >= 0 else "no value is above zero"


def _scores(estimates: list[Estimates], table: pd.DataFrame) -> pd.DataFrame:
    import pandas as pd

    paired = iter(table["status"] == "paired")
    parts = [[np.empty(0, kind) for kind in (object, object, object, float, bool)]]
    for each in estimates:
        markers, used = np.array(each.markers, object), np.zeros(each.ratios.shape, bool)
        for row, names in zip(used, each.names, strict=True):
            row[[each.markers.index(name) for name in names.partners]] = next(paired)
        i, j = np.nonzero(np.isfinite(each.ratios) & ~np.eye(len(markers), dtype=bool))
        parts.append(
            [
                np.full(len(i), each.sample, object),
                markers[i],
                markers[j],
                each.ratios[i, j],
                used[i, j],
            ]
        )
    columns = "sample", "marker", "partner", "svd_ratio", "used"
    return pd.DataFrame(
        dict(zip(columns, map(np.concatenate, zip(*parts, strict=True)), strict=True))
    )
