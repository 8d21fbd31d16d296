"""What the report takes from one slide's tables: little, however many cells the slide has."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.executor.executor import Executor
from gpu_restore.io.results.called import Called, cell_diameter, nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import by_group
from gpu_restore.pipeline.report.scenes import marks_of, scenes_of
from gpu_restore.report.embedding import cells_per_sample
from gpu_restore.report.phenotypes import profile_sums
from gpu_restore.report.squares import Detail, sample_row
from gpu_restore.report.tissue import tissue_map

_BATCH_VALUES = 20_000_000
_PROFILED = 50_000  # cells of a sample that are enough for the clusters' profiles


class SampleRows(NamedTuple):
    """A sample's part of the cohort's tables."""

    thresholds: list[dict]
    pairs: list[dict]
    scores: dict[str, Any]


class Gathered(NamedTuple):
    rows: tuple[dict[str, Any], ...]  # this and the next: by sample
    subsamples: tuple[np.ndarray, ...]
    profiles: np.ndarray  # summed over the samples
    maps: list[dict[str, Any]]


def gather(
    results: ResultsFolder,
    detail: Detail,
    clusters: int,
    types: list[str],
    executor: Executor,
    given: tuple[str, list[SampleRows]],
) -> Gathered:
    """`given` is a slide, and the rows of each of its samples."""
    (slide, tables), markers = given, results.markers
    called = Called.read(results, slide, types)
    limit, usable = cells_per_sample(len(results.samples)), called.usable()
    read = partial(results.judged, slide, each=executor.map_for(len(called.clusters)))
    by_sample = by_group(usable, read, _BATCH_VALUES // len(markers))

    def describe(given: tuple[tuple[str, np.ndarray], SampleRows]) -> tuple:
        (sample, values), own = given
        cluster, each = called.clusters[usable[sample]], executor.map_for(len(values))
        excluded = called.excluded.counts(called.members[sample])
        row = {"name": sample, "cells": len(cluster), "excluded": excluded}
        row |= sample_row(dict(zip(markers, values.T, strict=True)), *own, detail, each)
        step = 1 + len(cluster) // _PROFILED
        normalized = values[::step] / [row["threshold"] for row in own.thresholds]
        # Cells without a cluster have no normalized value at all.
        placed = np.flatnonzero(cluster >= 0)
        picked = np.random.default_rng(0).choice(placed, min(limit, len(placed)), replace=False)
        return row, values[picked], step * profile_sums(normalized, cluster[::step], clusters)

    across = executor.map_across(len(called.clusters), len(tables))
    tasks: list[Callable] = [
        partial(list, across(describe, zip(by_sample, tables, strict=True))),
        partial(_maps, results, slide, called),
    ]
    described, maps = executor.map_for(len(called.clusters))(operator.call, tasks)
    rows, subsamples, profiles = zip(*described, strict=True)
    return Gathered(rows, subsamples, np.sum(profiles, 0, float), maps)


def _maps(results: ResultsFolder, slide: str, called: Called) -> list[dict[str, Any]]:
    if called.xy is None:
        return []
    extras: dict[str, Any] = {}
    if image := results.record(slide).image:
        stain = results.channels(slide)[nuclear_channel(results, slide)].name
        areas, extras["stain"] = results.numbers(slide, ["Area", stain]).T
        extras["shape"], extras["diameter"] = image.shape, cell_diameter(areas)
    maps = []
    for scene in scenes_of(results, slide):
        rows, share = scene.rows(called), len(scene.samples) / len(results.samples)
        codes = {"types": called.types.codes[rows], "clusters": called.clusters[rows]}
        codes["zones"] = called.zones.codes[rows]
        marks = marks_of(results, scene, called)
        if packed := tissue_map(called.xy[rows], codes, share, marks=marks, **extras):
            maps.append({"name": scene.name, "samples": scene.samples, "packed": packed})
    return maps
