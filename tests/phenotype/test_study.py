"""Types with no set-up, and the tables that are counted from them."""

import pickle

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from benchmarks.simulated_tables import simulate_crowd
from gpu_restore.pipeline.normalize.again import apply_gates
from gpu_restore.simulation.cohort import MAKE_UPS
from gpu_restore.viewer.study import Study
from tests.report.helpers import page_data

OURS = {"Tumour": "Epithelial", "Fibroblast": "Stromal", "Helper T": "CD4 T"}
OURS |= {"Cytotoxic T": "CD8 T", "Regulatory T": "Treg"}
QUICK = {"report": False, "clusters": 0, "backend": "numpy"}


def crowd(seed=0, spill=0.08):
    cells, truth = simulate_crowd(40, MAKE_UPS[1], spill=spill, seed=seed)
    return cells, truth["Type"].replace(OURS).to_numpy()


def types(cells, **options):
    return gpu_restore.normalize(cells, **QUICK, **options).normalized()["CellType"].to_numpy()


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    tables = {name: crowd(seed)[0] for seed, name in enumerate("abcd")}
    tables["b"] = tables["b"][:760]
    tables["d"] = tables["d"].drop(columns=["CD3", "CD20"])
    metadata = pd.DataFrame({"sample": list("abcd"), "biopsy": ["01", "01", "=2", "=2"]})
    out = tmp_path_factory.mktemp("study") / "out"
    return gpu_restore.normalize(tables, out, metadata=metadata, pixel_size=0.5, backend="numpy")


def test_spill_over_is_kept_out_of_the_types():
    cells, truth = crowd()
    results = gpu_restore.normalize(cells, **QUICK)
    calls = results.normalized()
    assert (calls["CellType"] != truth).mean() < 0.03
    assert ((calls["CD8"] > 1) & (truth != "CD8 T")).sum() > 3 * (
        (calls["CellType"] == "CD8 T") & (truth != "CD8 T")
    ).sum()
    clean = gpu_restore.normalize(crowd(spill=0.001)[0], **QUICK)
    rates = [r.sample_quality["double_positive_fraction"][0] for r in (clean, results)]
    assert rates[0] < 0.01 < 0.04 < rates[1]


@pytest.mark.parametrize("seed", range(3))
def test_the_written_rules_give_the_same_types_in_any_order(study, tmp_path, seed):
    rules = pd.read_csv(study.path / "cell_type_rules.csv").sample(frac=1, random_state=seed)
    rules = rules[[*rules.columns[:2], *np.random.default_rng(seed).permutation(rules.columns[2:])]]
    rules.to_csv(tmp_path / "rules.csv", index=False)
    cells = crowd(seed, 0.15)[0]
    assert list(types(cells, cell_types=tmp_path / "rules.csv")) == list(types(cells))


@pytest.mark.parametrize("marker", ["PanCK", "CD20", "aSMA"])
def test_one_bad_gate_does_not_swallow_the_other_types(marker):
    cells, truth = crowd()
    found = types(cells, gates=pd.DataFrame({"marker": [marker], "threshold": [1.0]}))
    for kind in ("CD8 T", "Macrophage", "Endothelial"):
        assert (found[truth == kind] == kind).mean() > 0.85


def test_a_slide_has_no_type_or_count_that_its_panel_cannot_show(study):
    lost = {"B cell", "T cell"}
    assert not lost & set(study.normalized("d")["CellType"])
    listed = study.cell_types().groupby("sample")["cell_type"].agg(set)
    assert listed["a"] - listed["d"] == lost
    assert {"CD4 T", "CD8 T"} <= set(study.normalized("d")["CellType"])
    assert not any("CD20" in name for name, _ in page_data(study)["keys"]["clusters"]) or not (
        study.composition.query("sample == 'd'")["cells"].all()
    )


