"""Thresholds for a cohort: slides are screened and go through RESTORE, then the user's gates."""

from collections.abc import Iterable, Iterator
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
    representative,
)
from gpu_restore.steps.choices import Gating, markers_of
from gpu_restore.steps.gates import Gates
from gpu_restore.steps.screen import Screen
from gpu_restore.steps.slide_cells import SlideCells, each_slide_table
from gpu_restore.window import batched_by

COLUMNS = [
    *("sample", "marker", "compartment", "threshold", "status", "partners"),
    *("positive_fraction", "note", "lower", "upper", "uncertain", "background", "doubt"),
    *("automatic", "unit"),
]
_BATCH_VALUES = 5_000_000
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
        found = executor.call(_look_at, how, markers, limit, executor, [slide])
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
    # Small slides share a launch of the solver, as long as every worker gets a batch.
    sizes = [slide.record.cells * len(slide.markers) for slide in slides]
    most = min(_BATCH_VALUES, sum(sizes) / executor.workers)
    batches = [[slide] for slide in slides] if early else list(batched_by(slides, sizes, most))
    ready = [early and early.get((own[0].record.name, limit, *markers)) for own in batches]
    waiting = [own for own, done in zip(batches, ready, strict=True) if not done]
    rest = iter(each_slide_table(look, waiting, slides, executor, advance))
    found = [done or next(rest) for done in ready]
    slides, screenings, subsamples, estimates = (
        [x for own in found for x in own[i]] for i in range(4)
    )
    if how.scope == "local":
        columns = ([markers.index(marker) for marker in each.markers] for each in estimates)
        own = (values[:, picked] for values, picked in zip(subsamples, columns, strict=True))
        thresholds, *others = _conclude(estimates, own, how)
    else:  # one threshold for each marker, from cells of all samples together
        pooled = Sample("all", markers, np.concatenate([np.empty((0, len(markers))), *subsamples]))
        tables = _conclude(executor.call(_estimate, [pooled], how, executor), [pooled.values], how)
        rows = [(sample, m) for slide in slides for sample in slide.samples for m in slide.markers]
        wanted = pd.DataFrame(rows, columns=["sample", "marker"])
        thresholds, *others = (wanted.merge(t.drop(columns="sample"), on="marker") for t in tables)
    thresholds = _complete(_with_suspects(thresholds, screenings), slides, markers, how.gates)
    return Gated(slides, screenings, subsamples, thresholds, *others)


def _look_at(
    how: Gating, markers: list[str], limit: int, executor: Executor, batch: list[SlideCells]
) -> tuple[list, ...]:
    """From one read of each slide: itself screened, its screening, subsamples and estimates."""
    screens = [Screen(s, how.cleaning, executor.map_for(s.record.cells)) for s in batch]
    across = executor.map_across(
        sum(s.record.cells for s in batch), sum(len(s.samples) for s in batch)
    )
    subsamples = []

    def samples() -> Iterator[Sample]:
        for screen in screens:
            for sample in screen.usable(across):
                values = screen.slide.in_columns(markers, sample.values)
                subsamples.append(values[representative(values, limit)])
                if how.scope == "local":
                    yield sample

    groups = [samples()] if across is map else ([sample] for sample in samples())
    estimates = [*chain(*across(lambda own: _estimate(own, how, executor), groups))]
    return [s.slide for s in screens], [s.found for s in screens], subsamples, estimates


def _estimate(samples: Iterable[Sample], how: Gating, executor: Executor) -> list[Estimates]:
    return list(estimate_samples(samples, how.pairs, how.settings, executor.backend))


def _conclude(
    estimates: list[Estimates], subsamples: Iterable[np.ndarray], how: Gating
) -> list[pd.DataFrame]:
    borders = [[own.sample, *border] for own in estimates for border in own.borders]
    controls = pd.DataFrame(borders, columns=["sample", "marker", "partner", *Border._fields])
    return [*conclude(estimates, subsamples, how.settings), controls]


def _with_suspects(table: pd.DataFrame, screenings: list[Screening]) -> pd.DataFrame:
    """A threshold is uncertain if something suspect was kept among its cells."""
    notes: dict[tuple[str, str], list[str]] = {}
    for sample, suspects in (each for found in screenings for each in found.suspects.items()):
        for suspect in suspects:
            for marker in suspect.markers:
                notes.setdefault((sample, marker), []).append(suspect.note)
    places = zip(table["sample"], table["marker"], strict=True)
    touched = pd.Series([notes.get(at) for at in places], table.index, object)
    touched = touched[touched.notna() & table["threshold"].notna()]
    for row, own in touched.items():
        table.loc[row, "note"] = "; ".join(filter(None, [*own, table.loc[row, "note"]]))
    table.loc[touched.index, "doubt"] = table["doubt"][touched.index].clip(UNCERTAIN)
    table.loc[touched.index, "uncertain"] = True
    return table


def _complete(
    found: pd.DataFrame, slides: list[SlideCells], markers: list[str], gates: Gates
) -> pd.DataFrame:
    """A row for every sample and marker of the cohort, with its compartment and any gate."""
    found = found.assign(automatic=found["threshold"])
    found = gates.applied(found) if gates.rows else found
    rows = {(row["sample"], row["marker"]): row for row in found.to_dict("records")}
    absent = {
        "status": "failed",
        "partners": "",
        "note": "not in this slide's panel",
        "uncertain": False,
    }
    completed = []
    for slide in slides:
        for sample, marker in product(slide.samples, markers):
            row = {**rows.get((sample, marker), absent), "sample": sample, "marker": marker}
            row["compartment"] = slide.compartments.get(marker, "")
            levelling = row["compartment"] and slide.levellings.get(sample)
            if levelling and (done := levelling.described(marker)):
                row["note"] = "; ".join(filter(None, [row["note"], f"levelled for {done}"]))
            completed.append(row)
    return pd.DataFrame(completed, columns=COLUMNS).astype({"threshold": float})
