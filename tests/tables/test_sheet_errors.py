"""A formula that failed is refused where it would decide a result."""

import re
from functools import partial

import pytest

from gpu_restore.errors import InputError
from gpu_restore.io.sheets import user_sheets
from gpu_restore.io.sheets.markers import read_markers

gates, pairs, rules = (
    partial(read, markers=["CD3", "CD20"])
    for read in (user_sheets.read_gates, user_sheets.read_pairs, user_sheets.read_rules)
)
ERRORS = ["#DIV/0!", "#N/A", "#NUM!", "#REF!", "#VALUE!", "#NAME?", "#NULL!"]
ABROAD = ["#NV", "#WERT!", "#N/D", "#\u00a1DIV/0!", "#\u00bfNOMBRE?", "#VALEUR !", "#\u041d/\u0414"]


@pytest.fixture(params=["csv", "xlsx"])
def save(request, write, tmp_path):
    def workbook(text):
        book = pytest.importorskip("openpyxl").Workbook()
        for line in text.splitlines():
            book.active.append(line.split(","))
        cells = [cell for row in book.active for cell in row]
        assert all(cell.data_type == "e" for cell in cells if cell.value in ERRORS)
        book.save(tmp_path / "a.xlsx")
        return tmp_path / "a.xlsx"

    return write if request.param == "csv" else workbook


@pytest.mark.parametrize("error", [*ERRORS, *ABROAD, "Err:502", "#####"])
def test_a_threshold(save, error):
    cause = f"line 3: threshold holds the spreadsheet error {error};"
    with pytest.raises(InputError, match=re.escape(cause)):
        gates(save(f"marker,threshold\nCD3,5\nCD20,{error}\n"))


@pytest.mark.parametrize(
    ("read", "text", "column"),
    [
        (gates, "sample,marker,threshold,carry\na,CD3,5,#N/A", "carry"),
        (gates, "sample,marker,threshold\n#N/A,CD3,5", "sample"),
        (gates, "marker,threshold\n#N/A,5", "marker"),
        (gates, "markers,a\nCD3,#N/A", "a"),
        (pairs, "marker,partner\nCD3,#N/A", "partner"),
        (pairs, "CD3,CD20\n#N/A,CD3", "CD3"),
        (rules, ",,CD3,CD20\nall,T,pos,#N/A", "CD20"),
        (rules, ",,CD3,CD20\nall,#N/A,pos,", "name"),
        (read_markers, "marker_name,cycle\n#N/A,1", "marker_name"),
        (read_markers, "marker_name,cycle\nCD3,#N/A", "cycle_number"),
        (read_markers, "marker_name,remove\nCD3,#N/A", "remove"),
        (read_markers, "marker_name,background\nCD3,#N/A", "background"),
        (user_sheets.read_sample_sheet, "image,mask\n#N/A,a.tif", "image"),
        (user_sheets.read_sample_sheet, "image,mask\na.tif,#N/A", "mask"),
        (user_sheets.read_replicates, "sample,group\na,#N/A", "group"),
    ],
)
def test_every_column_that_decides(save, read, text, column):
    with pytest.raises(InputError, match=f"line 2: {column} holds the spreadsheet error #N/A"):
        read(save(text))


def test_blanks_and_names_with_a_hash_are_no_errors(save):
    text = "sample,marker,threshold,note\n#1,CD3,5,#REF!\n#A/12,CD3,6,\nb,CD3,NA,\nc,CD3,,\n"
    assert gates(save(text))[["sample", "threshold"]].values.tolist() == [["#1", 5], ["#A/12", 6]]


def test_errors_in_metadata_and_in_dropped_channels_are_blanks(save):
    found = user_sheets.read_metadata(save("sample,age,arm\na,61,#N/A\nb,#REF!,drug\n"))
    assert found.values.tolist() == [["a", "61", ""], ["b", "", "drug"]]
    listing = read_markers(save("name,keep\nCD3,1\n#N/A,0\n"))
    assert [channel.name for channel in listing.channels] == ["CD3"]
