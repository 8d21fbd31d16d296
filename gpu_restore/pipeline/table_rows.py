"""From the windows' partial sums to the rows of a cell table, a range of ids to a task."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpu_restore.cells.measure import Sums, features, merge
from gpu_restore.io.cell_files import Batch, numbers
from gpu_restore.window import Window

_ROWS = 32768


class Range(NamedTuple):
    number: int
    parts: list[tuple[Window, slice]]  # the rows of each window's sums that fall in it


def store_sums(work: Path, window: Window, ids: np.ndarray, sums: Sums) -> None:
    """A record for each of the sorted ids, so that any range can be read without the rest."""
    fields = {"id": ids, **sums._asdict()}
    records = np.empty(len(ids), [(name, a.dtype, a.shape[1:]) for name, a in fields.items()])
    for name, array in fields.items():
        records[name] = array
    np.save(_sums_path(work, window), records)


def plan_ranges(ids: Mapping[Window, np.ndarray]) -> list[Range]:
    """At least one, since a table with no cells still has its columns."""
    if not ids:
        return [Range(0, [])]
    # A cell on a seam is counted twice here, which only makes its range a little shorter.
    firsts = np.unique(np.sort(np.concatenate(list(ids.values())))[::_ROWS])
    ranges = [Range(number, []) for number in range(len(firsts))]
    for window, own in ids.items():
        edges = np.append(np.searchsorted(own, firsts), len(own))
        for number in np.flatnonzero(np.diff(edges)):
            ranges[number].parts.append((window, slice(*edges[number : number + 2].tolist())))
    return ranges


def store_rows(
    work: Path, names: Sequence[str], compartments: bool, id_type: type, rows: Range
) -> None:
    stored = [np.load(_sums_path(work, window), mmap_mode="r")[part] for window, part in rows.parts]
    parts = [Sums(*(np.asarray(records[field]) for field in Sums._fields)) for records in stored]
    ids, sums = merge([records["id"] for records in stored], parts)
    columns = {"CellID": ids.astype(id_type), **features(sums, names, compartments)}
    batch = pa.RecordBatch.from_arrays(list(map(numbers, columns.values())), names=list(columns))
    with pa.ipc.new_file(str(_rows_path(work, rows.number)), batch.schema) as file:
        file.write_batch(batch)


def load_rows(work: Path, count: int) -> Iterator[Batch]:
    for number in range(count):
        with pa.memory_map(str(_rows_path(work, number))) as file:
            batch = pa.ipc.open_file(file).get_batch(0)
        yield dict(zip(batch.schema.names, batch.columns, strict=True))


def _sums_path(work: Path, window: Window) -> Path:
    return work / f"sums-{window.y0}-{window.x0}.npy"


def _rows_path(work: Path, number: int) -> Path:
    return work / f"rows-{number}.arrow"
