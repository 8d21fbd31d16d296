"""A cohort's cells as every export sees them: one set of columns, a batch of rows at a time.

Columns stay in Arrow, since a DataFrame for each of thousands of small slides would cost more than
their cells do.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import CENTROID, numbers, text
from gpu_restore.markers.channel import SUFFIXES

ROWS = 65536
_CALLS = ("Cluster", "CellType", "Zone", "Excluded")
SameRows = Mapping[str, pa.Table]  # of a slide's "cells" and "normalized" tables


class Note(NamedTuple):
    """A column about the cells that is not an intensity."""

    origin: str  # "cells", "normalized", "metadata", "slide" or "imageid"
    name: str

    @property
    def source(self) -> tuple[str, str]:
        """The stored table and column that it is made from."""
        return self if self.origin in ("cells", "normalized") else ("cells", "Sample")


class Cohort:
    def __init__(self, results: ResultsFolder) -> None:
        self.results = results
        self.markers, self._samples = results.markers, set(results.samples)
        self.channels = list(
            dict.fromkeys(c.name for slide in results.slides for c in results.channels(slide))
        )
        self._parts = ("cells", "normalized") if results.is_normalized else ("cells",)
        self._stored = {
            (part, slide): pq.read_schema(results.table_path(part, slide)).names
            for part in self._parts
            for slide in results.slides
        }

    def notes(
        self, taken: Sequence[str] = (), clean: Callable[[str], str] = str
    ) -> dict[str, Note]:
        """Each note by its name in an export: `clean`ed, and like no other in any letter case."""
        carried: dict[str, None] = {}
        for slide in self.results.slides:
            own = {c.column(part) for c in self.results.channels(slide) for part in SUFFIXES}
            carried.update(dict.fromkeys(n for n in self._stored["cells", slide] if n not in own))
        called = set().union(*(v for (part, _), v in self._stored.items() if part == "normalized"))
        ours = [Note("cells", name) for name in CENTROID if name in carried]
        theirs = [
            Note("cells", name)
            for name in carried
            if name not in ("CellID", "Sample", *CENTROID, *called.intersection(_CALLS))
        ]
        calls = [Note("cells", "Sample"), Note("imageid", "imageid"), Note("slide", "Slide")]
        calls += [Note("normalized", name) for name in _CALLS if name in called]
        given = [Note("metadata", name) for name in self.results.metadata.columns[1:]]
        # Ours are named first, so that it is the user's column that gives way in a clash.
        names: dict[Note, str] = {}
        used = {name.casefold() for name in taken}
        for note in (Note("cells", "CellID"), *ours, *calls, *theirs, *given):
            names[note] = _free(clean(note.name), used)
        return {names[n]: n for n in (Note("cells", "CellID"), *ours, *theirs, *calls, *given)}

    def read_notes(self, slide: str, notes: Sequence[Note]) -> list[pa.Array]:
        """Those notes of all of a slide's cells."""
        rows = {}
        for part, names in self._columns(slide, notes).items():
            if names:
                with pq.ParquetFile(self.results.table_path(part, slide)) as file:
                    rows[part] = file.read(names, use_threads=False)
        return [self.note_in(rows, slide, note) for note in notes]

    def note_in(self, rows: SameRows, slide: str, note: Note) -> pa.Array:
        """One note of some rows. What a slide lacks is NaN."""
        part, name = note.source
        if name not in self._stored[part, slide]:
            return numbers(np.full(len(rows["cells"]), np.nan))
        values = rows[part][name].combine_chunks()
        if note.origin == "slide":
            return text([slide], np.zeros(len(values), np.int8))
        if note.origin == "imageid":  # scimap stops at a cell without one
            outside = f"{slide}_outside"
            while outside in self._samples:  # as a region that is called "outside" is
                outside += "_"
            return values.cast(pa.string()).fill_null(outside)
        if note.origin == "metadata":
            known, samples = self.results.info["metadata"], self.results.record(slide).samples
            given = pa.array([known.get(s, {}).get(note.name) for s in samples], pa.string())
            return given.take(pc.index_in(values, pa.array(samples, pa.string())))
        if note == ("normalized", "Cluster"):
            codes = values.to_numpy()
            names = pa.array(map(str, range(codes.max(initial=-1) + 1)), pa.string())
            return pa.DictionaryArray.from_arrays(codes, names, mask=codes < 0)
        return values

    def batches(self, slide: str, notes: Sequence[Note]) -> Iterator[SameRows]:
        """A slide's intensities and normalized values, with what those notes are made from."""
        wanted = self._columns(slide, notes)
        wanted["cells"] += self._judged(slide).values()
        wanted.get("normalized", []).extend(self.markers)
        tables = (_tables(self.results.table_path(p, slide), wanted[p]) for p in self._parts)
        for same_rows in zip(*tables, strict=True):
            yield dict(zip(self._parts, same_rows, strict=True))

    def intensities(self, rows: SameRows, slide: str, names: Sequence[str]) -> list[np.ndarray]:
        """Those channels in the compartment where each was judged; NaN where the panel lacks it."""
        cells, judged = rows["cells"], self._judged(slide)
        absent = np.full(len(cells), np.nan)
        return [cells[judged[name]].to_numpy() if name in judged else absent for name in names]

    def _judged(self, slide: str) -> dict[str, str]:
        results, stored = self.results, set(self._stored["cells", slide])
        judged = results.normalization.compartments[slide] if results.is_normalized else {}
        return {
            c.name: c.column(
                judged.get(c.name) or next(p for p in SUFFIXES if c.column(p) in stored)
            )
            for c in results.channels(slide)
        }

    def _columns(self, slide: str, notes: Sequence[Note]) -> dict[str, list[str]]:
        sources = dict.fromkeys([("cells", "Sample"), *(note.source for note in notes)])
        return {
            part: [name for at, name in sources if at == part and name in self._stored[part, slide]]
            for part in self._parts
        }


def safe_key(name: str) -> str:
    """A name that HDF5 and SpatialData take as a key."""
    return re.sub(r"[^\w.-]+", "_", name).strip("_.") or "column"


def _free(name: str, used: set[str]) -> str:
    others = (f"{name}_input" + (f"_{n}" if n > 1 else "") for n in itertools.count(1))
    name = next(n for n in itertools.chain([name], others) if n.casefold() not in used)
    used.add(name.casefold())
    return name


def _tables(path: object, columns: list[str]) -> Iterator[pa.Table]:
    """Exactly `ROWS` at a time until the last, whatever the file's row groups are."""
    with pq.ParquetFile(path) as file:
        held: list[pa.RecordBatch] = []
        for batch in file.iter_batches(ROWS, columns=columns, use_threads=False):
            table = pa.Table.from_batches([*held, batch])
            if len(table) >= ROWS:
                yield table.slice(0, ROWS)
                table = table.slice(ROWS)
            held = table.to_batches()
        if sum(map(len, held)):
            yield pa.Table.from_batches(held)
