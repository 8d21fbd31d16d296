"""A results folder over its life: moved, reused, and holding things that the user put there."""

import json
import os
import shutil

import anndata
import dask.array
import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import zarr

import gpu_restore
from gpu_restore import InputError, InputWarning, Results
from gpu_restore.io.tables import cell_files
from gpu_restore.steps import divide, slide_cells
from tests.exports.conftest import write_regions
from tests.pipeline.helpers import assert_same_results, files, small_slide, small_table

pytestmark = pytest.mark.filterwarnings("ignore:The files of:gpu_restore.InputWarning")
REPLICATES = pd.DataFrame({"sample": ["a", "b"], "group": ["g", "g"]})


@pytest.fixture
def tables():
    return {"a": small_table(0), "b": small_table(1)}


def test_an_image_changed_since_the_run_is_not_exported(tmp_path):
    gpu_restore.run(small_slide(tmp_path, 0), tmp_path / "out")
    small_slide(tmp_path, 0, seed=1)
    with pytest.raises(InputError, match=r"s0\.ome\.zarr has changed"):
        gpu_restore.export(tmp_path / "out", "ome-zarr", tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize("moved", ["results", "both", "both, and the old image replaced"])
def test_a_moved_folder_opens_exports_and_resumes(tmp_path, moved):
    old, new = tmp_path / "old", tmp_path / "deeper/new"
    image = small_slide(old, 0)
    expected = gpu_restore.run(image, old / "out").normalized()
    if moved == "results":
        shutil.move(old / "out", new / "out")
    else:
        shutil.move(old, new)
        image = new / image.name
    if "replaced" in moved:
        small_slide(old, 0, seed=1)
    assert Results(new / "out").image("s0").stored.source == str(image)
    gpu_restore.export(new / "out", "ome-zarr", tmp_path / "export")
    with pytest.raises(InputError, match="an input"):
        gpu_restore.export(new / "out", "csv", image / "cells.csv")
    results = gpu_restore.run(image, new / "out")
    assert results.info["slides"]["s0"]["reused"]
    pd.testing.assert_frame_equal(results.normalized(), expected)
    results = gpu_restore.normalize(new / "out/cells/s0.parquet", new / "out")
    assert results.info["slides"]["s0"]["source"] == str(image)


def test_another_file_of_the_same_size_and_time_is_not_taken_for_the_last(tmp_path):
    for label in (3, 4):
        mask = np.zeros((64, 64), np.uint16)
        mask[10:20, 10:20], mask[40:50, 40:50] = 1, label
        for name, pixels in (("image.tif", np.ones_like(mask)), ("mask.tif", mask)):
            tifffile.imwrite(tmp_path / name, pixels)
        (tmp_path / "t.csv").write_text(f"CellID,CD3\n{label},2.5\n")
        for name in ("image.tif", "mask.tif", "t.csv"):
            os.utime(tmp_path / name, (1e9, 1e9))
        found = gpu_restore.quantify(
            tmp_path / "image.tif", tmp_path / "q", mask=tmp_path / "mask.tif"
        )
        assert list(found.cells()["CellID"]) == [1, label]
        found = gpu_restore.normalize(tmp_path / "t.csv", tmp_path / "n")
        assert list(found.cells()["CellID"]) == [label]


def test_files_that_the_user_saved_among_the_results_stay(tables, tmp_path):
    out = tmp_path / "out"
    gpu_restore.evaluate(gpu_restore.normalize(tables, out), REPLICATES)
    own = [out / "normalized/merged.parquet", out / "evaluation/figure.svg"]
    for path in own:
        path.write_text("mine")
    gpu_restore.evaluate(out, REPLICATES)
    with pytest.warns(gpu_restore.InputWarning, match="kept as evaluation-earlier"):
        gpu_restore.normalize({"a": tables["a"]}, out)
    assert "summary.csv" in files(out / "evaluation-earlier")
    assert files(out / "normalized") == ["a.parquet", "merged.parquet"]
    assert files(out / "evaluation") == ["figure.svg"]
    assert [path.read_text() for path in own] == ["mine", "mine"]


def test_labels_and_studies_are_not_replaced_by_tables_or_the_demo(slides, tmp_path):
    out = tmp_path / "out"
    gpu_restore.quantify(slides[0], out)
    shutil.rmtree(out / ".resume")  # as `cp -r out/* elsewhere` leaves it
    before = files(out)
    with pytest.raises(InputError, match="holds the measured slide"):
        gpu_restore.normalize({"s0": small_table(0)}, out)
    with pytest.raises(InputError, match="the demo would replace"):
        gpu_restore.demo(out)
    assert files(out) == before


def test_thresholds_do_not_outlive_their_list_of_markers(slides, tmp_path):
    out, name = tmp_path / "out", ".50% a/b.ome"
    gpu_restore.quantify({name: slides[0]}, out)
    (table,) = (out / "cells").iterdir()
    with pytest.raises(InputError, match="would be rewritten"):
        gpu_restore.normalize(table, out, sample_column="Area")
    assert gpu_restore.normalize(table, out, exclude="CD3").samples == {name: name}
    assert not gpu_restore.quantify({name: slides[0]}, out).is_normalized


@pytest.mark.parametrize("option", ["out", "tables", "pairs", "regions", "export"])
def test_a_url_for_a_file_is_refused_without_its_secrets(tables, tmp_path, monkeypatch, option):
    monkeypatch.chdir(tmp_path)
    url = "s3://me:secret@bucket/a.csv?token=secret"
    with pytest.raises(InputError, match=r"^s3://bucket/a\.csv: only OME-Zarr"):
        if option == "export":
            gpu_restore.export(gpu_restore.normalize(tables), "csv", url)
        gpu_restore.normalize(**{"tables": tables["a"], "out": "out", option: url})
    assert not files(tmp_path)


def test_a_tilde_is_home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    (tmp_path / "home").mkdir()
    small_table(0).to_csv(tmp_path / "home/a.csv", index=False)
    gpu_restore.normalize("~/a.csv", "~/out")
    assert Results("~/out").path == tmp_path / "home/out" and not (tmp_path / "~").exists()


def test_a_refusal_leaves_no_folder(slides, tmp_path):
    with pytest.raises(InputError, match="`workers`"):
        gpu_restore.quantify(slides[0], tmp_path / "a/b/out", workers=0)
    assert not files(tmp_path)


def test_samples_of_one_name_are_refused_before_any_work(slides, tmp_path):
    regions = write_regions(tmp_path / "r.geojson", b=shapely.box(0, 0, 99, 99))
    sheet = pd.DataFrame({"image": slides[:2], "sample": ["a", "a_b"], "regions": [regions, ""]})
    with pytest.raises(InputError, match="sample called 'a_b'"):
        gpu_restore.quantify(sheet, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_replicates_of_a_failed_slide_are_left_out(tables, tmp_path):
    table = small_table(2).astype(object)
    table.loc[500, "CD3"] = "oops"
    with pytest.warns(InputWarning, match="c failed"):
        results = gpu_restore.normalize({**tables, "c": table})
    assert json.loads((results.path / "run.json").read_text())["slides"]["c"]["status"] == "failed"
    with pytest.warns(InputWarning, match="slides that failed are left out: c"):
        found = gpu_restore.evaluate(results, pd.DataFrame({"sample": [*"abc"], "group": "g"}))
    assert set(found["positive_counts"]["sample"]) == {"a", "b"}


@pytest.mark.parametrize("shuffled", [False, True])
def test_a_table_of_many_samples_is_read_a_few_at_a_time(monkeypatch, shuffled):
    table = pd.concat([small_table(i, 150 * (i + 1)).assign(Sample=f"s{i}") for i in range(5)])
    table = table.sample(frac=1, random_state=0) if shuffled else table
    whole = gpu_restore.normalize(table)
    held = []
    monkeypatch.setattr(slide_cells, "_HELD_VALUES", 4000)
    monkeypatch.setattr(
        slide_cells,
        "read_values",
        lambda path, names, rows, *each, **options: (
            held.append(len(rows)) or cell_files.read_values(path, names, rows, **options)
        ),
    )
    for module in (cell_files, divide):
        monkeypatch.setattr(module, "GROUP_ROWS", 200)
    parts = gpu_restore.normalize(table)
    assert_same_results(whole.path, parts.path)
    assert max(held) == table["Sample"].value_counts().max()
    rows = np.array([len(table) - 1, 199, 200, 3])
    np.testing.assert_array_equal(parts.raw("slide1", rows), table[parts.markers].iloc[rows])


@pytest.mark.parametrize("kind", [np.asarray, dask.array.asarray, zarr.array])
def test_an_array_of_cells_is_a_table(kind):
    table = small_table(0).drop(columns="CellID")
    found = gpu_restore.normalize(kind(table.to_numpy()), markers=list(table), workers=np.int64(1))
    pd.testing.assert_frame_equal(found.thresholds, gpu_restore.normalize(table).thresholds)


def test_a_copy_of_a_backed_anndata_is_annotated(tmp_path):
    table = small_table(0).drop(columns="CellID").rename(index=str)
    anndata.AnnData(table).write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    found = gpu_restore.normalize(backed, copy=True)
    expected = gpu_restore.normalize(table).normalized()["CD3"]
    np.testing.assert_array_equal(found[:, "CD3"].layers["restore"].ravel(), expected)
    assert "restore" not in backed.layers


def test_an_array_that_is_gone_is_asked_for(tmp_path):
    pixels = np.zeros((40, 40), np.uint16)
    with pytest.warns(InputWarning, match="No cells"):
        gpu_restore.quantify(iter([pixels]), tmp_path / "out")
    with pytest.raises(InputError, match="was an array in memory"):
        Results(tmp_path / "out").image("slide1")
    assert Results(tmp_path / "out", {"slide1": pixels}).image("slide1").shape == (1, 40, 40)


def test_odd_arguments_are_refused(tmp_path):
    table = small_table(0)
    with pytest.raises(InputError, match="holds no region"):
        gpu_restore.normalize(table, regions=write_regions(tmp_path / "none.geojson"))
    with pytest.raises(InputError, match="dict is no file"):
        gpu_restore.normalize(table, metadata={"a": "b"})
    with pytest.raises(InputError, match="not UTF-8"):
        gpu_restore.normalize({os.fsdecode(b"caf\xe9"): table})
