"""Thresholds for a cohort: slides are screened and go through RESTORE, then the user's gates."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.io.results.records import Screening
from gpu_restore.steps.gates import Gates
from gpu_restore.executor.progress import Advance
from gpu_restore.steps.choices import Choices
from gpu_restore.steps.screen import Screen
from gpu_restore.steps.slide_cells import Cohort, SlideCells
from gpu_restore.restore import (
    UNCERTAIN,
    Border,
    Estimates,
    Sample,
    cells_per_sample,
    conclude,
    estimate_samples,
)

COLUMNS = [
    *("sample", "marker", "compartment", "threshold", "status", "partners"),
    *("positive_fraction", "note", "lower", "upper", "uncertain", "background", "doubt"),
    *("automatic", "unit"),
]
_BATCH_VALUES = 5_000_000


class Tables(NamedTuple):
    thresholds: pd.DataFrame
    pair_scores: pd.DataFrame
    controls: pd.DataFrame


class Gated(NamedTuple):
    cohort: Cohort  # its slides now give their usable cells, levelled
    screenings: list[Screening]
    tables: Tables


def gate_cohort(cohort: Cohort, choices: Choices, gates: Gates, advance: Advance) -> Gated:
    """Screen the slides, and give every sample and marker a row, as yet without its share."""
    slides, markers, runner = cohort.slides, cohort.markers, cohort.runner
    limit = cells_per_sample(len(cohort.samples))
    look = partial(_look_at, choices, markers, limit, runner.map_backend)
    found = cohort.map(look, list(_batches(slides, runner.workers)), advance)
    screenings = [screening for own, _ in found for screening in own]
    slides = [replace(s, levellings=f.levellings) for s, f in zip(slides, screenings, strict=True)]
    if choices.scope == "local":
        subsamples = partial(_own_subsamples, slides, markers)
        tables = runner.call(_conclude, [e for _, own in found for e in own], subsamples, choices)
    else:
        tables = runner.call(_global_thresholds, slides, markers, choices, runner.backend)
    tables = _complete(_with_suspects(tables, screenings), slides, markers, gates)
    return Gated(replace(cohort, slides=slides), screenings, tables)


def _global_thresholds(
    slides: list[SlideCells], markers: list[str], choices: Choices, backend: Backend
) -> Tables:
    """One threshold per marker, from cells of all samples together, given to each sample."""
    subsamples = [values for slide in slides for values in slide.subsamples()]
    pooled = Sample("all", markers, np.concatenate([np.empty((0, len(markers))), *subsamples]))
    estimates = list(estimate_samples([pooled], choices.pairs, choices.settings, backend))
    tables = _conclude(estimates, lambda: [pooled.values], choices)
    rows = [(sample, m) for slide in slides for sample in slide.samples for m in slide.markers]
    wanted = pd.DataFrame(rows, columns=["sample", "marker"])
    return Tables(*(wanted.merge(t.drop(columns="sample"), on="marker") for t in tables))


def _with_suspects(tables: Tables, screenings: list[Screening]) -> Tables:
    """A threshold is uncertain if something suspect was kept among its cells."""
    notes: dict[tuple[str, str], list[str]] = {}
    for sample, suspects in (each for found in screenings for each in found.suspects.items()):
        for suspect in suspects:
            for marker in suspect.markers:
                notes.setdefault((sample, marker), []).append(suspect.note)
    table = tables.thresholds.copy()
    places = zip(table["sample"], table["marker"], strict=True)
    touched = pd.Series([notes.get(at) for at in places], table.index, object)
    touched = touched[touched.notna() & table["threshold"].notna()]
    for row, own in touched.items():
        table.loc[row, "note"] = "; ".join(filter(None, [*own, table.loc[row, "note"]]))
    table.loc[touched.index, "doubt"] = table["doubt"][touched.index].clip(UNCERTAIN)
    table.loc[touched.index, "uncertain"] = True
    return tables._replace(thresholds=table)


def _complete(tables: Tables, slides: list[SlideCells], markers: list[str], gates: Gates) -> Tables:
    """A row for every sample and marker of the cohort, with its compartment and any gate."""
    found = tables.thresholds.assign(automatic=tables.thresholds["threshold"])
    found = gates.applied(found) if gates.rows else found
    rows = {(row["sample"], row["marker"]): row for row in found.to_dict("records")}
    absent = {
        "status": "failed",
        "partners": "",
        "note": "not in this slide's panel",
        "uncertain": False,
    }
    completed = [
        {
            **rows.get((sample, marker), absent),
            "sample": sample,
            "marker": marker,
            "compartment": slide.compartments.get(marker, ""),
        }
        for slide in slides
        for sample in slide.samples
        for marker in markers
    ]
    uneven = {sample: found for slide in slides for sample, found in slide.levellings.items()}
    for row in completed:
        levelling = row["compartment"] and uneven.get(row["sample"])
        if levelling and (done := levelling.described(row["marker"])):
            row["note"] = "; ".join(filter(None, [row["note"], f"levelled for {done}"]))
    table = pd.DataFrame(completed, columns=COLUMNS).astype({"threshold": float})
    return tables._replace(thresholds=table)


def _batches(slides: list[SlideCells], workers: int) -> Iterator[list[SlideCells]]:
    """Small slides share a launch of the solver, as long as every worker gets a batch."""
    sizes = [slide.count * len(slide.markers) for slide in slides]
    limit = min(_BATCH_VALUES, sum(sizes) / workers)
    batch: list[SlideCells] = []
    total = 0
    for slide, size in zip(slides, sizes, strict=True):
        if batch and total + size > limit:
            yield batch
            batch, total = [], 0
        batch.append(slide)
        total += size
    if batch:
        yield batch


def _look_at(
    choices: Choices,
    markers: list[str],
    limit: int,
    backend: Backend,
    batch: list[SlideCells],
) -> tuple[list[Screening], list[Estimates]]:
    """From one read of each slide: its screening, its subsamples and its samples' estimates."""
    screenings = []

    def samples() -> Iterator[Sample]:
        for slide in batch:
            screen = Screen(slide, choices.cleaning)
            for place, sample in enumerate(screen.usable()):
                slide.pick_subsample(place, sample.values, markers, limit)
                if choices.scope == "local":
                    yield sample
            screenings.append(screen.finish())

    return screenings, list(estimate_samples(samples(), choices.pairs, choices.settings, backend))


def _own_subsamples(slides: list[SlideCells], markers: list[str]) -> Iterator[np.ndarray]:
    for slide in slides:
        columns = [markers.index(marker) for marker in slide.markers]
        yield from (values[:, columns] for values in slide.subsamples())


def _conclude(
    estimates: list[Estimates], subsamples: Callable[[], Iterable[np.ndarray]], choices: Choices
) -> Tables:
    borders = [[own.sample, *border] for own in estimates for border in own.borders]
    return Tables(
        *conclude(estimates, subsamples(), choices.settings),
        pd.DataFrame(borders, columns=["sample", "marker", "partner", *Border._fields]),
    )
