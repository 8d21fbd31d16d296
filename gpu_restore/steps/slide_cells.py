"""One slide's measured cells, as the stages after measuring read them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gpu_restore.backends.protocol import Item, Map, Result
from gpu_restore.calls import IGNORED
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance, ignore
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import SlideRecord
from gpu_restore.io.tables.cell_files import (
    CellTable,
    by_group,
    column_names,
    index_in,
    read_text,
    read_values,
    rows_by_index,
)
from gpu_restore.markers.channel import SUFFIXES
from gpu_restore.phenotype.evidence import OverNucleus
from gpu_restore.qc.levelling import Levelling
from gpu_restore.restore import compartment_of

# Why a cell is left out; a cell's reason is an index into this.
REASONS = ("", "outside every sample", IGNORED, "lost in a cycle", "artefact")
_HELD_VALUES = 25_000_000


@dataclass(frozen=True)
class SlideCells:
    record: SlideRecord
    table: CellTable
    compartments: dict[str, str]  # where each channel is judged
    # Once the slide is screened:
    levellings: dict[str, Levelling] = field(default_factory=dict)
    reasons: np.ndarray = field(default_factory=lambda: np.empty(0, np.int8))
    suspect_rows: np.ndarray = field(default_factory=lambda: np.empty(0, int))

    @classmethod
    def open(cls, record: SlideRecord, table: CellTable) -> "SlideCells":
        columns = set(column_names(table))
        compartments = {
            c.name: compartment_of(c, [part for part in SUFFIXES if c.column(part) in columns])
            for c in record.channels
        }
        return cls(record, table, compartments)

    @classmethod
    def stored(cls, results: ResultsFolder, slide: str) -> "SlideCells":
        """A slide of a finished run, levelled as it was there."""
        opened = cls.open(results.record(slide), results.table_path("cells", slide))
        return replace(opened, levellings=results.normalization.slides[slide].levellings)

    @property
    def markers(self) -> list[str]:
        return self.record.markers

    @property
    def samples(self) -> list[str]:
        return self.record.samples

    def values(self, names: list[str], rows: np.ndarray, each: Map = map) -> np.ndarray:
        """Cells by channels, each in the compartment where it is judged."""
        columns = [name + SUFFIXES[self.compartments[name]] for name in names]
        return read_values(self.table, columns, rows, each)

    def sample_index(self) -> np.ndarray:
        """Each cell's place in `samples`, or -1."""
        return index_in(self.samples, read_text(self.table, "Sample"))

    def in_columns(self, markers: list[str], values: np.ndarray) -> np.ndarray:
        """Values of this slide's markers in the cohort's order, NaN for those that it lacks."""
        if self.markers == markers:
            return values
        spread = np.full((len(values), len(markers)), np.nan, order="F")
        spread[:, [markers.index(marker) for marker in self.markers]] = values
        return spread

    def over_nucleus(
        self, markers: Sequence[str], sample: str, rows: np.ndarray, xy: np.ndarray | None
    ) -> OverNucleus:
        """For those markers and those cells of a sample, which lie at `xy`."""
        stored, inner = set(column_names(self.table)), SUFFIXES["nucleus"]
        own = [m for m in markers if m + inner in stored and self.compartments.get(m) != "nucleus"]
        values = read_values(self.table, [marker + inner for marker in own], rows, dtype=np.float32)
        if xy is not None and sample in self.levellings:
            self.levellings[sample].apply(own, values, xy)
        return dict(zip(own, values.T, strict=True))

    def by_sample(
        self, reasons: np.ndarray, read: Callable[[np.ndarray], np.ndarray], xy: np.ndarray | None
    ) -> Iterator[tuple[str, np.ndarray, np.ndarray, np.ndarray | None]]:
        """Each sample's name, and the rows, values and positions of its cells with no reason.

        Samples are read a few at a time, so a table of many is never whole in memory.
        """
        index = np.where(reasons == 0, self.sample_index(), -1)
        members = dict(zip(self.samples, rows_by_index(index, len(self.samples)), strict=True))
        for sample, values in by_group(members, read, _HELD_VALUES // len(self.record.channels)):
            rows = members[sample]
            yield sample, rows, values, None if xy is None else xy.take(rows, axis=0)


def each_slide_table(
    function: Callable[[Item], Result],
    items: Sequence[Item],
    slides: Sequence[SlideCells],
    executor: Executor,
    advance: Advance = ignore,
) -> list[Result]:
    """For tasks that each hold the values of one of the slides: no more at once than fit."""
    return executor.distribute(function, items, advance, max(s.record.task_bytes for s in slides))
