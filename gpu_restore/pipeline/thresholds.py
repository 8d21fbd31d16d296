"""Thresholds for a cohort: batches of slides through RESTORE, then the user's gates."""

from collections.abc import Iterator
from dataclasses import asdict
from functools import partial

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.io.folder import write_json
from gpu_restore.pipeline.choices import Choices, Gates
from gpu_restore.pipeline.progress import Advance
from gpu_restore.pipeline.store import Record, Store, make_key
from gpu_restore.pipeline.stored_cells import StoredCells
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.restore import Sample, find_thresholds

COLUMNS = [
    *("sample", "marker", "compartment", "threshold", "status", "partners"),
    *("positive_fraction", "note", "lower", "upper", "uncertain"),
]
Tables = tuple[pd.DataFrame, pd.DataFrame]  # thresholds and pair scores
_BATCH_VALUES = 5_000_000


def local_thresholds(
    slides: list[StoredCells],
    choices: Choices,
    store: Store,
    runner: Runner,
    advance: Advance,
    at_once: int,
) -> Tables:
    """Each sample's own. A slide's are kept, so adding a slide or a gate finds none again."""

    def key(slide: StoredCells) -> str:
        pairs = {marker: choices.pairs.get(marker) for marker in slide.markers}
        settings = asdict(choices.settings), runner.backend.name
        return make_key(slide.key, slide.channels, slide.samples, pairs, settings)

    due = [s for s in slides if store.read_note("thresholds", s.slide).get("key") != key(s)]
    batches = list(_batches(due, runner.workers))
    found = runner.map(partial(_find, choices, runner.backend), batches, advance, at_once)
    for batch, tables in zip(batches, found, strict=True):
        for slide in batch:
            own = [table[table["sample"].isin(slide.samples)].to_dict("list") for table in tables]
            note = {"key": key(slide), "tables": own}
            write_json(note, store.note_path("thresholds", slide.slide))
    notes = (store.read_note("thresholds", slide.slide) for slide in slides)
    thresholds, scores = zip(*map(_tables, notes), strict=True)
    return _joined(thresholds), _joined(scores)


def global_thresholds(
    slides: list[StoredCells], markers: list[str], choices: Choices, backend: Backend
) -> Tables:
    """One threshold per marker, from cells of all samples together, given to each sample."""
    subsamples = [values for slide in slides for values in slide.subsamples()]
    pooled = Sample("all", markers, np.concatenate([np.empty((0, len(markers))), *subsamples]))
    tables = find_thresholds([pooled], choices.pairs, choices.settings, backend)
    rows = [(sample, m) for slide in slides for sample in slide.samples for m in slide.markers]
    wanted = pd.DataFrame(rows, columns=["sample", "marker"])
    thresholds, scores = (wanted.merge(t.drop(columns="sample"), on="marker") for t in tables)
    return thresholds, scores


def complete(tables: Tables, slides: list[StoredCells], markers: list[str], gates: Gates) -> Tables:
    """A row for every sample and marker of the cohort, with its compartment and any gate."""
    found, scores = tables
    rows = {(row["sample"], row["marker"]): row for row in found.to_dict("records")}
    absent = {"status": "failed", "note": "not in this slide's panel", "uncertain": False}
    completed = []
    for slide in slides:
        for sample in slide.samples:
            for marker in markers:
                row = rows.get((sample, marker), absent)
                if (sample, marker) in gates:
                    row = _manual(gates[sample, marker], row["threshold"])
                compartment = slide.compartments.get(marker, "")
                place = {"sample": sample, "marker": marker, "compartment": compartment}
                completed.append({"partners": "", **row, **place})
    if gates:
        overridden = pd.MultiIndex.from_frame(scores[["sample", "marker"]]).isin(list(gates))
        scores = scores.assign(used=scores["used"] & ~overridden)
    return pd.DataFrame(completed, columns=COLUMNS).astype({"threshold": float}), scores


def _manual(threshold: float, ours: float) -> Record:
    note = f"the automatic threshold was {ours:.4g}" if np.isfinite(ours) else ""
    return {"threshold": threshold, "status": "manual", "note": note, "uncertain": False}


def _batches(slides: list[StoredCells], workers: int) -> Iterator[list[StoredCells]]:
    """Small slides share a launch of the solver, as long as every worker gets a batch."""
    sizes = [slide.count * len(slide.markers) for slide in slides]
    limit = min(_BATCH_VALUES, sum(sizes) / workers)
    batch: list[StoredCells] = []
    total = 0
    for slide, size in zip(slides, sizes, strict=True):
        if batch and total + size > limit:
            yield batch
            batch, total = [], 0
        batch.append(slide)
        total += size
    if batch:
        yield batch


def _find(choices: Choices, backend: Backend, batch: list[StoredCells]) -> Tables:
    samples = (
        Sample(name, slide.markers, values) for slide in batch for name, _, values in slide.usable()
    )
    return find_thresholds(samples, choices.pairs, choices.settings, backend)


def _tables(note: Record) -> list[pd.DataFrame]:
    return [pd.DataFrame(columns) for columns in note["tables"]]


def _joined(tables: tuple[pd.DataFrame, ...]) -> pd.DataFrame:
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)
