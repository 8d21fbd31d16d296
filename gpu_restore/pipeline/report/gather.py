"""What the report takes from one slide's tables: little, however many cells the slide has."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.io.cell_files import column_names
from gpu_restore.io.results import ResultsFolder
from gpu_restore.report.embedding import cells_per_sample
from gpu_restore.report.phenotypes import profile_sums
from gpu_restore.report.squares import Detail, sample_row
from gpu_restore.report.tissue import tissue_map
from gpu_restore.restore import Sample, Settings, negative_controls

CENTROID = ["X_centroid", "Y_centroid"]
_BATCH_VALUES = 20_000_000


class SlideRows(NamedTuple):
    """A slide, with its rows of the cohort's tables."""

    slide: str
    thresholds: pd.DataFrame
    pairs: pd.DataFrame
    scores: pd.DataFrame


@dataclass
class Gathered:
    profiles: np.ndarray  # summed over the samples
    rows: list[dict[str, Any]] = field(default_factory=list)  # this and the next two: by sample
    types: list[dict[str, int]] = field(default_factory=list)
    subsamples: list[np.ndarray] = field(default_factory=list)
    maps: list[dict[str, Any]] = field(default_factory=list)


def gather(
    results: ResultsFolder, detail: Detail, clusters: int, backend: Backend, rows_of: SlideRows
) -> Gathered:
    how = results.normalization
    settings = Settings(method=how.method, rule=how.rule)

    def controls(markers: list[str], values: np.ndarray, pairs: list) -> list[np.ndarray]:
        return negative_controls(Sample("", markers, values), pairs, settings, backend)

    calls = _read(
        results, "normalized", rows_of.slide, ["Sample", "Excluded", "Cluster", "CellType"]
    )
    members = rows_by_sample(results, rows_of.slide, calls)
    found = Gathered(np.zeros((len(results.markers), 3, clusters)))
    found.maps = _maps(results, rows_of.slide, calls["Cluster"].to_numpy(), members)
    limit = cells_per_sample(len(results.samples))
    usable = usable_rows(members, calls)
    for sample, values in _values(results, rows_of.slide, usable):
        own, rows = calls.iloc[members[sample]], usable[sample]
        cluster = calls["Cluster"].to_numpy()[rows]
        thresholds, pairs, scores = (table[table["sample"] == sample] for table in rows_of[1:])
        row = sample_row(values, thresholds, pairs, scores, controls, detail)
        described = {"name": sample, "cells": len(rows), "excluded": _counts(own["Excluded"])}
        found.rows.append({**described, **row})
        found.types.append(_counts(own["CellType"]) if "CellType" in own else {})
        levels = dict(zip(thresholds["marker"], thresholds["threshold"], strict=True))
        found.profiles += [
            profile_sums(v / levels[m], cluster, clusters) for m, v in values.items()
        ]
        # Cells without a cluster have no normalized value at all.
        picked = np.random.default_rng(0).permutation(np.flatnonzero(cluster >= 0))[:limit]
        found.subsamples.append(np.column_stack([column[picked] for column in values.values()]))
    return found


def rows_by_sample(
    results: ResultsFolder, slide: str, calls: pd.DataFrame
) -> dict[str, np.ndarray]:
    groups = calls.groupby("Sample").indices
    samples = results.record(slide).samples
    return {sample: np.asarray(groups.get(sample, ()), np.intp) for sample in samples}


def usable_rows(members: dict[str, np.ndarray], calls: pd.DataFrame) -> dict[str, np.ndarray]:
    usable = (calls["Excluded"] == "").to_numpy()
    return {sample: rows[usable[rows]] for sample, rows in members.items()}


def nuclear_channel(results: ResultsFolder, slide: str) -> int:
    """The channel that was segmented; for a user's mask, the first DNA channel or the first."""
    image = results.record(slide).image
    if image and image.segmentation:
        return image.segmentation["nuclear"]
    return next((i for i, channel in enumerate(results.channels(slide)) if channel.dna), 0)


def cell_diameter(areas: pd.Series) -> float:
    return float(2 * np.sqrt(areas.median() / np.pi)) if len(areas) else 1.0


def _values(
    results: ResultsFolder, slide: str, members: dict[str, np.ndarray]
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Each sample's markers. Small samples share a read, and a large slide is not held whole."""
    ends = dict(zip(members, accumulate(map(len, members.values())), strict=True))
    for _, group in groupby(members, lambda s: ends[s] * len(results.markers) // _BATCH_VALUES):
        samples = list(group)
        table = results.raw(slide, np.concatenate([members[sample] for sample in samples]))
        columns, start = {marker: column.to_numpy() for marker, column in table.items()}, 0
        for sample in samples:
            rows = slice(start, start := start + len(members[sample]))
            yield sample, {marker: column[rows] for marker, column in columns.items()}


def _maps(
    results: ResultsFolder, slide: str, clusters: np.ndarray, members: dict[str, np.ndarray]
) -> list[dict[str, Any]]:
    image = results.record(slide).image
    is_image = image is not None
    stain = results.channels(slide)[nuclear_channel(results, slide)].name
    cells = _read(results, "cells", slide, CENTROID + ["Area", stain] * is_image)
    if not set(CENTROID) <= set(cells):
        return []
    xy, regions = cells[CENTROID].to_numpy(float), results.regions(slide)
    cohort = len(results.samples)
    drawn: dict[str, tuple[list[str], str | None]] = {}
    if is_image or regions:
        extras: dict[str, Any] = {"regions": regions}
        if image:
            extras["shape"], extras["diameter"] = image.shape, cell_diameter(cells["Area"])
            extras["stain"] = cells[stain].to_numpy(float)
        drawn[slide] = list(members), tissue_map(xy, clusters, len(members) / cohort, **extras)
    else:  # the samples of one table may each have coordinates of their own
        for sample, rows in members.items():
            drawn[sample] = [sample], tissue_map(xy[rows], clusters[rows], 1 / cohort)
    return [
        {"name": name, "samples": samples, "packed": packed}
        for name, (samples, packed) in drawn.items()
        if packed
    ]


def _read(results: ResultsFolder, part: str, slide: str, wanted: list[str]) -> pd.DataFrame:
    """Those of the wanted columns that the table has."""
    present = column_names(results.table_path(part, slide))
    read = results.cells if part == "cells" else results.normalized
    return read(slide, [name for name in wanted if name in present])


def _counts(names: pd.Series) -> dict[str, int]:
    return {str(name): int(count) for name, count in names.value_counts().items() if name}
