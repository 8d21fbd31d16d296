"""Thresholds for a cohort: batches of slides through RESTORE, then the user's gates."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.io.folder import write_json
from gpu_restore.pipeline.execution.progress import Advance
from gpu_restore.pipeline.folder.store import Store, make_key
from gpu_restore.pipeline.normalize.choices import Choices
from gpu_restore.pipeline.normalize.gates import Gates
from gpu_restore.pipeline.normalize.slide_cells import Cohort, SlideCells
from gpu_restore.restore import (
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


def cohort_thresholds(
    cohort: Cohort, choices: Choices, gates: Gates, store: Store | None, advance: Advance
) -> Tables:
    """For screened slides: a row for every sample and marker, as yet without `positive_fraction`.

    Estimates are kept in the `store`, if there is one. `advance` hears of two steps.
    """
    slides, markers, runner = cohort.slides, cohort.markers, cohort.runner
    limit = cells_per_sample(len(cohort.samples))
    cohort.map(partial(SlideCells.pick_subsamples, markers=markers, limit=limit), slides, advance)
    if choices.scope == "local":
        tables = _local_thresholds(cohort, choices, store, advance)
    else:
        tables = runner.call(_global_thresholds, slides, markers, choices, runner.backend)
        advance(1)
    return _complete(tables, slides, markers, gates)


def _local_thresholds(
    cohort: Cohort, choices: Choices, store: Store | None, advance: Advance
) -> Tables:
    """Each sample's own, as the cohort informs it.

    A slide's estimates are kept, so adding a slide or a gate makes none of them again.
    """

    slides, markers, runner = cohort.slides, cohort.markers, cohort.runner

    def key(slide: SlideCells) -> str:
        pairs = {marker: choices.pairs.get(marker) for marker in slide.markers}
        settings = asdict(choices.settings), choices.cleaning, runner.backend.name
        return make_key(slide.key, slide.channels, slide.samples, pairs, settings)

    kept: dict[str, list[Estimates]] = {}
    for slide in slides:
        if store and (note := store.read_note("thresholds", slide.slide)).get("key") == key(slide):
            kept[slide.slide] = [Estimates.from_plain(each) for each in note["samples"]]
    batches = list(_batches([slide for slide in slides if slide.slide not in kept], runner.workers))
    found = cohort.map(partial(_estimate, choices, runner.map_backend), batches, advance)
    for batch, estimates in zip(batches, map(iter, found), strict=True):
        for slide in batch:
            kept[slide.slide] = [next(estimates) for _ in slide.samples]
            if store:
                note = {
                    "key": key(slide),
                    "samples": [each.to_plain() for each in kept[slide.slide]],
                }
                write_json(note, store.note_path("thresholds", slide.slide), indent=None)
    every = [each for slide in slides for each in kept[slide.slide]]
    return runner.call(_conclude, every, slides, markers, choices, runner.backend)


def _global_thresholds(
    slides: list[SlideCells], markers: list[str], choices: Choices, backend: Backend
) -> Tables:
    """One threshold per marker, from cells of all samples together, given to each sample."""
    subsamples = [values for slide in slides for values in slide.subsamples()]
    pooled = Sample("all", markers, np.concatenate([np.empty((0, len(markers))), *subsamples]))
    estimates = list(estimate_samples([pooled], choices.pairs, choices.settings, backend))
    tables = _conclude(estimates, [], markers, choices, backend)
    rows = [(sample, m) for slide in slides for sample in slide.samples for m in slide.markers]
    wanted = pd.DataFrame(rows, columns=["sample", "marker"])
    return Tables(*(wanted.merge(t.drop(columns="sample"), on="marker") for t in tables))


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
        if row["sample"] in uneven and row["compartment"]:
            row["note"] = "; ".join(
                filter(None, [row["note"], uneven[row["sample"]].note(row["marker"])])
            )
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


def _estimate(choices: Choices, backend: Backend, batch: list[SlideCells]) -> list[Estimates]:
    samples = (
        Sample(name, slide.markers, values) for slide in batch for name, _, values in slide.usable()
    )
    return list(estimate_samples(samples, choices.pairs, choices.settings, backend))


def _conclude(
    estimates: list[Estimates],
    slides: list[SlideCells],
    markers: list[str],
    choices: Choices,
    backend: Backend,
) -> Tables:
    subsamples = (Sample("", markers, values) for slide in slides for values in slide.subsamples())
    borders = [[own.sample, *border] for own in estimates for border in own.borders]
    return Tables(
        *conclude(estimates, subsamples, choices.pairs, choices.settings, backend),
        pd.DataFrame(borders, columns=["sample", "marker", "partner", *Border._fields]),
    )
