"""What the report takes from one slide's tables: little, however many cells the slide has."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.io.results.called import Called, cell_diameter, nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.pipeline.report.scenes import marks_of, scenes_of
from gpu_restore.report.embedding import cells_per_sample
from gpu_restore.report.phenotypes import profile_sums
from gpu_restore.report.squares import Detail, sample_row
from gpu_restore.report.tissue import tissue_map
from gpu_restore.threads import together

_BATCH_VALUES = 20_000_000
_PROFILED = 50_000  # cells of a sample that are enough for the clusters' profiles


class SampleRows(NamedTuple):
    """A sample's part of the cohort's tables."""

    thresholds: list[dict]
    pairs: list[dict]
    scores: dict[str, Any]


@dataclass
class Gathered:
    profiles: np.ndarray  # summed over the samples
    rows: list[dict[str, Any]] = field(default_factory=list)  # this and the next: by sample
    subsamples: list[np.ndarray] = field(default_factory=list)
    maps: list[dict[str, Any]] = field(default_factory=list)


def gather(
    results: ResultsFolder,
    detail: Detail,
    clusters: int,
    types: list[str],
    given: tuple[str, list[SampleRows]],
) -> Gathered:
    """`given` is a slide, and the rows of each of its samples."""
    slide, tables = given
    called = Called.read(results, slide, types)
    found, maps = together(
        lambda: _samples(results, slide, called, tables, detail, clusters),
        lambda: _maps(results, slide, called),
        size=len(called.clusters),
    )
    return replace(found, maps=maps)


def _samples(
    results: ResultsFolder,
    slide: str,
    called: Called,
    tables: list[SampleRows],
    detail: Detail,
    clusters: int,
) -> Gathered:
    markers = results.markers
    found = Gathered(np.zeros((len(markers), 3, clusters)))
    limit, usable = cells_per_sample(len(results.samples)), called.usable()
    for (sample, values), own in zip(_values(results, slide, usable), tables, strict=True):
        cluster = called.clusters[usable[sample]]
        excluded = called.excluded.counts(called.members[sample])
        described = {"name": sample, "cells": len(cluster), "excluded": excluded}
        found.rows.append(
            described | sample_row(dict(zip(markers, values.T, strict=True)), *own, detail)
        )
        step = 1 + len(cluster) // _PROFILED
        normalized = values[::step] / [row["threshold"] for row in own.thresholds]
        found.profiles += step * profile_sums(normalized, cluster[::step], clusters)
        # Cells without a cluster have no normalized value at all.
        placed = np.flatnonzero(cluster >= 0)
        picked = np.random.default_rng(0).choice(placed, min(limit, len(placed)), replace=False)
        found.subsamples.append(values[picked])
    return found


def _values(
    results: ResultsFolder, slide: str, members: dict[str, np.ndarray]
) -> Iterator[tuple[str, np.ndarray]]:
    """Each sample's markers. Small samples share a read, and a large slide is not held whole."""
    ends = dict(zip(members, accumulate(map(len, members.values())), strict=True))
    for _, group in groupby(members, lambda s: ends[s] * len(results.markers) // _BATCH_VALUES):
        samples, start = list(group), 0
        values = results.judged(slide, np.concatenate([members[sample] for sample in samples]))
        for sample in samples:
            yield sample, values[start : (start := start + len(members[sample]))]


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
        marks = marks_of(results, scene, called)
        if packed := tissue_map(called.xy[rows], codes, share, marks=marks, **extras):
            maps.append({"name": scene.name, "samples": scene.samples, "packed": packed})
    return maps
