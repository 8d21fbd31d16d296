"""Cell tables as other tools spell and save them."""

import json
import struct

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpu_restore import InputError, InputWarning
from gpu_restore.cli import main
from gpu_restore.io.tables.table import open_table
from gpu_restore.tma.regions import locate
from tests.inputs.planted import NAMES, assert_planted, normalize, table

CELLS = table()
IDS = np.arange(400) + 7
# The columns of ids and positions, that of a mean, and others that the tool has for each channel.
TOOLS = {
    "CellProfiler": (
        ["ObjectNumber", "Cells_Location_Center_X", "Cells_Location_Center_Y"],
        "Cells_Intensity_MeanIntensity_{}",
        ["Cells_Intensity_MaxIntensity_{}", "Cells_Intensity_IntegratedIntensity_{}"],
    ),
    "MxIF": (
        ["ID", "Cell_Centroid_X", "Cell_Centroid_Y"],
        "Mean_Cell_{}",
        ["Max_Cell_{}", "Std_Cell_{}"],
    ),
    "QuPath": (
        ["Object ID", "Centroid X um", "Centroid Y um"],
        "{}: Cell: Mean",
        ["{}: Cell: Max"],
    ),
    "QuPath 0.2": (
        ["Object ID", "Centroid X \u00b5m", "Centroid Y \u00b5m"],
        "Cell: {} mean",
        ["Cell: {} sum"],
    ),
    "inForm": (
        ["Cell ID", "Cell X Position", "Cell Y Position"],
        "Entire Cell {} Mean",
        ["Entire Cell {} Total"],
    ),
    "regionprops": (["CellID", "centroid-1", "centroid-0"], "{}_mean", ["{}_max", "{}_std"]),
    "unnamed": (["id", "x_um", "y_um"], "mean.{}", ["sum.{}", "min.{}"]),
}


def spelt(tool):
    (ids, x, y), mean, others = TOOLS[tool]
    columns = {ids: IDS, x: CELLS["x"], y: CELLS["y"]}
    for name in NAMES:
        columns |= {other.format(name): 3 * CELLS[name][::-1].to_numpy() for other in others}
        columns[mean.format(name)] = CELLS[name]
    return pd.DataFrame(columns)


def assert_read(opened):
    cells = opened.read()
    assert [c.name for c in opened.channels if c.marker] == NAMES[1:]
    assert cells["CellID"].tolist() == IDS.tolist()
    np.testing.assert_allclose(cells[[*NAMES, "X_centroid", "Y_centroid"]], CELLS)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    tool=st.sampled_from(list(TOOLS)),
    saved=st.sampled_from([(",", "."), ("\t", "."), (";", ","), ("\t", ",")]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    title=st.sampled_from(["", "Exported cells\n", "\n\n"]),
    ending=st.sampled_from(["\n", "\r\n"]),
    ends_first=st.booleans(),
)
def test_any_tool_saved_in_any_way(
    tmp_path_factory, tool, saved, encoding, title, ending, ends_first
):
    frame, path = spelt(tool), tmp_path_factory.mktemp("table") / "a.csv"
    frame = frame if ends_first else frame[[*frame.columns[3:], *frame.columns[:3]]]
    text = title + frame.to_csv(index=False, sep=saved[0], decimal=saved[1], lineterminator="\n")
    path.write_bytes(text.replace("\n", ending).encode(encoding))
    assert_read(open_table(path))


def test_a_workbook(tmp_path):
    spelt("QuPath 0.2").to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    pd.DataFrame({"marker": ["CD3"], "threshold": [300]}).to_excel(tmp_path / "g.xlsx", index=False)
    assert_read(open_table(tmp_path / "a.xlsx"))
    assert (
        normalize(tmp_path / "a.xlsx", gates=tmp_path / "g.xlsx").thresholds["threshold"][0] == 300
    )


def test_two_header_rows(tmp_path):
    frame = spelt("CellProfiler").rename(columns={"ObjectNumber": "Cells_ObjectNumber"})
    frame.columns = pd.MultiIndex.from_tuples([tuple(name.split("_", 1)) for name in frame])
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert_read(open_table(tmp_path / "a.csv"))


def test_ark_and_histocat():
    means, places = CELLS[NAMES], CELLS[["x", "y"]].to_numpy().T
    ark = {
        "cell_size": 50.0 + IDS,
        **means,
        "label": IDS,
        "centroid-1": places[0],
        "centroid-0": places[1],
    }
    assert_read(open_table(pd.DataFrame(ark | {"area_nuclear": IDS / 3, "fov": "a"})))
    histocat = {"ImageId": 1, "CellId": IDS, **means.add_prefix("Cell_"), "EulerNumber": IDS / 3}
    assert_read(
        open_table(pd.DataFrame(histocat | {"X_position": places[0], "Y_position": places[1]}))
    )


