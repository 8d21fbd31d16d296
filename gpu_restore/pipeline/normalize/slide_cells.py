"""One slide's measured cells, as the stages after measuring read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.channel import SUFFIXES, Channel
from gpu_restore.io.cell_files import CellTable, column_names, read_column, read_values
from gpu_restore.io.records import Screening, SlideRecord
from gpu_restore.pipeline.execution.progress import Advance, ignore
from gpu_restore.pipeline.execution.runner import Item, Result, Runner
from gpu_restore.pipeline.execution.workspace import Workspace
from gpu_restore.pipeline.sampling import IGNORED
from gpu_restore.qc.linear import scale_warning
from gpu_restore.qc.loss import dna_ratios, lost_cells
from gpu_restore.restore import compartment_of, representative

# Why a cell is left out; a cell's reason is an index into this.
REASONS = ("", "outside every sample", IGNORED, "lost in a cycle")
_OUTSIDE, _IGNORED, _LOST = 1, 2, 3
_LOOK = 20_000  # cells that are enough to tell a logged table
_HELD_VALUES = 25_000_000
_MEMORY, _BYTES_PER_VALUE = 2 << 30, 32  # a task holds about four copies of a slide's values


@dataclass(frozen=True)
class SlideCells:
    number: int  # its place in the cohort
    slide: str
    table: CellTable
    channels: list[Channel]
    compartments: dict[str, str]  # where each channel is judged
    samples: list[str]
    count: int
    key: str
    workspace: Workspace

    @classmethod
    def open(
        cls, number: int, record: SlideRecord, table: CellTable, workspace: Workspace
    ) -> "SlideCells":
        columns = set(column_names(table))
        compartments = {
            c.name: compartment_of(c, [part for part in SUFFIXES if c.column(part) in columns])
            for c in record.channels
        }
        described = record.samples, record.cells, record.table_key
        return cls(number, record.name, table, record.channels, compartments, *described, workspace)

    @property
    def markers(self) -> list[str]:
        return [channel.name for channel in self.channels if channel.marker]

    def values(self, names: list[str], rows: np.ndarray) -> np.ndarray:
        """Cells by channels, each in the compartment where it is judged."""
        columns = [name + SUFFIXES[self.compartments[name]] for name in names]
        return read_values(self.table, columns, rows)

    def sample_index(self) -> np.ndarray:
        """Each cell's place in `samples`, or -1."""
        names = pa.array(self.samples, pa.string())
        return pc.index_in(read_column(self.table, "Sample"), names).fill_null(-1).to_numpy()

    def reasons(self) -> np.ndarray:
        """What `screen` found."""
        return np.array(self.workspace.load(("reasons", self.number)))

    def pick_subsamples(self, markers: list[str], limit: int) -> None:
        """Save the cells that stand for each sample, in the columns of the cohort's `markers`."""
        for i, (_, _, values) in enumerate(self.usable()):
            values = self.in_columns(markers, values)
            self.workspace.save(
                ("subsample", self.number, i), values[representative(values, limit)]
            )

    def subsamples(self) -> list[np.ndarray]:
        names = (("subsample", self.number, i) for i in range(len(self.samples)))
        return [np.array(self.workspace.load(name)) for name in names]

    def in_columns(self, markers: list[str], values: np.ndarray) -> np.ndarray:
        """Values of this slide's markers in the cohort's order, NaN for those that it lacks."""
        if self.markers == markers:
            return values
        spread = np.full((len(values), len(markers)), np.nan, order="F")
        spread[:, [markers.index(marker) for marker in self.markers]] = values
        return spread

    def usable(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each sample's name, its usable rows and their marker values."""
        return self._by_sample(self.sample_index(), self.reasons(), self.markers)

    def screen(self) -> Screening:
        """Find the cells to leave out, for `reasons`; return their counts and any warning."""
        index = self.sample_index()
        reasons = np.where(index < 0, _OUTSIDE, 0).astype(np.int8)
        if "Excluded" in column_names(self.table):
            ignored = pc.equal(read_column(self.table, "Excluded").cast(pa.string()), IGNORED)
            reasons[ignored.fill_null(False).to_numpy() & (index >= 0)] = _IGNORED
        names = [channel.name for channel in self.channels]
        is_marker = [channel.marker for channel in self.channels]
        ratios, dna = None, [channel.name for channel in self.channels if channel.dna]
        if len(self.samples) > 1 and len(dna) > 1:
            # A core that came off whole can be told only by the rest of its slide.
            kept = np.flatnonzero(reasons == 0)
            ratios = dna_ratios(self.values([name], kept)[:, 0] for name in dna)
        note = None
        for _, rows, values in self._by_sample(index, reasons.copy(), names):
            reasons[rows[lost_cells(values, self.channels, ratios)]] = _LOST
            note = note or scale_warning(values[:: 1 + len(rows) // _LOOK, is_marker], self.markers)
        self.workspace.save(("reasons", self.number), reasons)
        counts = np.bincount(reasons, minlength=len(REASONS)).tolist()
        excluded = {reason: n for reason, n in zip(REASONS, counts, strict=True) if reason and n}
        return Screening(excluded, [note] if note else [])

    def _by_sample(
        self, index: np.ndarray, reasons: np.ndarray, names: list[str]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Samples are read a few at a time, so a table of many is never whole in memory."""
        index = np.where(reasons == 0, index, -1)
        order = np.argsort(index, kind="stable")
        edges = np.searchsorted(index[order], np.arange(len(self.samples) + 1))
        first = 0
        while first < len(self.samples):
            fitting = np.searchsorted(edges, edges[first] + _HELD_VALUES // len(names), "right")
            end = max(first + 1, int(fitting) - 1)
            values = self.values(names, order[edges[first] : edges[end]])
            parts = np.split(values, edges[first + 1 : end] - edges[first])
            for i, part in enumerate(parts, first):
                yield self.samples[i], order[edges[i] : edges[i + 1]], np.asfortranarray(part)
            first = end


@dataclass(frozen=True)
class Cohort:
    """All slides of a run, and the workers that go through them."""

    slides: list[SlideCells]
    runner: Runner

    @cached_property
    def markers(self) -> list[str]:
        return list(dict.fromkeys(marker for slide in self.slides for marker in slide.markers))

    @cached_property
    def samples(self) -> list[str]:
        return [sample for slide in self.slides for sample in slide.samples]

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item], advance: Advance = ignore
    ) -> list[Result]:
        """Tasks that each hold a slide's values: no more of them at once than fit in memory."""
        largest = max(slide.count * len(slide.channels) for slide in self.slides)
        fitting = _MEMORY // max(1, largest * _BYTES_PER_VALUE)
        return self.runner.map(
            function, items, advance, int(np.clip(fitting, 1, self.runner.workers))
        )
