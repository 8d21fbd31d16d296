import anndata
import numpy as np
import pandas as pd
import pytest

import gpu_restore
from gpu_restore import export
from gpu_restore.io.exports import cohort as cohort_module
from gpu_restore.io.results.records import SlideRecord
from tests.pipeline.helpers import small_table

MARKERS = ["CD4", "CD8 (a/b)"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(cohort_module, "ROWS", 200)


def both_ways(results, folder):
    written = anndata.read_h5ad(export(results.path, "h5ad", folder / "a.h5ad"))
    held = results.to_anndata()
    pd.testing.assert_frame_equal(
        written.obs, held.obs, check_index_type=False, check_categorical=False
    )
    for data in (written, held):
        assert data.obs_names.is_unique
        np.testing.assert_array_equal(data.X, written.X)
        np.testing.assert_array_equal(data.raw.X, written.layers["raw"])
        np.testing.assert_array_equal(data.layers["positive"], written.layers["positive"])
    return written


def test_h5ad(cohort, tmp_path):
    data, cells, normalized = both_ways(cohort, tmp_path), cohort.cells(), cohort.normalized()
    assert list(data.var_names) == MARKERS
    np.testing.assert_allclose(data.X, normalized[MARKERS], rtol=1e-6)
    np.testing.assert_allclose(data.layers["raw"], cells[MARKERS], rtol=1e-6)
    np.testing.assert_allclose(data.layers["scaled"], cohort.scaled()[MARKERS], rtol=1e-6)
    calls = normalized[MARKERS].gt(1).astype(float).mask(normalized[MARKERS].isna())
    assert calls.isna().any(axis=None)
    np.testing.assert_array_equal(data.layers["positive"], calls)
    np.testing.assert_array_equal(data.obsm["spatial"], cells[["X_centroid", "Y_centroid"]])
    obs = data.obs
    assert obs["CellID"].tolist() == [first + 3 * n for first in (1, 2**63) for n in range(480)]
    assert obs["Area"].eq(49).all()
    assert set(obs["imageid"]) == {"a", "b_left", "b_right", "b_outside"}
    assert obs["Sample"].isna().tolist() == obs["Excluded"].eq("outside every sample").tolist()
    assert obs["Cluster"].cat.codes.tolist() == normalized["Cluster"].tolist()
    assert obs["CellType"].eq("Helper").tolist() == normalized["CD4"].gt(1).tolist()
    assert obs["patient_id"].eq("=001").tolist() == obs["Slide"].eq("a").tolist()
    assert list(data.uns["all_markers"]) == ["DAPI", *MARKERS]
    assert data.uns["thresholds"]["threshold"].tolist() == cohort.thresholds["threshold"].tolist()


def test_panels_join_by_name(uneven, tmp_path):
    data = both_ways(uneven, tmp_path)
    assert data.obs["CellID"].dtype.kind == "i"
    assert np.isnan(data.X).sum(axis=0).tolist() == [0, 480]
    assert np.isnan(data.layers["raw"][480:, 1]).all()
    folder = export(uneven, "csv", tmp_path / "tables")
    blank, full, short = map(pd.read_csv, sorted(folder.glob("*.csv")))
    assert list(blank) == list(full) == list(short)
    assert (len(blank), short[MARKERS[1]].isna().all()) == (0, True)
    gates = pd.read_csv(export(uneven, "scimap-gates", tmp_path / "gates.csv"))
    assert gates.isna().sum().to_dict() == {"markers": 0, "blank": 2, "full": 0, "short": 1}


def test_a_vendors_columns_follow_the_cells(tmp_path):
    values = np.random.default_rng(0).lognormal(4, 1, (300, 3))
    first = pd.DataFrame(
        values, columns=["FOXP3: Nucleus: Mean", "FOXP3: Cell: Mean", "CD4: Cell: Mean"]
    )
    first.insert(0, "Object ID", [f"id-{n}" for n in range(300)])
    second = first.drop(columns="Object ID").assign(slide="kept", Class=["x", None, "y"] * 100)
    results = gpu_restore.normalize({"one": first, "two": second}, backend="numpy")
    data = both_ways(results, tmp_path)
    np.testing.assert_allclose(data.layers["raw"][:300], values[:, [0, 2]], rtol=1e-6)
    assert data.obs["CellID"].iloc[[0, 300]].tolist() == ["id-0", "1"]
    assert data.obs["Class"].value_counts().to_dict() == {"x": 100, "y": 100}
    assert len({name.lower() for name in data.obs}) == data.obs.shape[1]
    assert "spatial" not in data.obsm
    table = pd.read_csv(export(results, "csv", tmp_path / "a.csv"))
    np.testing.assert_allclose(table["FOXP3"][:300], values[:, 0])
    assert table["Class"].value_counts().to_dict() == {"x": 100, "y": 100}
    with pytest.raises(gpu_restore.InputError, match="needs images"):
        export(results, "geojson", tmp_path / "outlines")


def test_csv_is_mcquants_and_the_gates_fit_it(cohort, tmp_path):
    path = export(cohort, "csv", tmp_path / "cells.csv")
    table = pd.read_csv(path)
    assert list(table)[:7] == ["CellID", "DAPI", *MARKERS, "X_centroid", "Y_centroid", "Area"]
    assert table["CellID"].iloc[-1] == 2**63 + 3 * 479
    assert table["patient id"].iloc[0] == "'=001"
    np.testing.assert_allclose(table[MARKERS], cohort.cells()[MARKERS], rtol=1e-12)
    np.testing.assert_allclose(table["CD4_normalized"], cohort.normalized()["CD4"], rtol=1e-12)
    gates = pd.read_csv(export(cohort, "scimap-gates", tmp_path / "gates.csv"), index_col="markers")
    assert list(gates) == ["a", "b_left", "b_right"]
    assert gates.loc["CD4", "b_right"] == pytest.approx(np.log1p(1500))
    for sample, cells in table.groupby("Sample"):
        called = np.log1p(cells["CD4"]) > gates.loc["CD4", sample]
        assert called.equals(cells["CD4_normalized"] > 1)
        assert 0.3 < called.mean() < 0.7


@pytest.mark.parametrize("to", ["csv", "h5ad"])
def test_an_export_normalizes_to_the_same_thresholds(uneven, tmp_path, to):
    path = export(uneven, to, tmp_path / f"cells.{to}")
    again = gpu_restore.normalize(path, backend="numpy")
    assert again.markers == MARKERS
    ours, theirs = (r.thresholds.query("sample == 'full'")["threshold"] for r in (uneven, again))
    np.testing.assert_allclose(theirs, ours, rtol=1e-4)


@pytest.mark.parametrize("kind", ["period[M]", "category", object])
def test_a_column_of_periods_is_carried_as_text(tmp_path, kind):
    table = pd.DataFrame({"CD4": np.random.default_rng(0).lognormal(4, 1, 300)})
    table["visit"] = pd.Series(pd.period_range("2020-01", periods=300, freq="M")).astype(kind)
    results = gpu_restore.normalize(table, backend="numpy", clusters=0, report=False)
    written = pd.read_csv(export(results, "csv", tmp_path / "a.csv"))
    assert written["visit"].tolist() == [str(month) for month in table["visit"]]


@pytest.mark.filterwarnings("ignore:.*the sample is blank")
def test_h5ad_keeps_ties_ids_and_samples_apart():
    quick = {"gates": {"CD3": 0.1}, "report": False, "clusters": 0}
    rows = np.arange(300)
    a = small_table(0, 300).assign(CellID=rows - 5, Sample=["a_outside", None] * 150)
    b = small_table(1, 300).assign(CellID=rows.astype(np.uint64) + 2**63, CD3=np.float32(0.1))
    adata = gpu_restore.normalize({"a": a, "b": b}, **quick).to_anndata()
    assert ((adata.X > 1) == (adata.layers["positive"] == 1)).all()
    assert list(map(int, adata.obs["CellID"])) == [*a["CellID"], *b["CellID"]]
    assert list(adata.obs["imageid"][:2]) == ["a_outside", "a_outside_"]


def test_pixel_sizes_go_with_the_slides_in_obs(uneven, monkeypatch):
    sizes = {"blank": 1.0, "full": 2.0, "short": 3.0}
    monkeypatch.setattr(SlideRecord, "pixel_size", property(lambda record: sizes[record.name]))
    adata = uneven.to_anndata()
    assert list(adata.uns["pixel_size"]) == [sizes[s] for s in adata.obs["Slide"].cat.categories]