def test_the_tables_are_counts_of_the_cells(study):
    cells, scaled = study.normalized(metadata=True), study.scaled()
    table = pd.read_csv(study.path / "cell_types.csv", dtype={"biopsy": str})
    assert list(table) == ["sample", "cell_type", "cells", "fraction", "per_mm2", "biopsy"]
    assert set(table["biopsy"]) == {"01", "'=2"}
    for row in table.itertuples():
        own = cells[cells["Sample"] == row.sample]
        assert row.cells == (own["CellType"] == row.cell_type).sum()
        assert row.fraction == pytest.approx(row.cells / len(own))
        assert row.per_mm2 == pytest.approx(row.cells / (len(own) * 8 * 8 * 0.87e-6), rel=0.08)
    for row in study.positivity().sample(60, random_state=0).itertuples():
        own = (cells["Sample"] == row.sample) & (cells["CellType"] == row.cell_type)
        called = (cells[row.marker][own] > 1).mean()
        assert row.positive_fraction <= called + 1e-9  # less the spill-over, which nuclei lack
        assert row.marker != "Ki67" or row.positive_fraction == pytest.approx(called)
        assert row.median_scaled == pytest.approx(scaled[row.marker][own].median())


def test_without_neighbours_positivity_is_exactly_the_plain_calls(study):
    table = study.cells().drop(columns=["X_centroid", "Y_centroid"])
    results = gpu_restore.normalize(table, clusters=0, report=False)
    cells, rows = results.normalized(), results.positivity()
    assert len(rows) > 60
    for row in rows.itertuples():
        own = (cells["Sample"] == row.sample) & (cells["CellType"] == row.cell_type)
        assert row.positive_fraction == pytest.approx((cells[row.marker][own] > 1).mean())


def test_rolled_up_by_a_column(study):
    cells = study.normalized(metadata=True)
    pooled = study.cell_types(by="biopsy").set_index(["biopsy", "cell_type"])
    first = cells[cells["biopsy"] == "01"]
    assert pooled.loc[("01", "CD8 T"), "fraction"] == pytest.approx(
        (first["CellType"] == "CD8 T").mean()
    )
    only_c = study.cell_types().set_index(["sample", "cell_type"]).loc["c", "B cell"]
    assert pooled.loc[("=2", "B cell"), "per_mm2"] == pytest.approx(only_c["per_mm2"])
    shares = study.positivity(by="biopsy").set_index(["biopsy", "cell_type", "marker"])
    expected = (first["Ki67"][first["CellType"] == "CD8 T"] > 1).mean()
    assert shares.loc[("01", "CD8 T", "Ki67"), "positive_fraction"] == pytest.approx(expected)
    assert "Cell types by biopsy" in (study.path / "report.html").read_text(encoding="utf-8")
    with pytest.raises(gpu_restore.InputError, match="unknown column"):
        study.cell_types(by="patient")


def test_rolled_up_by_several_columns_or_as_a_mean_of_samples(study):
    each = study.cell_types().query("cell_type == 'CD8 T' and biopsy == '01'")
    pooled, mean = (
        study.cell_types("biopsy", how).set_index(["biopsy", "cell_type"]).loc["01", "CD8 T"]
        for how in ("pool", "average")
    )
    assert (pooled["how"], mean["how"], mean["samples"]) == ("pool", "average", 2)
    for measure in ("fraction", "per_mm2"):
        assert mean[measure] == pytest.approx(each[measure].mean()) != pooled[measure]
    own = study.positivity().groupby(["biopsy", "cell_type", "marker"], sort=False)
    expected = own.agg({"positive_fraction": "mean", "median_scaled": "median"}).reset_index()
    pd.testing.assert_frame_equal(study.positivity("biopsy", "average")[list(expected)], expected)
    alone = study.zones(by=["biopsy", "sample"])
    pd.testing.assert_frame_equal(alone[list(study.zones())], study.zones())
    with pytest.raises(gpu_restore.InputError, match="'pool', for cells"):
        study.zones("biopsy", "median")


def test_no_pixel_size_or_known_marker(tmp_path):
    cells = crowd()[0]
    assert gpu_restore.normalize(cells, **QUICK).cell_types()["per_mm2"].isna().all()
    nameless = cells.iloc[:, 2:6].set_axis(list("wxyz"), axis=1)
    results = gpu_restore.normalize(nameless, tmp_path / "out", clusters=0)
    assert set(results.normalized()["CellType"]) == {"Unknown"}
    assert set(gpu_restore.name_cells(results.normalized())) == {"Unknown"}


def test_rules_edited_where_they_lie_are_taken_back(tmp_path):
    cells, out = crowd()[0], tmp_path / "out"
    gpu_restore.normalize(cells, out, **QUICK)
    rules = out / "cell_type_rules.csv"
    rules.write_text(rules.read_text().replace("Epithelial", "Tumour"))
    again = gpu_restore.normalize(cells, out, cell_types=rules, **QUICK)
    assert "Tumour" in set(again.cell_types()["cell_type"])


