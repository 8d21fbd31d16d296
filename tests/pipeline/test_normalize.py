import json

import anndata
import numpy as np
import pandas as pd
import pytest

import gpu_restore
from gpu_restore import InputError, InputWarning
from gpu_restore.simulation.cohort import cohort_slide
from tests.pipeline.helpers import read_labels, small_table, write_zarr


def threshold(results, sample, marker):
    return results.thresholds.set_index(["sample", "marker"]).loc[sample, marker]


def test_planted_shares_are_recovered_from_pixels(tmp_path):
    results = gpu_restore.run(gpu_restore.simulate(tmp_path / "slides"), backend="numpy")
    for row in results.thresholds.itertuples():
        truth = pd.read_csv(tmp_path / "slides/truth" / f"{row.sample}.csv")
        assert row.positive_fraction == pytest.approx(truth[row.marker].mean(), abs=0.03), row


def test_backends_agree_through_the_whole_pipeline(slides, cuda):
    cpu, gpu = (gpu_restore.run(slides[:2], backend=name) for name in ("numpy", "cuda"))
    pd.testing.assert_frame_equal(cpu.cells(), gpu.cells(), check_exact=True)
    assert cpu.thresholds["threshold"].notna().all()
    np.testing.assert_allclose(cpu.thresholds["threshold"], gpu.thresholds["threshold"], rtol=0.01)
    assert (cpu.info["backend"], gpu.info["backend"]) == ("numpy", "cuda")


def test_the_files_agree_with_each_other(slides, tmp_path):
    results = gpu_restore.run(slides, tmp_path / "out", clusters=4, exclude="CD3")
    assert results.markers == ["PanCK", "CD45", "aSMA"]
    table = pd.read_csv(tmp_path / "out/thresholds.csv")
    expected = "sample marker compartment threshold status partners positive_fraction note"
    assert list(table)[:8] == expected.split()
    for row in table.itertuples():
        cells, normalized = results.cells(row.sample), results.normalized(row.sample)
        np.testing.assert_allclose(normalized[row.marker], cells[row.marker] / row.threshold)
        assert row.positive_fraction == pytest.approx((cells[row.marker] > row.threshold).mean())
    normalized = results.normalized()
    assert list(normalized) == [
        "CellID",
        "Sample",
        *results.markers,
        "Cluster",
        "Excluded",
        "CellType",
        "Zone",
    ]
    assert (
        list(normalized["Cluster"].value_counts(sort=False).sort_index().diff()[1:] <= 0)
        == [True] * 3
    )
    counts = results.composition.set_index(["sample", "cluster"])["cells"]
    assert (
        counts[counts > 0].to_dict() == normalized.groupby(["Sample", "Cluster"]).size().to_dict()
    )
    again = gpu_restore.normalize(sorted((tmp_path / "out/cells").iterdir()), clusters=4)
    pd.testing.assert_frame_equal(again.normalized(), normalized)


def test_row_order_changes_nothing():
    table = small_table(1, 3000)
    first = gpu_restore.normalize(table)
    second = gpu_restore.normalize(table.sample(frac=1, random_state=0))
    pd.testing.assert_frame_equal(first.thresholds, second.thresholds)
    ordered = second.normalized().sort_values("CellID", ignore_index=True)
    pd.testing.assert_frame_equal(first.normalized(), ordered)


def test_panels_join_by_name():
    first = small_table(0).rename(columns={"aSMA": "alpha-SMA"})
    second = small_table(1).rename(columns={"aSMA": "alpha_SMA"}).drop(columns="CD8").iloc[:, ::-1]
    results = gpu_restore.normalize({"a": first, "b": second})
    level = threshold(results, "b", "alpha-SMA")["threshold"]
    np.testing.assert_allclose(results.normalized("b")["alpha-SMA"], second["alpha_SMA"] / level)
    assert threshold(results, "b", "CD8")["status"] == "failed"
    assert results.normalized("b")["CD8"].isna().all() and results.raw("b")["CD8"].isna().all()
    assert results.normalized("b")["Cluster"].nunique() > 3


