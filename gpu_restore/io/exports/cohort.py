"""A cohort's cells as every export sees them: one set of columns, a batch of rows at a time."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_restore.channel import SUFFIXES
from gpu_restore.io.results import ResultsFolder

ROWS = 65536
CENTROIDS = ["X_centroid", "Y_centroid"]
_CALLS = ("Cluster", "CellType", "Excluded")


class Note(NamedTuple):
    """A column about the cells that is not an intensity."""

    origin: str  # "cells", "normalized", "metadata", "slide" or "imageid"
    name: str


class Cohort:
    def __init__(self, results: ResultsFolder) -> None:
        self.results = results
        self.markers = results.markers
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
        ours = [Note("cells", name) for name in CENTROIDS if name in carried]
        theirs = [
            Note("cells", name)
            for name in carried
            if name not in ("CellID", "Sample", *CENTROIDS, *called.intersection(_CALLS))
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

    def note(self, slide: str, note: Note) -> pd.Series:
        """One note of one slide's cells."""
        part, name = self._source(note)
        if name not in self._stored[part, slide]:
            part, name = "cells", "Sample"
        table = pq.read_table(self.results.table_path(part, slide), columns=[name])
        return self.note_in({part: _frame(table)}, slide, note)

    def note_in(self, batch: dict[str, pd.DataFrame], slide: str, note: Note) -> pd.Series:
        """The same, of a batch. Text is categorical, and what a slide lacks is NaN."""
        part, name = self._source(note)
        if name not in self._stored[part, slide]:
            return pd.Series(np.nan, batch["cells"].index)
        values = batch[part][name]
        if note.origin == "slide":
            return pd.Series(pd.Categorical.from_codes(np.zeros(len(values), int), [slide]))
        if note.origin == "imageid":  # scimap stops at a cell without one
            return values.astype(object).fillna(f"{slide}_outside").astype("category")
        if note.origin == "metadata":
            known = self.results.info["metadata"]
            given = {s: known.get(s, {}).get(note.name) for s in values.cat.categories}
            return values.astype(object).map(given).astype("category")
        if note == ("normalized", "Cluster"):
            names = [str(number) for number in range(values.to_numpy().max(initial=-1) + 1)]
            return pd.Series(pd.Categorical.from_codes(values, names))
        return values

    def batches(self, slide: str) -> Iterator[dict[str, pd.DataFrame]]:
        """The same rows of the slide's `cells` and, if it has them, `normalized` tables."""
        tables = (_tables(self.results.table_path(part, slide)) for part in self._parts)
        for frames in zip(*tables, strict=True):
            yield dict(zip(self._parts, map(_frame, frames), strict=True))

    def intensities(self, cells: pd.DataFrame, slide: str, names: Sequence[str]) -> pd.DataFrame:
        """Those channels in the compartment where each was judged; NaN where the panel lacks it."""
        judged = (
            self.results.normalization.compartments[slide] if self.results.is_normalized else {}
        )
        columns = {}
        for channel in self.results.channels(slide):
            stored = (part for part in SUFFIXES if channel.column(part) in cells)
            columns[channel.name] = cells[channel.column(judged.get(channel.name) or next(stored))]
        return pd.DataFrame(columns).reindex(columns=names)

    @staticmethod
    def _source(note: Note) -> tuple[str, str]:
        return note if note.origin in ("cells", "normalized") else ("cells", "Sample")


def safe_key(name: str) -> str:
    """A name that HDF5 and SpatialData take as a key."""
    return re.sub(r"[^\w.-]+", "_", name).strip("_.") or "column"


def _free(name: str, used: set[str]) -> str:
    others = (f"{name}_input" + (f"_{n}" if n > 1 else "") for n in itertools.count(1))
    name = next(n for n in itertools.chain([name], others) if n.casefold() not in used)
    used.add(name.casefold())
    return name


def _frame(table: pa.Table) -> pd.DataFrame:
    return table.to_pandas(strings_to_categorical=True, ignore_metadata=True, use_threads=False)


def _tables(path: object) -> Iterator[pa.Table]:
    """Exactly `ROWS` at a time until the last, whatever the file's row groups are."""
    with pq.ParquetFile(path) as file:
        held = file.schema_arrow.empty_table()
        for batch in file.iter_batches(ROWS, use_threads=False):
            held = pa.concat_tables([held, pa.Table.from_batches([batch], held.schema)])
            if len(held) >= ROWS:
                yield held.slice(0, ROWS)
                held = held.slice(ROWS)
        if len(held):
            yield held
