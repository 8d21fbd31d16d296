"""Parenchyma and stroma, against planted nests."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import gpu_restore
from benchmarks.simulated_nests import simulate_nests
from gpu_restore.phenotype.zones import find_zones
from gpu_restore.positions import Neighbours
from gpu_restore.viewer.study import Study
from tests.phenotype.test_study import QUICK
from tests.report.helpers import page_data

NESTS = simulate_nests(11)
XY = NESTS.cells[["X_centroid", "Y_centroid"]].to_numpy()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    tables = {"nests": NESTS.cells, "no keratin": NESTS.cells.drop(columns="PanCK")}
    tables["no positions"] = NESTS.cells.iloc[:, 2:]
    out = tmp_path_factory.mktemp("zones") / "out"
    return gpu_restore.normalize(tables, out, pixel_size=1, clusters=0, backend="numpy")


def test_cells_and_areas_are_as_planted(results):
    cells, table = results.normalized("nests"), results.zones()
    assert ((cells["Zone"] == "parenchyma") == NESTS.is_in_nest).mean() > 0.93
    areas = table.groupby("zone")["area_mm2"].first()
    assert list(areas) == pytest.approx(NESTS.areas, rel=0.1)
    assert areas.sum() == pytest.approx(results.sample_quality["area_mm2"][0])
    assert list(table) == [
        "sample",
        "zone",
        "cell_type",
        "cells",
        "fraction",
        "per_mm2",
        "area_mm2",
    ]
    for row in table.itertuples():
        is_of_type = cells["CellType"][cells["Zone"] == row.zone] == row.cell_type
        expected = is_of_type.sum(), is_of_type.mean(), is_of_type.sum() / areas[row.zone]
        assert (row.cells, row.fraction, row.per_mm2) == pytest.approx(expected)


@pytest.mark.xfail(strict=True, reason="92%: in nests a few cells wide, most cells are on a border")
def test_very_small_nests():
    small = simulate_nests(11, grain=30)
    zones, _ = find_zones(small.cells.iloc[:, :2].to_numpy(), small.types == "Epithelial")
    assert ((zones == 0) == small.is_in_nest).mean() > 0.93


def test_there_are_none_without_positions_or_a_marker(results):
    assert set(results.zones()["sample"]) == {"nests"}
    for slide in ("no keratin", "no positions"):
        assert results.normalized(slide)["Zone"].isna().all()


def test_they_go_where_types_go(results, tmp_path):
    zones = results.normalized("nests")["Zone"]
    assert list(results.to_anndata().obs["Zone"][: len(zones)]) == list(zones)
    written = pd.read_csv(gpu_restore.export(results, "csv", tmp_path / "cells.csv"))
    assert list(written["Zone"][: len(zones)]) == list(zones)
    assert [name for name, _ in page_data(results)["keys"]["zones"]] == ["parenchyma", "stroma"]
    shown = Study(results).cells(0)
    assert list(shown.codes()[2]) == list(zones == "stroma") and shown.cell(7)["zone"] == zones[7]


@pytest.mark.parametrize("rules", [{"Tumour": {"PanCK": "pos"}}, {"T": {"CD3": "pos"}}])
def test_a_users_rules_and_column_leave_them_right(rules):
    results = gpu_restore.normalize(NESTS.cells.assign(Zone="mine"), cell_types=rules, **QUICK)
    assert ((results.normalized()["Zone"] == "parenchyma") == NESTS.is_in_nest).mean() > 0.93
    assert set(results.cells()["Zone_input"]) == {"mine"}


@pytest.mark.parametrize(("share", "zone"), [(0, 1), (0.04, 1), (0.9, 0), (1, 0)])
def test_strays_are_no_nest_and_a_sheet_of_tumour_has_no_stroma(share, zone):
    zones, _ = find_zones(XY, np.random.default_rng(0).random(len(XY)) < share)
    assert (zones == zone).mean() > 0.98


@pytest.mark.parametrize("count", [0, 2, 50])
def test_cells_on_one_spot_or_on_none(count):
    xy = np.r_[np.ones((count, 2)), [[np.nan, 1]]]
    assert list(find_zones(xy, np.ones(len(xy), bool))[0]) == [0 if count > 2 else -1] * count + [
        -1
    ]


@pytest.mark.parametrize("seed", range(3))
def test_the_grid_finds_the_neighbours_that_a_tree_does(seed):
    xy = simulate_nests(seed, densities=(9000, 1500)).cells.iloc[:, :2].to_numpy()
    rows = np.arange(len(xy))
    distances, expected = KDTree(xy).query(xy, range(2, 8), distance_upper_bound=25)
    assert (
        Neighbours.of(xy, 7).nearest(rows, 6, 25)
        == np.where(distances < 25, expected, rows[:, None])
    ).all()


def test_a_stray_position_leaves_the_zones_and_their_areas():
    """Some tables put a cell without a place at 0, 0, far from the stage's coordinates."""
    xy = XY + 20 * np.ptp(XY)
    zones, areas = find_zones(xy, NESTS.is_in_nest)
    xy[0] = 0
    with_stray = find_zones(xy, NESTS.is_in_nest)
    assert (with_stray[0] == zones).mean() > 0.95
    assert with_stray[1] == pytest.approx(areas, rel=0.05)
