"""Cell tables whose columns have types: DataFrames and Parquet files."""

import hashlib
import json
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpu_restore.host import on_host, wait_for
from gpu_restore.io.paths import file_fingerprint
from gpu_restore.io.sheets.numerals import Notation, is_missing
from gpu_restore.io.sheets.sheet import as_text, with_index
from gpu_restore.io.sheets.text_files import unreadable
from gpu_restore.io.tables.cell_files import open_stored
from gpu_restore.io.tables.source import HEAD_ROWS, is_call, mostly_numbers
from gpu_restore.markers.channel import Channel


class FrameSource:
    def __init__(self, frame: pd.DataFrame, origin: Path | str = "The DataFrame") -> None:
        """`origin` is the file that the table is in, or else what to call it."""
        self.frame, self.origin, self.where = with_index(frame), origin, str(origin)
        self.names = [as_text(name) for name in self.frame.columns]
        self.candidates = len(self.names)

    def column(self, index: int) -> pd.Series:
        return self.frame.iloc[:, index]

    def head(self, index: int) -> pd.Series:
        return self.frame.iloc[:HEAD_ROWS, index]

    def first(self, column: int) -> str:
        return next(map(as_text, self.head(column)), "")

    def numbers(self, column: int) -> np.ndarray:
        return pd.to_numeric(self.head(column), errors="coerce").to_numpy(float, na_value=np.nan)

    def at(self, row: int) -> str:
        return f"{self.where}, row {row + 1}"

    def fingerprint(self) -> str:
        if isinstance(self.origin, Path):
            return file_fingerprint(self.origin)
        digest = hashlib.sha256(repr(self.names).encode())
        for index in range(len(self.names)):
            hashes = pd.util.hash_pandas_object(_storable(self.column(index)), index=False)
            digest.update(hashes.to_numpy().tobytes())
        return digest.hexdigest()

    def measured(self, columns: Sequence[int]) -> list[int]:
        return [index for index in columns if self._is_measured(index)]

    def _is_measured(self, index: int) -> bool:
        head = self.head(index)
        if isinstance(head.dtype, pd.CategoricalDtype) or head.dtype.kind not in "iufOU":
            return False
        if head.dtype.kind in "OU":
            texts = (text for text in map(as_text, self.column(index)) if not is_missing(text))
            return mostly_numbers(list(islice(texts, HEAD_ROWS)))
        if not np.isin(head.dropna().to_numpy(float), [0, 1]).all():
            return True
        return not is_call(self.column(index).to_numpy(float, na_value=np.nan))

    def load(self, numbers: Collection[int], texts: Collection[int]) -> dict[int, pd.Series]:
        # Text first: its conversion takes the most room, and the numbers do not yet fill it.
        columns = {}
        for i in set(range(len(self.names))) - set(numbers):
            columns[i] = _storable(self.column(i))
            pa.default_memory_pool().release_unused()
        columns |= zip(numbers, map(self._floats, numbers), strict=True)
        return dict(sorted(columns.items()))

    def _floats(self, index: int) -> pd.Series:
        column = self.column(index)
        if column.dtype.kind in "iufb":
            single = column.dtype.kind == "f" and np.dtype(column.dtype.type).itemsize <= 4
            values = column.to_numpy(np.float32 if single else np.float64, na_value=np.nan)
        else:
            texts = [as_text(value) for value in column]
            values = Notation.of(texts, ",").numbers(
                texts, lambda row: f"{self.at(row)}, column {self.names[index]}"
            )
        return pd.Series(values, copy=False)


class ParquetSource(FrameSource):
    """Holds the first rows only, and reads a column when it is asked for."""

    def __init__(self, path: Path) -> None:
        try:
            with open_stored(path, buffer_size=1 << 16) as file:
                schema, self._index = file.schema_arrow, file.metadata
                head = next(file.iter_batches(HEAD_ROWS), schema.empty_table())
            ours = (schema.metadata or {}).get(b"gpu_restore")
            self.channels = ours and [Channel(**c) for c in json.loads(ours)["channels"]]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise unreadable(path, error) from None
        super().__init__(head.to_pandas(ignore_metadata=True), path)
        self.stored, self.rows = schema.names, self._index.num_rows

    def column(self, index: int) -> pd.Series:
        name = self.stored[index]
        try:
            with open_stored(Path(self.origin), metadata=self._index, buffer_size=1 << 20) as file:
                table = file.read([name], use_threads=False)
        except (OSError, pa.ArrowException) as error:
            raise unreadable(self.origin, error) from None
        return table.column(self.stored[:index].count(name)).to_pandas()


def dense(matrix: Any) -> np.ndarray:
    wait_for(matrix)
    sparse_on_disk = hasattr(matrix, "to_memory")
    return on_host(matrix.to_memory() if sparse_on_disk else matrix)


def _storable(column: pd.Series) -> pd.Series:
    """Mixed or arbitrary objects, and what only pandas knows how to read, become text."""
    if isinstance(column.dtype, pd.SparseDtype):
        column = column.sparse.to_dense()
    elif column.dtype == np.longdouble:  # which Arrow lacks, as it does the other byte order
        column = column.astype(float)
    elif isinstance(column.dtype, np.dtype) and not column.dtype.isnative:
        column = column.astype(column.dtype.newbyteorder())
    categorical = isinstance(column.dtype, pd.CategoricalDtype)
    kind = pd.api.types.infer_dtype(column.cat.categories if categorical else column, skipna=True)
    if kind == "mixed-integer-float":
        return column.astype(float)
    if kind.startswith("mixed") or kind in ("unknown-array", "complex", "interval", "period"):
        return column.astype(object).map(lambda value: as_text(value) or None)
    return column
