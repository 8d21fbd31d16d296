"""A slide's cells divided by their thresholds: their shares, clusters, types and table."""

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends.protocol import Map
from gpu_restore.calls import in_float32, is_positive
from gpu_restore.executor.executor import Executor
from gpu_restore.io.tables.cell_files import (
    GROUP_ROWS,
    Batch,
    numbers,
    read_column,
    read_positions,
    rows_by_index,
    text,
)
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.clusters import NO_CLUSTER, Model, assign_clusters
from gpu_restore.phenotype.tally import count_impossible, impossible_pairs, positivity
from gpu_restore.phenotype.zones import ZONES, find_zones
from gpu_restore.qc.levelling import level_cells
from gpu_restore.steps.choices import markers_of
from gpu_restore.steps.slide_cells import REASONS, SlideCells
from gpu_restore.window import blocks

_BLOCK = 1 << 14  # cells that fit in the cache together


class Counted(NamedTuple):
    """One sample's usable cells."""

    shares: np.ndarray  # by marker: the share of positive cells
    clusters: np.ndarray  # the cells in each cluster
    types: np.ndarray  # the cells of each type: a row for the whole sample, then for each zone
    positivity: np.ndarray  # by type and marker: the positive share and the median
    impossible: int  # cells that are positive for exclusive markers
    areas: np.ndarray  # of the sample and of each zone, in the square of the positions' unit


@dataclass(frozen=True)
class Divided:
    """The arrays are the slide's samples by the cohort's `markers`."""

    cells: SlideCells
    markers: list[str]
    thresholds: np.ndarray
    backgrounds: np.ndarray
    doubts: np.ndarray

    def shares(self) -> np.ndarray:
        """The positive shares alone."""
        found = [list(map(_share, values.T)) for _, values, _ in self._normalized(map)]
        return np.reshape(found, self.thresholds.shape)

    def count(
        self, model: Model, naming: Naming, executor: Executor
    ) -> tuple[list[Counted], np.ndarray]:
        """Each sample's counts; and rows of every cell's cluster, type and zone."""
        cells, pairs = self.cells, impossible_pairs(tuple(self.markers))
        clusters, types, zones = calls = np.full((3, cells.record.cells), NO_CLUSTER, np.int16)

        def cluster_block(rows: np.ndarray, values: np.ndarray, some: slice) -> int:
            """Also counts the impossible cells, while the block is in the cache."""
            clusters[rows[some]] = assign_clusters(model, values[some])
            return count_impossible(is_positive(values[some]), pairs)

        def count_sample(given: tuple[int, tuple]) -> Counted:
            i, (rows, values, xy) = given
            each = executor.map_for(len(rows))
            levels = self.thresholds[i], self.backgrounds[i], self.doubts[i]
            inner = cells.over_nucleus(naming.markers, cells.samples[i], rows, xy)
            types[rows], is_own, in_nests = naming.name(
                self.markers, values, *levels, xy, inner, each
            )
            # The first two take one thread each, so they go beside the blocks.
            tasks: list[Callable] = [
                partial(
                    find_zones, np.full((len(rows), 2), np.nan) if xy is None else xy, in_nests
                ),
                partial(rows_by_index, types[rows], len(naming.names)),
                *(partial(cluster_block, rows, values, some) for some in blocks(len(rows), _BLOCK)),
            ]
            (zones[rows], areas), members, *impossible = each(operator.call, tasks)
            in_zones = (np.bincount(zones[rows[own]] + 1, minlength=3) for own in members)
            return Counted(
                np.array(list(each(_share, values.T))),
                np.bincount(clusters[rows] + 1, minlength=len(model.centres) + 1)[1:],
                np.transpose([[sizes.sum(), *sizes[1:]] for sizes in in_zones]),
                positivity(values, is_own, members, each),
                sum(impossible),
                areas,
            )

        across = executor.map_across(len(clusters), len(cells.samples))
        samples = enumerate(self._normalized(executor.map_for(len(clusters))))
        return list(across(count_sample, samples)), calls

    def batches(
        self, calls: np.ndarray | None = None, types: Sequence[str] = (), ahead: Map = map
    ) -> Iterable[Batch]:
        """The normalized table; with clusters and `types` if it is given the `calls` of `count`."""
        cells, ids = self.cells, read_column(self.cells.table, "CellID")
        samples = cells.sample_index()
        xy = read_positions(cells.table) if cells.levellings else None

        def make(rows: slice) -> Batch:
            values = self._divided(np.arange(rows.start, rows.stop), samples, xy)
            batch = {"CellID": ids[rows], "Sample": text(cells.samples, samples[rows])}
            batch |= {marker: numbers(values[:, i]) for i, marker in enumerate(self.markers)}
            excluded = {"Excluded": text(REASONS, cells.reasons[rows])}
            if calls is None:
                return batch | excluded
            clusters = {"Cluster": numbers(calls[0, rows].astype(np.int32))}
            named = {"CellType": text(types, calls[1, rows]), "Zone": text(ZONES, calls[2, rows])}
            return batch | clusters | excluded | named

        return ahead(make, blocks(len(samples), GROUP_ROWS))

    def _normalized(self, each: Map) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray | None]]:
        """The rows, values and positions of each sample's usable cells."""
        samples, xy = self.cells.sample_index(), read_positions(self.cells.table)

        def read(rows: np.ndarray) -> np.ndarray:
            values = np.empty((len(rows), len(self.markers)), np.float32, order="F")

            def fill(some: slice) -> None:
                values[some] = in_float32(self._divided(rows[some], samples, xy))

            list(each(fill, blocks(len(rows), GROUP_ROWS)))
            return values

        return (found[1:] for found in self.cells.by_sample(self.cells.reasons, read, xy))

    def _divided(self, rows: np.ndarray, samples: np.ndarray, xy: np.ndarray | None) -> np.ndarray:
        """Those rows by the cohort's markers. `samples` and `xy` are of all the slide's cells."""
        cells, own = self.cells, samples[rows]
        values = cells.values(cells.markers, rows)
        if xy is not None and cells.levellings:
            levellings = [*map(cells.levellings.get, cells.samples)]
            level_cells(levellings, own, cells.markers, values, xy[rows])
        values = cells.in_columns(self.markers, values)
        # A cell in no sample has the index -1, which picks the row that is appended here.
        thresholds = np.vstack([self.thresholds, np.full(len(self.markers), np.nan)])
        values /= thresholds[own[0]] if len(own) and np.ptp(own) == 0 else thresholds.T[:, own].T
        return values


def divide(slides: list[SlideCells], thresholds: pd.DataFrame) -> list[Divided]:
    """`thresholds` has a row for every sample and marker, in the cohort's order."""
    markers = markers_of(slide.record.channels for slide in slides)
    table = thresholds[["threshold", "background", "doubt"]].to_numpy(float)
    ends = np.cumsum([len(slide.samples) for slide in slides])
    by_slide = zip(slides, np.split(table.reshape(-1, len(markers), 3), ends[:-1]), strict=True)
    return [Divided(slide, markers, *rows.transpose(2, 0, 1)) for slide, rows in by_slide]


def _share(normalized: np.ndarray) -> float:
    """Of one marker: the positive cells among those that have a value."""
    known = np.count_nonzero(np.isfinite(normalized))
    return np.count_nonzero(is_positive(normalized)) / known if known else np.nan
