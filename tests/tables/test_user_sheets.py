import numpy as np
import pandas as pd
import pytest

from gpu_restore.errors import InputError
from gpu_restore.io.sheets import user_sheets
from gpu_restore.io.sheets.sheet import write_sheet
from tests.tables.saved import SAVED

MARKERS = ["CD3", "CD8", "PanCK", "alpha-SMA", "HLA DR"]
PAIRS = {"CD3": ["PanCK"], "CD8": ["PanCK", "alpha-SMA"]}
saved = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


def rows(frame):
    return frame.to_numpy().tolist()


@saved
@pytest.mark.parametrize(
    "text",
    [
        "Marker,PARTNER\ncd3,PanCK\nCD8,panck\nCD8,alpha_SMA\nCD8,PanCK\n",
        "CD3,cd8\nPanCK,PanCK\n,alpha SMA\n",
    ],
    ids=["rows", "RESTORE_norm"],
)
def test_pairs(write, save, text):
    assert user_sheets.read_pairs(write(save(text)), MARKERS) == PAIRS


def test_several_partners_in_one_cell(write):
    path = write("target,partners\nCD8,PanCK alpha-SMA\nCD3,HLA DR;PanCK\nPanCK,HLA DR\nHLA DR,\n")
    assert user_sheets.read_pairs(path, MARKERS) == {
        "CD8": ["PanCK", "alpha-SMA"],
        "CD3": ["HLA DR", "PanCK"],
        "PanCK": ["HLA DR"],
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("marker,partner\nCD3,PanK\n", "line 2: unknown marker 'PanK'; the nearest are PanCK"),
        ("CD3,CD88\nPanCK,PanCK\n", "unknown marker 'CD88'; the nearest are CD8"),
        ("marker,partner\nCD3,cd3\n", "CD3 is paired with itself"),
        ("marker,partner\n,CD3\n", "line 2: marker is blank"),
        # Read from its second line, this would pair CD3 with CD8.
        ("first,second\nCD3,PanCK\nCD8,alpha-SMA\n", "columns marker, partner"),
    ],
)
def test_bad_pairs(write, text, cause):
    with pytest.raises(InputError, match=cause):
        user_sheets.read_pairs(write(text), MARKERS)


@saved
def test_gates(write, save):
    text = "Sample,marker,threshold\n001,cd3,1250.5\n001,CD8,\nNA,CD8,0.125\n001,CD3,1250.5\n"
    gates = user_sheets.read_gates(write(save(text)), MARKERS)
    assert rows(gates) == [["001", "CD3", 1250.5, False], ["NA", "CD8", 0.125, False]]


@saved
def test_gates_for_every_sample_and_carried_ones(write, save):
    gates = user_sheets.read_gates(write(save("Marker,Threshold\ncd3,12.5\nCD8,7\n")), MARKERS)
    assert rows(gates) == [["", "CD3", 12.5, False], ["", "CD8", 7, False]]
    text = "sample,marker,threshold,Carry\n,CD3,12.5,\na,CD8,7,Yes\nb,CD8,8,no\n"
    gates = user_sheets.read_gates(write(save(text)), MARKERS)
    assert rows(gates) == [["", "CD3", 12.5, False], ["a", "CD8", 7, True], ["b", "CD8", 8, False]]


@saved
def test_scimap_gates_are_on_the_log1p_scale(write, save):
    gates = user_sheets.read_gates(write(save("markers,a,b\nCD3,7.5,\nCD8,6,0.5\n")), MARKERS)
    assert rows(gates[["sample", "marker"]]) == [["a", "CD3"], ["a", "CD8"], ["b", "CD8"]]
    np.testing.assert_allclose(np.log1p(gates.threshold), [7.5, 6, 0.5])


