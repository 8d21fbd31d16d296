"""Our Parquet tables: written a batch at a time, read a column at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain, product
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpu_restore.backends.protocol import Map
from gpu_restore.markers.channel import Channel
from gpu_restore.window import batched_by, blocks

Batch = dict[str, pa.Array]
CellTable: TypeAlias = Path | pa.Table  # stored, or in memory for a single step
CENTROID = ["X_centroid", "Y_centroid"]
APART = ["X_centroid_apart", "Y_centroid_apart"]  # see `fields.py`
GROUP_ROWS = 131_072  # the most in a row group, which is the least that can be read
_READ_VALUES = 2_000_000  # at a time


def numbers(values: np.ndarray) -> pa.Array:
    """Wraps the buffer itself: `pa.array` would spend half a second importing pandas."""
    values = np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def text(names: Sequence[str], index: np.ndarray) -> pa.Array:
    """`names[index]` as a column, null where the index is -1."""
    encoded = [name.encode() for name in names]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    options = pa.Array.from_buffers(pa.string(), len(names), buffers)
    options = pa.concat_arrays([options, pa.nulls(1, pa.string())])
    return options.take(numbers(np.where(index < 0, len(names), index)))


def write_table(
    batches: Iterable[Mapping[str, pa.Array]], path: Path, channels: Sequence[Channel] = ()
) -> int:
    """Write at least one batch, and count the rows. The channels travel in the file."""
    tables = (pa.Table.from_arrays(list(b.values()), names=list(b)) for b in batches)
    first = next(tables)
    described = json.dumps({"channels": [asdict(channel) for channel in channels]})
    # A missing measurement is NaN, and a column that cannot be null is written twice as fast.
    fields = [
        field.with_nullable(column.null_count > 0 or not pa.types.is_floating(field.type))
        for field, column in zip(first.schema, first.columns, strict=True)
    ]
    schema = pa.schema(fields, {"gpu_restore": described} if channels else {})
    # Measurements neither repeat nor compress; trying would take ten times as long.
    others = [field.name for field in schema if not pa.types.is_floating(field.type)]
    count = 0
    with pq.ParquetWriter(
        path, schema, compression="none", use_dictionary=others, write_statistics=others
    ) as writer:
        for table in chain([first], tables):
            writer.write_table(pa.Table.from_arrays(table.columns, schema=schema), GROUP_ROWS)
            count += table.num_rows
    return count


def is_whole(path: Path) -> bool:
    """False for a table that is missing, or that a copy cut short: Parquet ends in its index."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        file.seek(max(4, path.stat().st_size - 4))
        return file.read() == b"PAR1"


def read_batches(path: Path) -> Iterator[Batch]:
    """A table by its row groups; even an empty one has one."""
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            table = file.read_row_group(group)
            yield dict(zip(table.column_names, table.columns, strict=True))


def open_stored(path: Path, **options: Any) -> pq.ParquetFile:
    """To be read on this thread: handing each read to Arrow's own takes longer than it saves."""
    return pq.ParquetFile(path, pre_buffer=False, **options)


def column_names(table: CellTable) -> list[str]:
    return pq.read_schema(table).names if isinstance(table, Path) else table.column_names


def read_column(table: CellTable, name: str, **options: Any) -> pa.ChunkedArray:
    if not isinstance(table, Path):
        return table[name]
    with open_stored(table, **options) as file:
        return file.read([name], use_threads=False).column(name)


def read_text(table: CellTable, name: str) -> pa.ChunkedArray:
    """A column of a few different texts. From a file it comes as their numbers, which is faster."""
    return read_column(table, name, read_dictionary=[name])


def read_values(
    table: CellTable,
    names: Sequence[str | None],
    rows: np.ndarray | None = None,
    each: Map = map,
    dtype: type = float,
) -> np.ndarray:
    """Those columns, of all rows or some, in Fortran order; NaN for a name of None."""
    index = pq.read_metadata(table) if isinstance(table, Path) else None
    sizes = [index.row_group(i).num_rows for i in range(index.num_row_groups)] if index else []
    starts = np.cumsum([0, *sizes] if isinstance(table, Path) else [0, len(table)])
    rows = np.arange(starts[-1]) if rows is None else rows
    if len(rows) and not 0 <= rows.min() <= rows.max() < starts[-1]:
        raise IndexError(f"Rows {rows.min()} to {rows.max()} of a table that has {starts[-1]}")
    values: np.ndarray = np.empty((len(rows), len(names)), dtype, "F")
    order = None if is_rising(rows) else np.argsort(rows, kind="stable")
    edges = rows.searchsorted(starts, sorter=order)

    def fill(part: tuple[int, slice]) -> None:
        """Copy the wanted rows of one row group, in some of the columns."""
        group, some = part
        here: Any = slice(*edges[group : group + 2])
        own = rows[here if order is None else (here := order[here])] - starts[group]
        if order is None and len(own) == starts[group + 1] - starts[group]:
            own = slice(None)  # the whole row group, which is copied twice as fast
        found: Any = table
        if isinstance(table, Path):
            with open_stored(table, metadata=index) as file:
                wanted = list(dict.fromkeys(filter(None, names[some])))
                found = file.read_row_group(group, wanted, use_threads=False)
        for column, name in enumerate(names[some], some.start):
            values[here, column] = np.nan if name is None else found[name].to_numpy()[own]

    columns = blocks(len(names), max(1, _READ_VALUES // max([1, *sizes])))
    list(each(fill, product(np.flatnonzero(np.diff(edges)).tolist(), columns)))
    return values


def index_in(names: Sequence[str], column: pa.ChunkedArray) -> np.ndarray:
    """Each text's place in `names`, or -1."""
    places, found = {name: place for place, name in enumerate(names)}, [np.empty(0, np.int32)]
    for chunk in column.dictionary_encode().chunks:
        own = [places.get(name, -1) for name in chunk.dictionary.to_pylist()]
        found.append(np.array([*own, -1], np.int32).take(chunk.indices.fill_null(-1).to_numpy()))
    return np.concatenate(found)


def rows_by_index(index: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows that have each index from 0 up to `count`, in their order. -1 is for none."""
    order = np.argsort(index.astype(np.int16), kind="stable")  # 16 bits get a radix sort
    return np.split(order, np.cumsum(np.bincount(index + 1, minlength=count + 1))[:-1])[1:]


def read_positions(table: CellTable, rows: np.ndarray | None = None) -> np.ndarray | None:
    """Rows of x and y, on one plane for each sample; None if the table has no positions."""
    stored = set(column_names(table))
    names = APART if set(APART) <= stored else CENTROID
    return read_values(table, names, rows) if set(names) <= stored else None


def is_rising(rows: np.ndarray) -> bool:
    return bool((rows[1:] > rows[:-1]).all())


def by_group(
    members: Mapping[str, np.ndarray], read: Callable[[np.ndarray], np.ndarray], most_rows: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Each group's name, and what `read` gives for its rows. Small groups share one read."""
    for names in batched_by(members, [len(rows) for rows in members.values()], most_rows):
        start = 0
        values = read(np.concatenate([members[name] for name in names]))
        for name in names:
            yield name, np.asfortranarray(values[start : (start := start + len(members[name]))])
