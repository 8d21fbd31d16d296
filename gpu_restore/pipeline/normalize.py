"""Stored cells to thresholds, normalized values and clusters, a few slides in memory at a time."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gpu_restore.backends import Backend
from gpu_restore.calls import calls
from gpu_restore.io.cell_files import GROUP_ROWS, is_whole, numbers, read_column, text, write_table
from gpu_restore.io.layout import COHORT_SHEETS, slide_path
from gpu_restore.io.paths import checksum
from gpu_restore.io.sheets import write_sheet
from gpu_restore.phenotype.clusters import Model, assign_clusters, fit_clusters
from gpu_restore.pipeline.choices import Choices
from gpu_restore.pipeline.gates import Gates
from gpu_restore.pipeline.progress import bar
from gpu_restore.pipeline.sampling import require_distinct
from gpu_restore.pipeline.store import Record, Store, make_key
from gpu_restore.pipeline.stored_cells import REASONS, StoredCells
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.pipeline.thresholds import complete, global_thresholds, local_thresholds
from gpu_restore.restore import cells_per_sample, representative

_MEMORY, _BYTES_PER_VALUE = 2 << 30, 32  # a task holds about four copies of a slide's values


@dataclass(frozen=True)
class _Job:
    cells: StoredCells
    markers: list[str]  # the cohort's
    thresholds: np.ndarray  # the slide's samples by those markers


def check_samples(records: dict[str, Record], choices: Choices) -> Gates:
    """Refuse samples that share a name and gates that fit none; return the gates."""
    done = [record for record in records.values() if "error" not in record]
    require_distinct(sample for record in done for sample in record["samples"])
    panels = {
        sample: {channel["name"] for channel in record["channels"] if channel["marker"]}
        for record in done
        for sample in record["samples"]
    }
    return choices.gates.named(panels, [name for name in records if "error" in records[name]])


def normalize_cohort(
    records: dict[str, Record],
    choices: Choices,
    store: Store,
    work: Path,
    runner: Runner,
    progress: bool,
) -> Record:
    """Bring the cohort's outputs up to date, and describe them."""
    gates = check_samples(records, choices)
    slides = [
        StoredCells.open(record, slide_path(store.out, "cells", name), work)
        for name, record in records.items()
        if "error" not in record
    ]
    samples = [sample for slide in slides for sample in slide.samples]
    how = {**asdict(choices.settings), "scope": choices.scope, "clusters": choices.clusters}
    how["gates"] = [list(gate) for gate in gates.rows]
    rules = None if choices.cell_types is None else choices.cell_types.to_dict("list")
    inputs = [(slide.slide, slide.key, slide.channels) for slide in slides]
    key = make_key(inputs, list(records), how, choices.pairs, rules, runner.backend.name)
    before = store.previous.get("normalization", {})
    intact = [is_whole(slide_path(store.out, "normalized", slide.slide)) for slide in slides]
    intact += [(store.out / name).exists() and name not in store.edited for name in COHORT_SHEETS]
    if before.get("key") == key and all(intact):
        return before

    markers = list(dict.fromkeys(marker for slide in slides for marker in slide.markers))
    largest = max(slide.count * len(slide.channels) for slide in slides)
    at_once = int(np.clip(_MEMORY // max(1, largest * _BYTES_PER_VALUE), 1, runner.workers))
    limit = cells_per_sample(len(samples))
    with bar("Thresholds", 3, progress) as shown:
        screened = runner.map(StoredCells.screen, slides, shown.update, at_once)
        runner.map(partial(_store_subsample, markers, limit), slides, shown.update, at_once)
        if choices.scope == "local":
            tables = local_thresholds(
                slides, markers, choices, store, runner, shown.update, at_once
            )
        else:
            tables = runner.call(global_thresholds, slides, markers, choices, runner.backend)
            shown.update(1)
    thresholds, scores = complete(tables, slides, markers, gates)

    levels = thresholds["threshold"].to_numpy().reshape(len(samples), len(markers))
    by_slide = np.split(levels, np.cumsum([len(slide.samples) for slide in slides])[:-1])
    jobs = [_Job(slide, markers, own) for slide, own in zip(slides, by_slide, strict=True)]
    with bar("Clusters", 3, progress) as shown:
        model = runner.call(_fit, slides, levels, choices.clusters, runner.backend)
        shown.update(1)
        counted = runner.map(partial(_count, model, runner.backend), jobs, shown.update, at_once)
        fractions, sizes = (np.concatenate(part) for part in zip(*counted, strict=True))
        order = np.argsort(-sizes.sum(axis=0), kind="stable")
        (work / "normalized").mkdir()
        write = partial(_write, np.argsort(order), choices.cell_types)
        runner.map(write, jobs, shown.update, at_once)
    write_sheet(thresholds.assign(positive_fraction=fractions.ravel()), work / "thresholds.csv")
    write_sheet(scores, work / "pair_scores.csv")
    write_sheet(_composition(samples, sizes[:, order]), work / "composition.csv")
    store.replace_cohort(work)
    return {
        **how,
        "kmeans": model.engine,
        "compartments": {s.slide: {m: s.compartments[m] for m in s.markers} for s in slides},
        "slides": {slide.slide: found for slide, found in zip(slides, screened, strict=True)},
        "checksums": {name: checksum(store.out / name) for name in COHORT_SHEETS},
        "key": key,
    }


def _spread(values: np.ndarray, own: list[str], markers: list[str]) -> np.ndarray:
    """A slide's columns in the cohort's order, NaN for the markers that it lacks."""
    if own == markers:
        return values
    spread = np.full((len(values), len(markers)), np.nan, order="F")
    spread[:, [markers.index(marker) for marker in own]] = values
    return spread


def _store_subsample(markers: list[str], limit: int, cells: StoredCells) -> None:
    picked = (values[representative(values, limit)] for _, _, values in cells.usable())
    with cells.scratch_path("subsample").open("wb") as file:
        for values in picked:
            np.save(file, _spread(values, cells.markers, markers))


def _fit(slides: list[StoredCells], levels: np.ndarray, k: int, backend: Backend) -> Model:
    subsamples = (values for slide in slides for values in slide.subsamples())
    return fit_clusters(
        [v / level for v, level in zip(subsamples, levels, strict=True)], k, backend
    )


def _count(model: Model, backend: Backend, job: _Job) -> tuple[np.ndarray, np.ndarray]:
    """Assign and store clusters. Returns each sample's positive shares and cluster sizes."""
    cells = job.cells
    clusters = np.full(cells.count, -1, np.int32)
    fractions = np.full(job.thresholds.shape, np.nan)
    sizes = np.zeros((len(cells.samples), len(model.centres)), np.int64)
    for i, (_, rows, values) in enumerate(cells.usable()):
        values = _spread(values, cells.markers, job.markers) / job.thresholds[i]
        known = np.isfinite(values).sum(axis=0)
        positive = ((values > 1) & (values < np.inf)).sum(axis=0)
        np.divide(positive, known, out=fractions[i], where=known > 0)
        clusters[rows] = own = assign_clusters(model, values, backend)
        sizes[i] = np.bincount(own[own >= 0], minlength=sizes.shape[1])
    np.save(cells.scratch_path("clusters"), clusters)
    return fractions, sizes


def _write(numbering: np.ndarray, rules: pd.DataFrame | None, job: _Job) -> None:
    cells = job.cells
    ids, index, reasons = read_column(cells.path, "CellID"), cells.sample_index(), cells.reasons()
    # An index of -1, for no cluster or no sample, picks what is appended here.
    clusters = np.append(numbering, -1).astype(np.int32)[np.load(cells.scratch_path("clusters"))]
    levels = np.vstack([job.thresholds, np.full(len(job.markers), np.nan)])

    def batch(first: int) -> dict[str, pa.Array]:
        rows = slice(first, first + GROUP_ROWS)
        values = cells.values(cells.markers, np.arange(*rows.indices(cells.count)))
        values = _spread(values, cells.markers, job.markers)
        for column in range(len(job.markers)):
            values[:, column] /= levels[index[rows], column]
        columns = {
            "CellID": ids[rows],
            "Sample": text(cells.samples, index[rows]),
            **{marker: numbers(values[:, i]) for i, marker in enumerate(job.markers)},
            "Cluster": numbers(clusters[rows]),
            "Excluded": text(REASONS, reasons[rows]),
        }
        if rules is not None:
            from gpu_restore.phenotype.cell_types import name_cells

            positive = calls(values)
            types = name_cells(positive, job.markers, rules)
            codes = np.where(reasons[rows] == 0, types.codes, -1)
            columns["CellType"] = text(list(types.categories), codes)
        return columns

    firsts = range(0, max(1, cells.count), GROUP_ROWS)
    write_table(map(batch, firsts), slide_path(cells.work, "normalized", cells.slide))


def _composition(samples: list[str], sizes: np.ndarray) -> pd.DataFrame:
    totals = sizes.sum(axis=1, keepdims=True)
    fractions = np.divide(sizes, totals, out=np.full(sizes.shape, np.nan), where=totals > 0)
    return pd.DataFrame(
        {
            "sample": np.repeat(np.array(samples, object), sizes.shape[1]),
            "cluster": np.tile(np.arange(sizes.shape[1]), len(samples)),
            "cells": sizes.ravel(),
            "fraction": fractions.ravel(),
        }
    )
