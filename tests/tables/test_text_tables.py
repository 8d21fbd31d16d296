import gzip
import io

import numpy as np
import pandas as pd
import pytest

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.tables.table import open_table
from tests.tables.saved import SAVED

CLEAN = (
    "CellID,Sample,CD3,CD8,X_centroid,Y_centroid,Area,kind\n"
    "9,001,1179.5,1.234,7.5,2.25,117,T cell\n"
    "2,NA,-1.5,,12.5,1257.75,1090,007\n"
    "9,2,3000,0.5,6,5,98,T cell\n"
)
LONG = "CellID,CD3,CD8\n" + "".join(f"{i},{i}.5,2.25\n" for i in range(1, 400))


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_cells(write, save):
    table = open_table(write(save(CLEAN)))
    assert [channel.name for channel in table.channels] == ["CD3", "CD8"]
    assert table.read().fillna({"CD8": -9}).to_dict("list") == {
        "CellID": [9, 2, 9],
        "Sample": ["001", "NA", "2"],
        "CD3": [1179.5, -1.5, 3000],
        "CD8": [1.234, -9, 0.5],
        "X_centroid": [7.5, 12.5, 6],
        "Y_centroid": [2.25, 1257.75, 5],
        "Area": [117, 1090, 98],
        "kind": ["T cell", "007", "T cell"],
    }


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("separator", "decimal"), [(",", "."), (";", ","), ("\t", ",")])
@pytest.mark.parametrize("ending", ["", " \n"], ids=["regular", "irregular"])
def test_values_survive_to_the_last_bit(tmp_path, seed, separator, decimal, ending):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.lognormal(0, 8, (500, 3)), columns=["A", "B", "Solidity"])
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    path = tmp_path / "cells.tsv.gz"
    path.write_bytes(
        gzip.compress((frame.to_csv(sep=separator, decimal=decimal) + ending).encode())
    )
    cells = open_table(path).read()
    assert list(cells) == ["CellID", "A", "B", "Unnamed: 0", "Solidity"]
    pd.testing.assert_frame_equal(cells[list(frame)], frame, check_exact=True)


@pytest.mark.parametrize(
    ("texts", "ids"),
    [
        (["70000", "4294967297"], [70000, 2**32 + 1]),
        (["1", str(2**64 - 1)], [1, 2**64 - 1]),
        (["1", str(2**70)], ["1", str(2**70)]),
        (["1.0", "2.0"], [1, 2]),
        (["001", "1"], ["001", "1"]),
        (["a-1", "1e5"], ["a-1", "1e5"]),
        (["", ""], [1, 2]),
    ],
)
def test_ids_are_kept(write, texts, ids):
    cells = open_table(write("CellID,CD3\n" + "".join(f"{t},2.5\n" for t in texts))).read()
    assert cells.CellID.tolist() == ids


def test_repeated_ids_and_blank_samples_are_pointed_out(write):
    with pytest.warns(InputWarning, match="1 ids repeat"):
        assert len(open_table(write("CellID,CD3\n1,2\n1,3\n")).read()) == 2
    with pytest.warns(InputWarning, match="line 3: the sample is blank"):
        cells = open_table(write("Sample,CD3\na,2\n,3\n")).read()
    assert list(cells.Sample.isna()) == [False, True]


def test_columns_are_judged_past_a_head_of_blanks_and_zeros(write):
    frame = pd.DataFrame(
        {"CD3": 2.5, "call": 0, "sparse": 0, "dead": 0, "late": "", "gone": ""}, range(400)
    )
    frame.loc[399, ["call", "sparse", "late"]] = [1, 7, "odd"]
    for source in (write(frame.to_csv(index=False)), frame):
        table = open_table(source)
        assert [channel.name for channel in table.channels] == ["CD3", "sparse", "dead", "gone"]
        assert list(table.read().loc[399, ["call", "sparse", "late"]]) == [1, 7, "odd"]


def test_one_bad_value_spoils_no_other(write):
    cells = open_table(write("A,B\n1.5,inf\n#DIV/0!,2\n-3,4\n")).read()
    np.testing.assert_array_equal(cells[["A", "B"]], [[1.5, np.nan], [np.nan, 2], [-3, 4]])


