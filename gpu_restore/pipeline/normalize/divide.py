"""A slide's cells divided by their thresholds: their positive shares, clusters and table."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.calls import calls, is_positive
from gpu_restore.io.cell_files import GROUP_ROWS, Batch, numbers, read_column, text
from gpu_restore.phenotype.cell_types import apply_rules
from gpu_restore.phenotype.clusters import NO_CLUSTER, Model, assign_clusters
from gpu_restore.pipeline.normalize.slide_cells import REASONS, Cohort, SlideCells


@dataclass(frozen=True)
class Divided:
    cells: SlideCells
    markers: list[str]  # the cohort's
    thresholds: np.ndarray  # the slide's samples by those markers

    def subsamples(self) -> list[np.ndarray]:
        pairs = zip(self.cells.subsamples(), self.thresholds, strict=True)
        return [values / thresholds for values, thresholds in pairs]

    def count(self, model: Model, backend: Backend) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's positive shares and cluster sizes. Every cell's cluster is saved."""
        cells = self.cells
        clusters = np.full(cells.count, NO_CLUSTER, np.int32)
        shares = np.full(self.thresholds.shape, np.nan)
        sizes = np.zeros((len(cells.samples), len(model.centres)), np.int64)
        for i, (_, rows, values) in enumerate(cells.usable()):
            values = cells.in_columns(self.markers, values) / self.thresholds[i]
            known = np.isfinite(values).sum(axis=0)
            np.divide(is_positive(values).sum(axis=0), known, out=shares[i], where=known > 0)
            clusters[rows] = assigned = assign_clusters(model, values, backend)
            sizes[i] = np.bincount(assigned[assigned != NO_CLUSTER], minlength=sizes.shape[1])
        cells.workspace.save(("clusters", cells.number), clusters)
        return shares, sizes

    def batches(
        self, numbering: np.ndarray | None = None, rules: pd.DataFrame | None = None
    ) -> Iterator[Batch]:
        """The normalized table. With the final `numbering` of the saved clusters, it has those."""
        cells = self.cells
        ids, samples, reasons = (
            read_column(cells.table, "CellID"),
            cells.sample_index(),
            cells.reasons(),
        )
        # A cell in no sample has the index -1, which picks the row that is appended here.
        thresholds = np.vstack([self.thresholds, np.full(len(self.markers), np.nan)])
        for first in range(0, max(1, cells.count), GROUP_ROWS):
            rows = slice(first, first + GROUP_ROWS)
            values = cells.values(cells.markers, np.arange(*rows.indices(cells.count)))
            values = cells.in_columns(self.markers, values)
            for column in range(len(self.markers)):
                values[:, column] /= thresholds[samples[rows], column]
            batch = {"CellID": ids[rows], "Sample": text(cells.samples, samples[rows])}
            batch |= {marker: numbers(values[:, i]) for i, marker in enumerate(self.markers)}
            if numbering is not None:
                clusters = cells.workspace.load(("clusters", cells.number))[rows]
                batch["Cluster"] = numbers(numbering[clusters])
            batch["Excluded"] = text(REASONS, reasons[rows])
            if rules is not None:
                types = apply_rules(calls(values), self.markers, rules)
                usable_types = np.where(reasons[rows] == 0, types.codes, -1)
                batch["CellType"] = text(list(types.categories), usable_types)
            yield batch


def divide(cohort: Cohort, thresholds: pd.DataFrame) -> list[Divided]:
    """`thresholds` has a row for every sample and marker, in the cohort's order."""
    table = (
        thresholds["threshold"].to_numpy(float).reshape(len(cohort.samples), len(cohort.markers))
    )
    ends = np.cumsum([len(slide.samples) for slide in cohort.slides])
    by_slide = zip(cohort.slides, np.split(table, ends[:-1]), strict=True)
    return [Divided(slide, cohort.markers, rows) for slide, rows in by_slide]
