"""Values that stand for none, and names that only look alike, in every kind of table."""

import anndata
import numpy as np
import pandas as pd
import pytest

from gpu_restore.errors import InputWarning
from gpu_restore.io.tables.table import open_table


def saved(suffix, write, **options):
    def save(frame, folder):
        getattr(frame, write)(folder / f"a.{suffix}", index=False, **options)
        return folder / f"a.{suffix}"

    return save


def annotated(frame, folder):
    frame = frame.rename(index=lambda row: str(row + 1))
    return anndata.AnnData(frame[["CD3", "CD20"]], frame.drop(columns=["CD3", "CD20"]))


KINDS = {
    "text": saved("csv", "to_csv"),
    "workbook": saved("xlsx", "to_excel"),
    "Parquet": saved("parquet", "to_parquet"),
    "DataFrame": lambda frame, folder: frame,
    "AnnData": annotated,
}
every_kind = pytest.mark.parametrize("save", KINDS.values(), ids=KINDS)


def cells(**columns):
    values = {"CD3": [1.5, 2.5, 3.5], "CD20": [4.5, 5.5, 6.5], "x": [1.0, 2, 3], "y": [4.0, 5, 6]}
    return pd.DataFrame(values | columns)


@every_kind
@pytest.mark.parametrize("fill", [3e38, -3.4028235e38, 1e30])
def test_a_no_data_fill_is_missing(tmp_path, save, fill):
    frame = cells(CD3=[1.5, fill, 1e12], x=[fill, 2, 3])
    table = open_table(save(frame, tmp_path))
    assert [channel.name for channel in table.channels] == ["CD3", "CD20"]
    np.testing.assert_array_equal(table.read()["CD3"], [1.5, np.nan, 1e12])
    np.testing.assert_array_equal(table.read()["X_centroid"], [np.nan, 2, 3])


@pytest.mark.parametrize("kind", ["text", "workbook"])
@pytest.mark.parametrize("error", ["#N/A", "#REF!", "#VALUE!"])
def test_a_spreadsheet_error_in_a_table_is_missing(tmp_path, kind, error):
    frame = cells(CD3=[1.5, error, 3.5], Sample=["a", "a", error], note=[error, "b", "c"])
    frame = frame.astype(object).reindex(range(4), fill_value=error)  # a formula filled too far
    with pytest.warns(InputWarning, match="line 4: the sample is blank"):
        found = open_table(KINDS[kind](frame, tmp_path)).read()
    np.testing.assert_array_equal(found["CD3"], [1.5, np.nan, 3.5])
    assert found["Sample"].isna().tolist() == [False, False, True]
    assert found["note"].isna().tolist() == [True, False, False]


@every_kind
@pytest.mark.parametrize("dtype", [object, "category"])
def test_sample_names_that_look_alike_are_one(tmp_path, save, dtype):
    name = "M\u00fcller 12"
    spaces, unseen = "\u00a0\u202f\u2009\u3000\t ", "\u200b\u200e\u202c\u2060\ufeff\u00ad"
    names = [name, name.replace("\u00fc", "u\u0308"), name.replace(" ", "  "), name + "\u200d"]
    names += [name.replace(" ", space) for space in spaces]
    names += [name.replace("12", f"1{mark}2") for mark in unseen]
    names += [odd for pad in spaces + unseen for odd in (pad + name, name + pad)]
    frame = cells().sample(len(names) + 1, replace=True, random_state=0, ignore_index=True)
    frame["Sample"] = pd.Series([*names, "M\u00fcller 1 2"], dtype=dtype)
    found = open_table(save(frame, tmp_path)).read()["Sample"]
    assert found.value_counts().to_dict() == {name: len(names), "M\u00fcller 1 2": 1}


@every_kind
def test_invisible_padding_round_a_column_s_name(tmp_path, save):
    table = open_table(save(cells(**{"\u200bSample\u00a0": ["a", "a", "b"]}), tmp_path))
    assert table.read()["Sample"].tolist() == ["a", "a", "b"]


def test_invisible_padding_round_numbers(write):
    table = open_table(write("CellID,CD3,CD20\n7\u200b,\u200e1.5,2\n8,3,4.5\u00a0\n")).read()
    assert table.values.tolist() == [[7, 1.5, 2], [8, 3, 4.5]]


@pytest.mark.parametrize("pad", ["\u200b", "\u200e", "\u00ad", "\u2060", "\u00a0"])
@pytest.mark.parametrize(("rows", "shift"), [(1, 0), (100_000, 0), (100_000, 1)])
def test_odd_characters_leave_a_file_utf_8(write, pad, rows, shift):
    """Also a file so long that only its start is looked at, wherever that ends."""
    text = f"CD3,CD20,Sample{' ' * shift}\n1.5,2,a\n" + f"3.5,4.5,a{pad}\n" * rows
    assert open_table(write(text)).read()["Sample"].value_counts().to_dict() == {"a": rows + 1}