def test_rules_that_were_taken_back_outlast_a_run_without_them(tmp_path):
    cells, out = crowd()[0], tmp_path / "out"
    gpu_restore.normalize(cells, out, **QUICK)
    rules = out / "cell_type_rules.csv"
    rules.write_text(rules.read_text().replace("Epithelial", "Tumour"))
    gpu_restore.normalize(cells, out, cell_types=rules, **QUICK)
    Study(gpu_restore.Results(out)).correct([["slide1", "CD3", 500, False]])
    apply_gates(gpu_restore.Results(out))
    assert "Tumour" in set(gpu_restore.normalize(cells, out, **QUICK).cell_types()["cell_type"])
    assert not list(out.glob("*edited*"))


def test_types_do_not_change_silently_after_a_pickle_or_a_merge():
    cells = crowd()[0]
    normalized = gpu_restore.apply_thresholds(cells, gpu_restore.find_thresholds(cells))
    copies = [pickle.loads(pickle.dumps(normalized)), normalized.merge(cells[["CellID"]])]
    plain = gpu_restore.name_cells(normalized.drop(columns="CellID"))
    for copy in [*copies, normalized.assign(Sample="renamed")]:
        with pytest.raises(gpu_restore.InputError, match="lost the link"):
            gpu_restore.name_cells(copy)
        assert gpu_restore.name_cells(copy.drop(columns="CellID")).equals(plain)


@pytest.mark.parametrize("change", [{"CD3": "CD3e"}, {"CD3": "Unknown1"}, {"CD68": "CD163"}])
def test_another_slides_panel_takes_no_type_away(change):
    first, truth = crowd()
    first = first.rename(columns={"CD20": "CD56", "CD31": "CD11c"})
    first.loc[truth == "Endothelial", "CD45"] = first["CD45"][truth == "B cell"].median()
    tables = {"a": first, "b": first.rename(columns=change)}
    both = gpu_restore.normalize(tables, **QUICK)
    alone = types(tables["b"])
    for kind in ("NK", "Dendritic"):
        together = (both.normalized("b")["CellType"] == kind).sum()
        assert together == pytest.approx((alone == kind).sum(), rel=0.1) and together > 5
    assert list(gpu_restore.name_cells(both.normalized())) == list(both.normalized()["CellType"])
    given_back = gpu_restore.normalize(tables, cell_types=both.cell_type_rules, **QUICK)
    assert given_back.cell_types().equals(both.cell_types())


def test_a_type_that_passes_every_cell_on_has_no_row():
    cells = crowd()[0].drop(columns=["CD3", "CD4", "CD8"])
    table = gpu_restore.normalize(cells, **QUICK).cell_types()
    assert set(table["cell_type"]) & {"Immune", "T cell", "CD4 T", "Treg"} == {"Immune", "Treg"}
    assert table["cells"].sum() == len(cells)


@pytest.mark.parametrize("column", ["cells", "samples", "marker", "zone", "how"])
def test_rolled_up_by_a_column_that_is_named_like_one_of_ours(column):
    metadata = pd.DataFrame({"sample": ["slide1"], column: ["x"]})
    results = gpu_restore.normalize(crowd()[0], metadata=metadata, **QUICK)
    for table in (
        results.cell_types(by=column),
        results.positivity(by=column),
        results.zones(by=column),
    ):
        assert set(table[f"{column}_metadata"]) == {"x"}


def test_a_cell_a_hair_above_its_gate_is_positive_in_every_table():
    cells = pd.DataFrame({"CD3": 100 + np.repeat([-50, 0, 1e-9, 50], 50), "CD20": np.arange(200.0)})
    rules = {"T": {"CD3": "pos"}}
    results = gpu_restore.normalize(cells, gates={"CD3": 100}, cell_types=rules, **QUICK)
    table = results.normalized()
    assert table["CD3"].gt(1).tolist() == [False] * 100 + [True] * 100
    assert table["CellType"].eq("T").equals(table["CD3"].gt(1))
    assert results.thresholds.set_index("marker").loc["CD3", "positive_fraction"] == 0.5
