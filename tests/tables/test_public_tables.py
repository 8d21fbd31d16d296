"""Real files, against pandas reading the same columns by name."""

import io

import numpy as np
import pandas as pd
import pytest

from gpu_restore.io.sheets import user_sheets
from gpu_restore.io.sheets.panel import make_panel
from gpu_restore.io.tables.table import open_table

UNIT = "Mean (Normalized Counts, Total Weighting)"
INFORM = {
    "CellID": "Cell ID",
    "Sample": "Sample Name",
    "Cy3": f"Entire Cell Cy3 {UNIT}",
    "Alexa 594_ring": f"Cytoplasm Alexa 594 {UNIT}",
    "Y_centroid": "Cell Y Position",
}
MCQUANT = {name: name for name in ("CellID", "CD45", "X_centroid", "Area")}
TABS = {"sep": "\t"}
TABLES = [
    ("gated-cycif/exemplar-001.csv", {}, 9, MCQUANT),
    ("gated-cycif/LSP11060.csv.gz", {}, 31, MCQUANT),
    ("gated-cycif/LSP11064.csv.gz", {}, 31, MCQUANT),
    ("inform/cell_seg_data.txt", TABS, 4, INFORM),
    ("inform/merge_cell_seg_data.txt", TABS, 4, INFORM),
    ("inform/comma_cell_seg_data.txt", TABS | {"decimal": ","}, 4, INFORM),
    ("formats/halo/core.csv.gz", {}, 5, {"CD8_ring": "CD8..Opal.520..Cytoplasm.Intensity"}),
    ("formats/halo/tiny.csv.gz", {}, 7, {"Dye 3_nucleus": "Dye 3 Nucleus Intensity"}),
    (
        "formats/cdqupath/measurements.tsv.gz",
        TABS,
        23,
        {"cd8": "cd8: Cell: Mean", "CellID": "Cell.ID"},
    ),
]


@pytest.mark.filterwarnings("error::gpu_restore.errors.InputWarning")
@pytest.mark.parametrize(
    ("name", "options", "markers", "columns"), TABLES, ids=[t[0] for t in TABLES]
)
def test_tables(data, name, options, markers, columns):
    table = open_table(data / name)
    cells = table.read()
    theirs = pd.read_csv(data / name, **options)
    assert sum(channel.marker for channel in table.channels) == markers
    assert cells[["X_centroid", "Y_centroid"]].notna().all(axis=None)
    if "Sample" in columns:
        theirs = theirs.astype({columns["Sample"]: "category"})
    for ours, other in columns.items():
        # The tolerance is there for pandas, which may round a last digit otherwise.
        pd.testing.assert_series_equal(
            cells[ours], theirs[other], check_names=False, check_dtype=False, rtol=1e-12
        )
    cells.to_parquet(io.BytesIO())


@pytest.mark.filterwarnings("error::gpu_restore.errors.InputWarning")
def test_scimaps_files(data):
    folder = data / "formats" / "scimap"
    table = open_table(data / "gated-cycif" / "exemplar-001.csv", markers=folder / "markers.csv")
    assert table.channels == make_panel([""] * 12, folder / "markers.csv", (), "image")
    assert [channel.cycle for channel in table.channels] == [6] * 4 + [7] * 4 + [8] * 4

    markers = [channel.name for channel in table.channels if channel.marker]
    gates = user_sheets.read_gates(folder / "manual_gates.csv", markers)
    linear = pd.read_csv(data / "gated-cycif" / "gates.csv").query("sample == 'exemplar-001'")
    np.testing.assert_allclose(gates.threshold, linear.threshold, atol=0.005)  # two decimals there
    rules = user_sheets.read_rules(folder / "phenotype_workflow.csv", markers)
    assert list(rules.loc[3, ["parent", "name", "CD57"]]) == ["Immune", "NK cells", "allpos"]


def test_published_pairs(data):
    theirs = pd.read_csv(data / "published-pairs.csv").dropna()
    expected = {row.target: row.partners.split() for row in theirs.itertuples()}
    markers = sorted({*expected, *(name for names in expected.values() for name in names)})
    assert user_sheets.read_pairs(data / "published-pairs.csv", markers) == expected