def test_our_thresholds_serve_as_gates(tmp_path):
    ours = pd.DataFrame({"sample": "=s", "marker": ["CD3", "CD8"], "threshold": [1.234, np.nan]})
    write_sheet(ours.assign(partners="CD8;PanCK", note="few, dim"), tmp_path / "thresholds.csv")
    for source in (tmp_path / "thresholds.csv", ours):
        assert rows(user_sheets.read_gates(source, MARKERS)) == [["=s", "CD3", 1.234, False]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *((f"sample,marker,threshold\na,CD3,{bad}\n", "line 2.*above 0") for bad in (0, -1, "inf")),
        ("sample,marker,threshold\na,CD3,high\n", "line 2, column threshold: 'high'"),
        ("sample,marker,threshold\na,CD33,1\n", "the nearest are CD3"),
        ("sample,marker,threshold\na,CD3,1\na,cd3,2\n", "line 3: a, CD3 conflicts with line 2"),
        ("slide,marker,threshold\na,CD3,1\n", "column 'slide' and none called sample"),
        ("marker,threshold,carry\nCD3,5,yes\n", "name that sample"),
        ("sample,marker,threshold,carry\na,CD3,5,yes\n,CD3,6,\n", "carried and set for every"),
        ("sample,marker,threshold,carry\na,CD3,5,maybe\n", "carry"),
        ("marker,gate\nCD3,5\n", "the columns marker, threshold"),
        ("markers,a\nCD3,600\n", "600 is too large for scimap's log1p"),
    ],
)
def test_bad_gates(write, text, cause):
    with pytest.raises(InputError, match=cause):
        user_sheets.read_gates(write(text), MARKERS)


@saved
def test_metadata(write, save):
    frame = user_sheets.read_metadata(write(save("SAMPLE,patient,age\n01,007,61.5\n02,8,48\n")))
    assert frame.to_dict("list") == {
        "sample": ["01", "02"],
        "patient": ["007", "8"],
        "age": ["61.5", "48"],
    }


@saved
def test_replicates(write, save):
    frame = user_sheets.read_replicates(write(save("sample,Group\na,1\nb,1\nc,\n")))
    assert rows(frame) == [["a", "1"], ["b", "1"]]


@pytest.mark.parametrize("read", [user_sheets.read_metadata, user_sheets.read_replicates])
def test_a_sample_cannot_have_two_answers(write, read):
    with pytest.raises(InputError, match="line 3: a conflicts with line 2"):
        read(write("sample,group\na,1\na,2\n"))


@saved
def test_sample_sheet(write, save, tmp_path):
    text = "Image,sample,Mask,batch\nraw\\a.tif,001,a_mask.tif,1\nhttps://host/b.zarr,b,,02\n"
    assert user_sheets.read_sample_sheet(write(save(text))).to_dict("list") == {
        "image": [str(tmp_path / "raw" / "a.tif"), "https://host/b.zarr"],
        "sample": ["001", "b"],
        "mask": [str(tmp_path / "a_mask.tif"), ""],
        "batch": ["1", "02"],
    }


@pytest.mark.parametrize(("text", "cause"), [("", "lists no images"), (",a\n", "image is blank")])
def test_bad_sample_sheets(write, text, cause):
    with pytest.raises(InputError, match=cause):
        user_sheets.read_sample_sheet(write("image,sample\n" + text))


@saved
def test_rules(write, save):
    text = ",,cd3,CD8,CD99\nAll,T cell,POS,,\nt\xa0cell,CD8+,,pos,\nT cell,CD8-,,any neg,\n"
    rules = user_sheets.read_rules(write(save(text)), MARKERS)
    assert list(rules) == ["parent", "name", "CD3", "CD8"]
    assert rows(rules) == [
        ["all", "T cell", "pos", ""],
        ["T cell", "CD8+", "", "pos"],
        ["T cell", "CD8-", "", "anyneg"],
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (",,CD3\nall,T,yes\n", "line 2: 'yes' is not a rule"),
        (",,CD3,CD88\nall,T,pos,neg\n", "unknown marker 'CD88'"),
        (",,CD3\nImmune,T,pos\n", "the parent 'Immune'"),
        (",,CD3\nA,B,pos\nB,A,neg\n", "descends from itself"),
        (",,CD3\nall,T,\n", "T has no rule"),
        (",,CD3\nall,T,pos\nall,T,neg\n", "conflicts"),
        (",,CD3,cd3\nall,T,pos,neg\n", "two columns"),
        (",CD3,CD8\nT,pos,\n", "the parent and the cell type"),
        (",,CD3\n", "no cell types"),
    ],
)
def test_bad_rules(write, text, cause):
    with pytest.raises(InputError, match=cause):
        user_sheets.read_rules(write(text), MARKERS)


def test_letter_case_does_not_part_replicates():
    listed = pd.DataFrame({"sample": ["s1", "s2"], "group": ["Core A", "core a"]})
    assert list(user_sheets.read_replicates(listed)["group"]) == ["Core A", "Core A"]
