"""Thresholds for a cohort: slides are screened and go through RESTORE, then the user's gates."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance, ignore
from gpu_restore.io.results.records import Screening
from gpu_restore.restore import (
    UNCERTAIN,
    Border,
    Estimates,
    Sample,
    cells_per_sample,
    conclude,
    estimate_samples,
)
from gpu_restore.steps.choices import Gating, markers_of
from gpu_restore.steps.gates import Gates, Place
from gpu_restore.steps.screen import Screen
from gpu_restore.steps.slide_cells import SlideCells, each_slide_table

COLUMNS = [
    *("sample", "marker", "compartment", "threshold", "status", "partners"),
    *("positive_fraction", "note", "lower", "upper", "uncertain", "background", "doubt"),
    *("automatic", "unit"),
]
_ABSENT = {
    "status": "failed",
    "partners": "",
    "note": "not in this slide's panel",
    "uncertain": False,
}
_MOST_EARLY = 500e6  # bytes; a larger slide waits, since others' pixels take memory too


class Gated(NamedTuple):
    slides: list[SlideCells]  # screened
    screenings: list[Screening]
    subsamples: list[np.ndarray]  # for each sample: some usable cells, by the cohort's markers
    thresholds: pd.DataFrame  # a row for every sample and marker, as yet without its share
    pair_scores: pd.DataFrame
    controls: pd.DataFrame


class Looks(dict[tuple, tuple]):
    """Slides that were screened and estimated early, while later ones were still being measured.

    Each is of use only if the cohort turns out to have the markers and samples that were expected.
    """

    def add(
        self, slide: SlideCells, how: Gating, markers: list[str], samples: int, executor: Executor
    ) -> None:
        if slide.record.task_bytes > _MOST_EARLY:
            return
        limit = cells_per_sample(samples)
        found = executor.call(_look_at, how, markers, limit, executor, slide)
        self[slide.record.name, limit, *markers] = found


def gate_cohort(
    slides: list[SlideCells],
    how: Gating,
    executor: Executor,
    advance: Advance = ignore,
    early: Looks | None = None,
) -> Gated:
    """The gates must be under the samples' own names."""
    markers = markers_of(slide.record.channels for slide in slides)
    limit = cells_per_sample(sum(len(slide.samples) for slide in slides))
    look = partial(_look_at, how, markers, limit, executor)
    ready = [early and early.get((slide.record.name, limit, *markers)) for slide in slides]
    waiting = [slide for slide, done in zip(slides, ready, strict=True) if not done]
    rest = iter(each_slide_table(look, waiting, slides, executor, advance))
    screens, picked, estimated = zip(*(done or next(rest) for done in ready), strict=True)
    slides, screenings = [s.slide for s in screens], [s.found for s in screens]
    subsamples, estimates = list(chain(*picked)), list(chain(*estimated))
    if how.scope == "local":
        columns = ([markers.index(marker) for marker in each.markers] for each in estimates)
        own = (values[:, some] for values, some in zip(subsamples, columns, strict=True))
        thresholds, *others = _conclude(estimates, own, how)
    else:  # one threshold for each marker, from cells of all samples together
        # A channel that is constant in a sample was not stained or not imaged there.
        varied = (np.where((cells == cells[:1]).all(axis=0), np.nan, cells) for cells in subsamples)
        pooled = Sample("all", markers, np.concatenate([np.empty((0, len(markers))), *varied]))
        tables = _conclude(executor.call(_estimate, [pooled], how, executor), [pooled.values], how)
        rows = [(sample, m) for slide in slides for sample in slide.samples for m in slide.markers]
        wanted = pd.DataFrame(rows, columns=["sample", "marker"])
        thresholds, *others = (wanted.merge(t.drop(columns="sample"), on="marker") for t in tables)
    thresholds = _complete(thresholds, screens, markers, how.gates)
    return Gated(slides, screenings, subsamples, thresholds, *others)


def _look_at(
    how: Gating, markers: list[str], limit: int, executor: Executor, slide: SlideCells
) -> tuple[Screen, list[np.ndarray], list[Estimates]]:
    """Screen a slide, and take its samples' subsamples and estimates from the same read."""
    screen, each = Screen(slide, how.cleaning), executor.map_for(slide.record.cells)
    across = executor.map_across(slide.record.cells, len(slide.samples))
    subsamples = []

    def samples() -> Iterator[Sample]:
        for sample in screen.usable(each, across):
            picked = sample.values[sample.representative(limit)]
            subsamples.append(slide.in_columns(markers, picked))
            if how.scope == "local":
                yield sample

    # Samples that take turns share a launch of the solver; those side by side have one each.
    groups = [samples()] if across is map else ([sample] for sample in samples())
    estimates = [*chain(*across(lambda own: _estimate(own, how, executor), groups))]
    return screen, subsamples, estimates


def _estimate(samples: Iterable[Sample], how: Gating, executor: Executor) -> list[Estimates]:
    return list(estimate_samples(samples, how.pairs, how.settings, executor.backend))


def _conclude(
    estimates: list[Estimates], subsamples: Iterable[np.ndarray], how: Gating
) -> list[pd.DataFrame]:
    borders = [[own.sample, *border] for own in estimates for border in own.borders]
    controls = pd.DataFrame(borders, columns=["sample", "marker", "partner", *Border._fields])
    return [*conclude(estimates, subsamples, how.settings), controls]


def _complete(
    found: pd.DataFrame, screens: Sequence[Screen], markers: list[str], gates: Gates
) -> pd.DataFrame:
    """A row for every sample and marker of the cohort, with its compartment and any gate."""
    records = found.assign(automatic=found["threshold"]).to_dict("records")
    rows = {(row["sample"], row["marker"]): row for row in records}
    for screen in screens:
        _doubt_suspects(rows, screen.found)
    gates.apply(rows)
    completed = []
    for slide in (screen.slide for screen in screens):
        for sample, marker in product(slide.samples, markers):
            row = {**rows.get((sample, marker), _ABSENT), "sample": sample, "marker": marker}
            row["compartment"] = slide.compartments.get(marker, "")
            levelling = row["compartment"] and slide.levellings.get(sample)
            if levelling and (done := levelling.described(marker)):
                row["note"] = "; ".join(filter(None, [row["note"], f"levelled for {done}"]))
            completed.append(row)
    table = pd.DataFrame(completed, columns=COLUMNS).astype({"threshold": float})
    # A gate where nothing could be estimated has the marker's usual ratio to its background.
    backgrounds = table["background"].astype(float)
    usual = (backgrounds / table["threshold"]).groupby(table["marker"]).transform("median")
    return table.assign(background=backgrounds.fillna(table["threshold"] * usual.fillna(1)))


def _doubt_suspects(rows: dict[Place, dict], screening: Screening) -> None:
    """A threshold is uncertain if something suspect was kept among its cells."""
    for sample, suspects in screening.suspects.items():
        for suspect in reversed(suspects):  # each note goes before the others
            for marker in suspect.markers:
                row = rows.get((sample, marker))
                if row and not np.isnan(row["threshold"]):
                    note = "; ".join(filter(None, [suspect.note, row["note"]]))
                    row.update(note=note, doubt=max(row["doubt"], UNCERTAIN), uncertain=True)
