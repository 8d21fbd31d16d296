"""From the samples' own estimates to the cohort's tables of thresholds and pair scores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.restore import cohort, notes
from gpu_restore.restore.cohort import MIN_CELLS
from gpu_restore.restore.estimate import Estimates, estimate_samples, no_estimates
from gpu_restore.restore.inputs import Pairs, Sample, Settings
from gpu_restore.restore.subsample import cells_per_sample

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = {
    **{"sample": object, "marker": object, "threshold": float, "status": object},
    **{"partners": object, "note": object, "lower": float, "upper": float, "uncertain": bool},
    **{"background": float, "doubt": float, "unit": float},
}


def find_thresholds(
    samples: Sequence[Sample], pairs: Pairs, settings: Settings, backend: Backend
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A threshold for each sample and marker of a cohort, and the scores of all pairs."""
    limit = cells_per_sample(len(samples))
    subsamples = (s.values[s.representative(limit)] for s in samples)
    return conclude(list(estimate_samples(samples, pairs, settings, backend)), subsamples, settings)


def conclude(
    estimates: list[Estimates], subsamples: Iterable[np.ndarray], settings: Settings
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The same, from each sample's estimates and `representative` cells by its own markers."""
    import pandas as pd

    markers = dict.fromkeys(marker for each in estimates for marker in each.markers)
    place = {marker: i for i, marker in enumerate(markers)}
    own, rows = no_estimates((len(estimates), len(place))), []
    for row, each in zip(own, estimates, strict=True):
        row[[place[marker] for marker in each.markers]] = each.numbers
    slides = np.unique([each.slide for each in estimates], return_inverse=True)[1]
    # One table may hold one slide's cores or many slides; both are treated alike.
    if len(set(slides[cohort.is_sound(own).any(axis=1)])) == 1:
        slides = np.arange(len(slides))
    decided = cohort.decide(own, slides, settings.rule != "background")
    for each, cells, found in zip(estimates, subsamples, decided, strict=True):
        columns, sound = [place[marker] for marker in each.markers], cohort.is_sound(each.numbers)
        impossible = notes.impossible(each.markers, found[columns], cells)
        for i, marker in enumerate(each.markers):
            one, partners = found[columns[i]], ";".join(each.partners[marker]) if sound[i] else ""
            doubt, note = notes.doubt_and_note(one, impossible.get(marker, []))
            if sound[i]:
                status = "paired" if partners else "unpaired"
                parts = note, notes.of_partners(partners, each.absent[marker])
                note = "; ".join(filter(None, parts))
            elif np.isfinite(one["threshold"]):
                status = "cohort"
                note = f"{_problem(each.numbers[i])}, so the threshold comes from the other samples"
            else:
                status, note, doubt = "failed", _problem(each.numbers[i]), np.nan
            said = status, partners, note, one["lower"], one["upper"], doubt >= notes.UNCERTAIN
            scale = one["background"]  # carried gates are multiples of it too
            rows.append(
                (each.sample, marker, one["threshold"], *said, scale, round(doubt, 3), scale)
            )
    stacked = np.array(rows, list(_COLUMNS.items()))
    table = pd.DataFrame({name: stacked[name] for name in _COLUMNS})
    return table, _scores(estimates, iter(table["status"] == "paired"))


def _problem(own: np.ndarray) -> str:
    """Why a sample has no threshold of its own."""
    if own["cells"] < MIN_CELLS:
        return f"too few cells: {own['cells']:.0f}, and {MIN_CELLS} are needed"
    return "constant marker" if own["highest"] >= 0 else "no value is above zero"


def _scores(estimates: list[Estimates], is_paired: Iterator[bool]) -> pd.DataFrame:
    import pandas as pd

    parts = [[np.empty(0, kind) for kind in (object, object, object, float, bool)]]
    for each in estimates:
        markers, used = np.array(each.markers, object), np.zeros(each.ratios.shape, bool)
        for row, marker in zip(used, each.markers, strict=True):
            row[[each.markers.index(n) for n in each.partners.get(marker, ())]] = next(is_paired)
        i, j = np.nonzero(np.isfinite(each.ratios) & ~np.eye(len(markers), dtype=bool))
        sample = np.full(len(i), each.sample, object)
        parts.append([sample, markers[i], markers[j], each.ratios[i, j], used[i, j]])
    names, columns = ("sample", "marker", "partner", "svd_ratio", "used"), zip(*parts, strict=True)
    return pd.DataFrame(dict(zip(names, map(np.concatenate, columns), strict=True)))
