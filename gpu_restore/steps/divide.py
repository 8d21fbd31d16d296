"""A slide's cells divided by their thresholds: their shares, clusters, types and table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import starmap
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.calls import is_positive
from gpu_restore.io.tables.cell_files import GROUP_ROWS, Batch, numbers, read_column, rows_by_index, text
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.clusters import NO_CLUSTER, Model, assign_clusters
from gpu_restore.phenotype.tally import count_impossible, impossible_pairs, positivity
from gpu_restore.steps.slide_cells import REASONS, Cohort, SlideCells
from gpu_restore.positions import tissue_area
from gpu_restore.qc.levelling import level_cells
from gpu_restore.threads import ahead, blocks, by_blocks, each, together

_BLOCK = 1 << 14  # cells that fit in the cache together


class Counted(NamedTuple):
    """One sample's usable cells."""

    shares: np.ndarray  # by marker: of positive cells
    clusters: np.ndarray  # their sizes
    types: np.ndarray  # their sizes
    positivity: np.ndarray  # by type and marker: the positive share and the median
    impossible: int  # cells that are positive for exclusive markers
    area: float  # in the square of the positions' unit


@dataclass(frozen=True)
class Divided:
    """The arrays are the slide's samples by the cohort's `markers`."""

    cells: SlideCells
    markers: list[str]
    thresholds: np.ndarray
    backgrounds: np.ndarray
    doubts: np.ndarray

    def subsamples(self) -> list[np.ndarray]:
        pairs = zip(self.cells.subsamples(), self.thresholds, strict=True)
        return [values / thresholds for values, thresholds in pairs]

    def shares(self) -> np.ndarray:
        """The positive shares alone."""
        found = (_share(*_positive_and_known(values)) for _, _, values in self._normalized())
        return np.reshape(list(found), self.thresholds.shape)

    def count(self, model: Model, naming: Naming) -> list[Counted]:
        """Every cell's cluster and type is saved, for `batches`."""
        cells, xy, pairs = self.cells, self.cells.positions(), impossible_pairs(self.markers)
        clusters, types = np.full((2, cells.count), NO_CLUSTER, np.int16)

        def count_block(rows: np.ndarray, values: np.ndarray, some: slice) -> np.ndarray:
            clusters[rows[some]] = assign_clusters(model, own := values[some])
            return np.r_[*_positive_and_known(own), count_impossible(is_positive(own), pairs)]

        def count_sample(i: int, rows: np.ndarray, values: np.ndarray) -> Counted:
            places = None if xy is None else xy.take(rows, axis=0)
            parts = blocks(len(rows), _BLOCK) or [slice(0)]
            levels = self.thresholds[i], self.backgrounds[i], self.doubts[i]
            inner = cells.over_nucleus(naming.markers, cells.samples[i], rows, places)
            types[rows], counted, area = together(
                lambda: naming.name(self.markers, values, *levels, places, inner),
                lambda: each(partial(count_block, rows, values), parts, _BLOCK * values.shape[1]),
                lambda: np.nan if places is None else tissue_area(places),
                size=len(rows),
            )
            *counts, impossible = np.sum(counted, axis=0)
            members = rows_by_index(types[rows], len(naming.names))
            return Counted(
                _share(*np.reshape(counts, (2, -1))),
                np.bincount(clusters[rows] + 1, minlength=len(model.centres) + 1)[1:],
                np.array([len(own) for own in members]),
                positivity(values, members),
                int(impossible),
                area,
            )

        found = list(starmap(count_sample, self._normalized()))
        cells.workspace.save(("clusters and types", cells.number), np.stack([clusters, types]))
        return found

    def batches(
        self, numbering: np.ndarray | None = None, types: Sequence[str] = ()
    ) -> Iterator[Batch]:
        """The normalized table; with clusters and types, given the clusters' `numbering`."""
        cells, ids = self.cells, read_column(self.cells.table, "CellID")
        samples, reasons = cells.sample_index(), cells.reasons()
        levellings = [cells.levellings.get(sample) for sample in cells.samples]
        xy = cells.positions() if cells.levellings else None
        # A cell in no sample has the index -1, which picks the row that is appended here.
        thresholds = np.vstack([self.thresholds, np.full(len(self.markers), np.nan)])

        def make(rows: slice) -> Batch:
            values = cells.values(cells.markers, np.arange(rows.start, rows.stop))
            if xy is not None:
                level_cells(levellings, samples[rows], cells.markers, values, xy[rows])
            values = cells.in_columns(self.markers, values)
            values /= thresholds.T.take(samples[rows], axis=1).T
            batch = {"CellID": ids[rows], "Sample": text(cells.samples, samples[rows])}
            batch |= {marker: numbers(values[:, i]) for i, marker in enumerate(self.markers)}
            if numbering is None:
                return batch | {"Excluded": text(REASONS, reasons[rows])}
            clusters, codes = cells.workspace.load(("clusters and types", cells.number))[:, rows]
            batch["Cluster"] = numbers(numbering[clusters])
            return batch | {
                "Excluded": text(REASONS, reasons[rows]),
                "CellType": text(types, codes),
            }

        return ahead(make, blocks(cells.count, GROUP_ROWS) or [slice(0, 0)])

    def _normalized(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        for i, (_, rows, values) in enumerate(self.cells.usable()):
            values = self.cells.in_columns(self.markers, values)
            _divide(values, self.thresholds[i])
            yield i, rows, values


def divide(cohort: Cohort, thresholds: pd.DataFrame) -> list[Divided]:
    """`thresholds` has a row for every sample and marker, in the cohort's order."""
    shape = len(cohort.samples), len(cohort.markers), 3
    table = thresholds[["threshold", "background", "doubt"]].to_numpy(float).reshape(shape)
    ends = np.cumsum([len(slide.samples) for slide in cohort.slides])
    by_slide = zip(cohort.slides, np.split(table, ends[:-1]), strict=True)
    return [Divided(slide, cohort.markers, *rows.transpose(2, 0, 1)) for slide, rows in by_slide]


def _divide(values: np.ndarray, thresholds: np.ndarray) -> None:
    def divide_block(some: slice) -> None:
        values[some] /= thresholds

    by_blocks(divide_block, *values.shape)


def _positive_and_known(normalized: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    positive, known = is_positive(normalized), np.isfinite(normalized)
    return positive.sum(axis=0, dtype=np.int32), known.sum(axis=0, dtype=np.int32)


def _share(positive: np.ndarray, known: np.ndarray) -> np.ndarray:
    return np.where(known > 0, positive / np.maximum(known, 1), np.nan)
