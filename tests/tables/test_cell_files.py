import numpy as np
import pyarrow as pa
import pytest

from gpu_restore.executor.opening import open_executor
from gpu_restore.io.tables import cell_files
from gpu_restore.io.tables.cell_files import (
    index_in,
    numbers,
    read_text,
    read_values,
    text,
    write_table,
)

RNG = np.random.default_rng(0)
VALUES, INDEX = RNG.normal(size=(1000, 3)), RNG.integers(-1, 3, 1000)


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.setattr(cell_files, "GROUP_ROWS", 64)
    monkeypatch.setattr(cell_files, "_READ_VALUES", 200)
    batch = {name: numbers(column) for name, column in zip("abc", VALUES.T, strict=True)}
    write_table([batch | {"Sample": text(["x", "y", "z"], INDEX)}], tmp_path / "a.parquet")
    return tmp_path / "a.parquet"


@pytest.mark.parametrize(
    "rows",
    [
        *(np.arange(1000), np.arange(192, 384), np.arange(0), np.array([999]), np.array([3, 990])),
        *(np.array([5, 7, 6, 8]), np.array([70, 70, 72]), RNG.permutation(1000)),
        np.flatnonzero(RNG.random(1000) < 0.3),
    ],
)
def test_any_rows_are_read_across_row_groups(table, rows):
    with open_executor("numpy", 3) as executor:
        found = read_values(table, ["c", None, "a", "c"], rows, executor.map)
    np.testing.assert_array_equal(found, VALUES[rows][:, [2, 0, 0, 2]] * [1, np.nan, 1, 1])


@pytest.mark.parametrize("rows", [[-1, 5], [5, 1000]])
def test_rows_outside_the_table_are_refused(table, rows):
    with pytest.raises(IndexError):
        read_values(table, ["a"], np.array(rows))


def test_texts_are_numbered_alike_from_a_file_and_from_memory(table):
    expected = np.array([1, -1, 0, -1])[INDEX]
    for source in (table, pa.table({"Sample": text(["x", "y", "z"], INDEX)})):
        np.testing.assert_array_equal(index_in(["z", "x"], read_text(source, "Sample")), expected)