def test_thousands_marks_and_a_row_of_totals(write):
    cells = open_table(write("CellID;A\n1;1.234\n2;2.000,5\nTotal;3.234,5\n")).read()
    assert cells.to_dict("list") == {"CellID": [1, 2], "A": [1234, 2000.5]}


@pytest.mark.parametrize(
    "labels", [["Total", "Mean", "SD"], ["Summe", "Mittelwert:"], 2 * ["Total"]]
)
def test_rows_of_statistics_are_no_cells(write, labels):
    cells = "CellID,A\n" + "".join(f"{i},{i}.5\n" for i in range(30))
    assert len(open_table(write(cells + "".join(f"{x},3\n" for x in labels))).read()) == 30


@pytest.mark.parametrize("groups", [("1", "2", "Tonsil"), ("PR", "PD", "SD"), ("SD", "PR", "SD")])
@pytest.mark.parametrize("count", [2, 300])
def test_a_last_group_of_cells_is_no_statistic(write, groups, count):
    rows = "".join(f"{group},{i}.5\n" for group in groups for i in range(count))
    assert len(open_table(write(f"Sample,A\n{rows}Total,9\n")).read()) == 3 * count


def test_a_carried_column_may_turn_to_text(write):
    cells = open_table(write(LONG.replace("CD8", "Area") + "400,1,n.d.\n")).read()
    assert list(cells.Area[-2:]) == ["2.25", "n.d."]
    cells.to_parquet(io.BytesIO())


@pytest.mark.parametrize("ending", ["", "\n", "\n,,,,,,,\n"])
def test_a_header_alone_is_an_empty_table(write, ending):
    cells = open_table(write(CLEAN.splitlines()[0].replace("kind", "label") + ending)).read()
    assert cells.shape == (0, 8)
    assert cells.CD3.dtype == float
    cells.to_parquet(io.BytesIO())


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", bytes(range(256)), "not text in UTF-8"),
        ("a.csv", "1,2.5,3\n2,3.5,4\n", "line 1.*header"),
        ("a.csv", LONG.replace("\n3,3.5", "\n\n3,oops"), "line 5, column CD3: 'oops'"),
        ("a.csv", "Title\n" + LONG + "400,1,oops\n", "line 402, column CD8: 'oops'"),
        ("a.csv", LONG + "400,1", "line 401: 2 values under 3 columns.*cut short"),
        ("a.csv", LONG + "400,1,5,2\n", "line 401: 4 values"),
        ("a.csv", LONG + ",1,2\n", "line 401: CellID is blank"),
        ("a.csv", "CellID;A\n1;1.234\n2;0,5\n", "line 2, column A: '1.234' could be 1234"),
        ("a.csv.gz", gzip.compress(LONG.encode())[:-40], "cut short"),
        ("a.csv.gz", gzip.compress(LONG.encode() * 50)[:-40], "cut short"),
        ("a.csv.gz", LONG, "damaged"),
        ("a.parquet", LONG, "damaged"),
        ("a.h5ad", LONG, "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_refusals_name_the_file_and_the_cause(write, name, content, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        open_table(write(content, name)).read()


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.h5ad"])
def test_a_missing_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="no such file"):
        open_table(tmp_path / name)


def test_a_label_with_a_comma_does_not_unsettle_the_decimal_mark(write):
    text = LONG.replace("CD8", "Area,label").replace("2.25\n", '2,"1,2"\n') + "400,1.234,2,a\n"
    assert open_table(write(text)).read().CD3.iloc[-1] == 1.234


def test_windows_1252_that_first_shows_far_below_the_header(write):
    text = "CD3,CD8,Sample\n" + "1.5,2.5,Adams\n" * 100_000 + "1.5,2.5,Müller\n"
    cells = open_table(write(text.encode("cp1252"))).read()
    assert cells.Sample.value_counts().to_dict() == {"Adams": 100_000, "Müller": 1}
    with pytest.raises(InputError, match="not text in UTF-8"):
        open_table(write(text.encode("cp1252") + b"1.5,2.5,\x81\n")).read()
