"""One slide's measured cells, as the stages after measuring read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from gpu_restore.backends import get_backend
from gpu_restore.markers.channel import SUFFIXES, Channel
from gpu_restore.io.tables.cell_files import (
    CellTable,
    column_names,
    index_in,
    read_positions,
    read_text,
    read_values,
    rows_by_index,
)
from gpu_restore.io.results.records import SlideRecord
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.phenotype.evidence import OverNucleus
from gpu_restore.executor.progress import Advance, ignore
from gpu_restore.executor.executor import Item, Result, Runner
from gpu_restore.steps.workspace import InMemory, Workspace
from gpu_restore.inputs.sampling import IGNORED
from gpu_restore.qc.levelling import Levelling
from gpu_restore.restore import compartment_of, representative

# Why a cell is left out; a cell's reason is an index into this.
REASONS = ("", "outside every sample", IGNORED, "lost in a cycle", "artefact")
_HELD_VALUES = 25_000_000
_BYTES_PER_VALUE = 24  # a task holds about three copies of a slide's values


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
    spiked: list[str]  # markers with single bright pixels that may or may not be stain
    levellings: dict[str, Levelling] = field(default_factory=dict)  # once it is screened

    @classmethod
    def open(
        cls, number: int, record: SlideRecord, table: CellTable, workspace: Workspace
    ) -> "SlideCells":
        columns = set(column_names(table))
        compartments = {
            c.name: compartment_of(c, [part for part in SUFFIXES if c.column(part) in columns])
            for c in record.channels
        }
        spiked = (
            [record.channels[i] for i in record.image.hot_pixels.suspects] if record.image else []
        )
        described = record.channels, compartments, record.samples, record.cells, record.table_key
        markers = [channel.name for channel in spiked if channel.marker]
        return cls(number, record.name, table, *described, workspace, markers)

    @classmethod
    def stored(cls, results: ResultsFolder, slide: str) -> "SlideCells":
        """A slide of a finished run, levelled as it was there."""
        table, workspace = results.table_path("cells", slide), InMemory(get_backend("numpy"))
        opened = cls.open(0, results.record(slide), table, workspace)
        return replace(opened, levellings=results.normalization.slides[slide].levellings)

    @property
    def markers(self) -> list[str]:
        return [channel.name for channel in self.channels if channel.marker]

    def values(self, names: list[str], rows: np.ndarray) -> np.ndarray:
        """Cells by channels, each in the compartment where it is judged."""
        columns = [name + SUFFIXES[self.compartments[name]] for name in names]
        return read_values(self.table, columns, rows)

    def sample_index(self) -> np.ndarray:
        """Each cell's place in `samples`, or -1."""
        return index_in(self.samples, read_text(self.table, "Sample"))

    def reasons(self) -> np.ndarray:
        """Each cell's place in REASONS, once the slide is screened."""
        return np.array(self.workspace.load(("reasons", self.number)))

    def pick_subsample(
        self, place: int, usable: np.ndarray, markers: list[str], limit: int
    ) -> None:
        """Save the cells that stand for a sample, in the columns of the cohort's `markers`."""
        values = self.in_columns(markers, usable)
        picked = values[representative(values, limit)]
        self.workspace.save(("subsample", self.number, place), picked)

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
        """Each sample's name, its usable rows and their marker values, levelled."""
        xy = self.positions() if self.levellings else None
        for sample, rows, values in self.by_sample(
            self.sample_index(), self.reasons(), self.markers
        ):
            if xy is not None and sample in self.levellings:
                self.levellings[sample].apply(self.markers, values, xy.take(rows, axis=0))
            yield sample, rows, values

    def over_nucleus(
        self, markers: list[str], sample: str, rows: np.ndarray, xy: np.ndarray | None
    ) -> OverNucleus:
        """For those markers and those cells of a sample, which lie at `xy`.

        A large sample's means are read a marker at a time.
        """
        stored, inner = set(column_names(self.table)), SUFFIXES["nucleus"]
        columns = [
            m + inner if m + inner in stored and self.compartments.get(m) != "nucleus" else None
            for m in markers
        ]
        is_held = any(columns) and len(rows) * len(columns) <= _HELD_VALUES // 4
        held = read_values(self.table, columns, rows) if is_held else None

        def means(place: int, some: np.ndarray) -> np.ndarray | None:
            if not columns[place]:
                return None
            if held is None:
                values = read_values(self.table, [columns[place]], rows[some])
            else:
                values = held[some, place, None]
            if xy is not None and sample in self.levellings:
                self.levellings[sample].apply([markers[place]], values, xy.take(some, axis=0))
            return values[:, 0]

        return means

    def positions(self) -> np.ndarray | None:
        return read_positions(self.table, np.arange(self.count))

    def by_sample(
        self, index: np.ndarray, reasons: np.ndarray, names: list[str]
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Samples are read a few at a time, so a table of many is never whole in memory."""
        members = rows_by_index(np.where(reasons == 0, index, -1), len(self.samples))
        order, edges = np.concatenate([index[:0], *members]), np.cumsum([0, *map(len, members)])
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
        return self.runner.map(
            function, items, advance, self.runner.fitting(len(items), largest * _BYTES_PER_VALUE)
        )