def test_samples_of_one_name_in_two_tables_stay_apart():
    tables = {
        name: small_table(0, gains=g).assign(Sample="001") for name, g in (("a", 1), ("b", 5))
    }
    results = gpu_restore.normalize({**tables, "c": small_table(1).assign(Sample="=2")})
    assert results.samples == {"a_001": "a", "b_001": "b", "=2": "c"}
    low, high = (threshold(results, sample, "CD45")["threshold"] for sample in ("a_001", "b_001"))
    assert high == pytest.approx(5 * low, rel=0.02)  # a gain is shrunk towards the cohort's
    assert "'=2" in (results.path / "thresholds.csv").read_text()


def test_a_constant_channel_in_one_sample_stays_out_of_the_global_threshold():
    rng = np.random.default_rng(0)
    values = rng.lognormal(0, 0.2, (3, 2000)) * np.where(rng.random((3, 2000)) < 0.3, 10, 1)
    tables = {
        f"s{i}": pd.DataFrame({"CD3": own, "CD20": own[::-1]}) for i, own in enumerate(values)
    }
    tables["s2"]["CD3"] = 5.0
    found = gpu_restore.normalize(tables, scope="global", report=False).thresholds.iloc[0]
    assert 2 < found["threshold"] < 5 and found["background"] == pytest.approx(1, abs=0.15)


def test_an_array_without_cores_says_so():
    table = pd.DataFrame(np.random.default_rng(0).lognormal(size=(30, 3)))
    table.columns = "CD3", "X_centroid", "Y_centroid"
    with pytest.warns(gpu_restore.InputWarning) as said:
        gpu_restore.normalize(table, tma=True, report=False)
    assert any("No cores were found" in str(each.message) for each in said)


def test_global_scope_gives_every_sample_one_threshold():
    tables = {"a": small_table(0), "b": small_table(1, gains=2)}
    levels = gpu_restore.normalize(tables, scope="global").thresholds.groupby("marker")["threshold"]
    assert (levels.nunique() == 1).all() and (levels.count() == 2).all()


def test_a_gate_overrides_one_threshold():
    tables = {"a": small_table(0), "b": small_table(1)}
    gates = pd.DataFrame({"sample": ["B"], "marker": ["cd45"], "threshold": [123.0]})
    before, after = gpu_restore.normalize(tables), gpu_restore.normalize(tables, gates=gates)
    row = threshold(after, "b", "CD45")
    assert (row["threshold"], row["status"]) == (123, "manual")
    assert row["positive_fraction"] == (tables["b"]["CD45"] > 123).mean()
    assert (before.thresholds["threshold"] != after.thresholds["threshold"]).sum() == 1


def test_lost_cells_are_excluded_and_move_nothing():
    table = small_table(1, 3000)
    table.insert(5, "DAPI_2", table["DAPI"] * 0.9)
    lost = table.iloc[:600].assign(CellID=np.arange(10_000, 10_600))
    lost.iloc[:, 5:] = 0.0
    clean, mixed = gpu_restore.normalize(table), gpu_restore.normalize(pd.concat([table, lost]))
    pd.testing.assert_frame_equal(clean.thresholds, mixed.thresholds)
    cells = mixed.normalized()
    assert list(cells["Excluded"]) == [""] * 3000 + ["lost in a cycle"] * 600
    assert (cells["Cluster"][3000:] == -1).all() and mixed.composition["cells"].sum() == 3000


def test_a_logged_table_is_warned_about():
    table = small_table(1, 2000).drop(columns="CellID")
    with pytest.warns(InputWarning, match="linear"):
        gpu_restore.normalize((table - table.mean()) / table.std())


def test_cell_types_follow_the_rules(tmp_path):
    (tmp_path / "types.csv").write_text(",,PanCK,CD45\nall,Tumour,pos,\nall,Immune,,pos\n")
    cells = gpu_restore.normalize(small_table(1), cell_types=tmp_path / "types.csv").normalized()
    only = (cells["PanCK"] > 1) & (cells["CD45"] <= 1)
    assert only.sum() > 100 and set(cells["CellType"][only]) == {"Tumour"}
    assert set(cells["CellType"]) == {"Tumour", "Immune", "Unknown"}