def test_fcs(tmp_path):
    import flowio  # here, so that a GPU node without it can still collect its tests

    with (tmp_path / "a.fcs").open("wb") as file:
        flowio.create_fcs(file, CELLS.to_numpy().ravel().tolist(), list(CELLS))
    assert_planted(normalize(tmp_path / "a.fcs"))
    (tmp_path / "a.fcs").write_bytes(b"FCS3.1" + struct.pack("50x"))
    with pytest.raises(InputError, match="damaged"):
        normalize(tmp_path / "a.fcs")


def test_an_unknown_spelling_is_refused():
    frame = pd.concat([CELLS[NAMES].add_suffix(f"_{word}") for word in ("MW", "Spitze")], axis=1)
    with pytest.raises(InputError, match="unclear what MW, Spitze"):
        normalize(frame)
    assert len(normalize(frame.filter(like="MW")).markers) == 3


def test_compartments_are_no_cycles_and_an_absent_one_is_no_loss():
    parts = {
        f"Median_{part}_{name}": CELLS[name] for name in NAMES for part in ("Cell", "Nuc", "Cyt")
    }
    frame = pd.DataFrame(parts)
    frame["Median_Cyt_DAPI"] *= np.random.default_rng(0).uniform(0.01, 1, 400)
    frame.loc[::3, frame.columns.str.contains("Cyt")] = 0
    assert_planted(normalize(frame))


def test_each_core_is_a_sample():
    frame = spelt("QuPath").assign(**{"Image": "a.qptiff", "TMA core": ["A-1", "A-2"] * 200})
    assert list(normalize(frame).samples) == ["A-1", "A-2"]


def test_regions_over_micrometres(tmp_path):
    ring = [[0, 0], [900, 0], [900, 2000], [0, 2000], [0, 0]]
    region = {"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}
    others = [{"properties": {"objectType": "tile"}}, {"id": "PathCellObject", "properties": {}}]
    (tmp_path / "r.geojson").write_text(json.dumps([region | each for each in ({}, *others)]))
    frame = spelt("inForm").assign(**{"Nucleus Area (sq microns)": 30.5})
    with pytest.raises(InputError, match=r"micrometres.*`pixel_size`"):
        normalize(frame, regions=tmp_path / "r.geojson")
    results = normalize(frame, regions=tmp_path / "r.geojson", pixel_size=0.5)
    assert len(results.samples) == 1
    assert results.cells()["Sample"].notna().tolist() == (CELLS["x"] < 450).tolist()


def test_cores_over_micrometres_are_stored_in_pixels():
    frame = spelt("inForm").assign(**{"Nucleus Area (sq microns)": 30.5})
    results = normalize(frame, tma=True, pixel_size=0.5)
    x, y = results.cells().dropna(subset="Sample")[["X_centroid", "Y_centroid"]].to_numpy().T
    assert len(x) > 300
    assert (locate(results.regions(results.slides[0]), x / 0.5, y / 0.5) >= 0).all()


def test_the_console_says_what_was_understood_and_what_was_excluded(tmp_path, capsys):
    frame = CELLS.assign(
        Blank=CELLS["CD3"] / 9, Cy5=CELLS["CD3"] / 7, DAPI2=CELLS["DAPI"], DAPI3=CELLS["DAPI"]
    )
    frame.loc[:39, "DAPI3"] /= 50
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert (
        main(["normalize", str(tmp_path / "a.csv"), "-o", str(tmp_path / "out"), "--no-report"])
        == 0
    )
    out, err = capsys.readouterr()
    assert "positions from x, y, taken as pixels" in err and "Markers (3): CD3, CD20, PanCK" in err
    assert "DAPI, DAPI2, DAPI3 (DNA); Blank (blank or control); Cy5 (a dye" in err
    assert "Excluded: 40 cells (40 lost in a cycle)" in out


@pytest.mark.parametrize(
    ("in_tile", "on_slide"),
    [("In-Tile {}", "Absolute {}"), ("{}", "{}t"), ("Tile.{}", "{0}.{0}")],
)
def test_positions_on_the_slide_come_before_those_in_a_tile(in_tile, on_slide):
    cells = CELLS[NAMES].assign(groups=IDS % 3, patients=IDS % 7, cellLabelInImage=IDS)
    for axis in "XY":
        cells[in_tile.format(axis)] = CELLS[axis.lower()]
        cells[on_slide.format(axis)] = CELLS[axis.lower()] + 900 * (IDS // 200)
    opened = open_table(cells)
    assert [channel.name for channel in opened.channels] == NAMES
    found = opened.read()[["CellID", "X_centroid"]]
    np.testing.assert_array_equal(found, cells[["cellLabelInImage", on_slide.format("X")]])


@pytest.mark.parametrize("column", ["unique_region", "donor", "Spot Id", "ACQUISITION_ID"])
def test_several_regions_or_donors_in_one_sample_are_pointed_out(column):
    with pytest.warns(InputWarning, match=f"though {column} has 2 values"):
        open_table(CELLS[NAMES].assign(**{column: IDS % 2})).read()
