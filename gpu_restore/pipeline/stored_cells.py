"""One slide's stored cells, as the stages after measuring read them."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.channel import SUFFIXES, Channel
from gpu_restore.io.cell_files import column_names, read_column, read_values
from gpu_restore.io.folder import file_name
from gpu_restore.pipeline.sampling import IGNORED
from gpu_restore.pipeline.store import Record
from gpu_restore.qc.linear import scale_warning
from gpu_restore.qc.loss import dna_ratios, lost_cells
from gpu_restore.restore import compartment_of

# Why a cell is left out; a cell's reason is an index into this.
REASONS = ("", "outside every sample", IGNORED, "lost in a cycle")
_OUTSIDE, _IGNORED, _LOST = 1, 2, 3
_LOOK = 20_000  # cells that are enough to tell a logged table
_HELD_VALUES = 25_000_000


@dataclass(frozen=True)
class StoredCells:
    slide: str
    path: Path
    channels: list[Channel]
    compartments: dict[str, str]  # where each channel is judged
    samples: list[str]
    count: int
    key: str
    work: Path

    @classmethod
    def open(cls, record: Record, path: Path, work: Path) -> "StoredCells":
        channels = [Channel(**fields) for fields in record["channels"]]
        columns = set(column_names(path))
        compartments = {
            c.name: compartment_of(c, [part for part in SUFFIXES if c.column(part) in columns])
            for c in channels
        }
        described = record["samples"], record["cells"], record["table_key"]
        return cls(record["name"], path, channels, compartments, *described, work)

    @property
    def markers(self) -> list[str]:
        return [channel.name for channel in self.channels if channel.marker]

    def values(self, names: list[str], rows: np.ndarray) -> np.ndarray:
        """Cells by channels, each in the compartment where it is judged."""
        columns = [name + SUFFIXES[self.compartments[name]] for name in names]
        return read_values(self.path, columns, rows)

    def sample_index(self) -> np.ndarray:
        """Each cell's place in `samples`, or -1."""
        names = pa.array(self.samples, pa.string())
        return pc.index_in(read_column(self.path, "Sample"), names).fill_null(-1).to_numpy()

    def scratch_path(self, kind: str) -> Path:
        return self.work / f"{file_name(self.slide)}.{kind}.npy"

    def reasons(self) -> np.ndarray:
        """What `screen` found."""
        return np.load(self.scratch_path("reasons"))

    def subsamples(self) -> list[np.ndarray]:
        """The cells that were stored to stand for each sample, in the cohort's markers."""
        with self.scratch_path("subsample").open("rb") as file:
            return [np.load(file) for _ in self.samples]

    def usable(self) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each sample's name, its usable rows and their marker values."""
        return self._by_sample(self.sample_index(), self.reasons(), self.markers)

    def screen(self) -> Record:
        """Find the cells to leave out, for `reasons`; return their counts and any warning."""
        index = self.sample_index()
        reasons = np.where(index < 0, _OUTSIDE, 0).astype(np.int8)
        if "Excluded" in column_names(self.path):
            ignored = pc.equal(read_column(self.path, "Excluded").cast(pa.string()), IGNORED)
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
        np.save(self.scratch_path("reasons"), reasons)
        counts = np.bincount(reasons, minlength=len(REASONS)).tolist()
        excluded = {reason: n for reason, n in zip(REASONS, counts, strict=True) if reason and n}
        return {"excluded": excluded, "warnings": [note] if note else []}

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