def test_anndata_is_annotated_in_place_or_copied():
    table = small_table(1).drop(columns="CellID")
    adata = anndata.AnnData(table.set_axis([f"c{i}" for i in table.index]))
    adata.obs["imageid"] = np.repeat(["x", "y"], 300)
    copied = gpu_restore.normalize(adata, copy=True, key_added="r")
    assert "r" not in adata.layers and gpu_restore.normalize(adata) is None
    np.testing.assert_array_equal(adata.X, table)
    np.testing.assert_array_equal(adata.layers["restore"], copied.layers["r"])
    levels = adata.uns["restore"]["thresholds"].set_index(["sample", "marker"])["threshold"]
    np.testing.assert_allclose(
        adata[300:, "CD3"].layers["restore"][:, 0], table["CD3"][300:] / levels["y", "CD3"]
    )
    assert np.isnan(adata[:, "DAPI"].layers["restore"]).all()
    assert adata.obs["restore_cluster"].cat.categories.size == 10


def square(name, x0, y0, x1, y1):
    ring = [[x0, y0], [x1, y0], [x1, y1], [x0, y1], [x0, y0]]
    geometry = {"type": "Polygon", "coordinates": [ring]}
    return {"type": "Feature", "geometry": geometry, "properties": {"name": name}}


def test_drawn_and_ignored_regions(slides, tmp_path):
    (tmp_path / "r.geojson").write_text(json.dumps([square("left", -1, -1, 280, 400)]))
    (tmp_path / "i.geojson").write_text(json.dumps([square("fold", -1, -1, 400, 30)]))
    (tmp_path / "sheet.csv").write_text(
        f"image,sample,regions,ignore_regions,patient\n{slides[0]},a/b,r.geojson,i.geojson,007\n"
    )
    results = gpu_restore.run(tmp_path / "sheet.csv")
    cells, normalized = results.cells(), results.normalized()
    outside, folded = cells["X_centroid"] > 280, cells["Y_centroid"] <= 30
    assert (cells["Sample"].isna() == outside).all() and results.samples == {"a/b_left": "a/b"}
    reasons = np.select([outside, folded], ["outside every sample", "ignored region"], "")
    assert list(normalized["Excluded"]) == list(reasons)
    assert results.composition["cells"].sum() == (reasons == "").sum()
    assert results.metadata.to_dict("records") == [{"sample": "a/b_left", "patient": "007"}]
    assert (results.path / "cells/a%2Fb.parquet").exists()


def test_each_core_of_an_array_is_a_sample(tmp_path):
    slide = cohort_slide(0, size=1400, channels=4, grid=(2, 3), missing=0.2)
    image = write_zarr(tmp_path / "t.zarr", slide.render(), slide.names, (1, 512, 512))
    first = f"t_{slide.patches[0].name}"
    metadata = pd.DataFrame({"sample": [first, "t", "t_Z9"], "patient": ["p1", "pool", "p2"]})
    with pytest.warns(InputWarning, match="t_Z9"):
        results = gpu_restore.run(image, tmp_path / "out", tma=True, metadata=metadata)
    assert set(results.samples) == {f"t_{patch.name}" for patch in slide.patches}
    assert list(results.metadata["patient"]) == ["p1"] + ["pool"] * 4
    cells = results.cells()
    for patch in slide.patches:
        inside = patch.holds(cells["Y_centroid"].to_numpy(), cells["X_centroid"].to_numpy())
        assert set(cells["Sample"][inside]) == {f"t_{patch.name}"}
    assert results.thresholds.groupby("marker")["threshold"].nunique().min() > 1
    assert read_labels(results.path, "t").max() == len(cells)
    gates = pd.DataFrame({"sample": ["t_H8"], "marker": ["CD3"], "threshold": [5]})
    with pytest.raises(InputError, match="unknown sample 't_H8'"):
        gpu_restore.run(image, tmp_path / "out", tma=True, gates=gates)
    assert gpu_restore.Results(tmp_path / "out").samples == results.samples


def test_nonsense_is_named():
    with pytest.raises(gpu_restore.InputError, match=r"from 0\.01 to 20, not 10000"):
        gpu_restore.normalize(small_table(0), pixel_size=10_000)
    few = gpu_restore.normalize(small_table(0, 30), report=False)
    assert "Why they failed: too few cells: 30" in few.summary()


def test_an_array_without_cores_has_no_samples():
    cells = small_table(0, 30).assign(X_centroid=range(30), Y_centroid=range(30))
    assert gpu_restore.normalize(cells, tma=True, report=False).samples == {}
