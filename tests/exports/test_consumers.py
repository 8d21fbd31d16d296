"""The real tools. scimap needs NumPy 1 and Zarr 2, so SCIMAP_PYTHON names its own Python."""

import os
import subprocess
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

from gpu_restore import export
from gpu_restore.io.images.opening import open_image
from tests.images.helpers import whole
from tests.test_manual import ROOT, examples

pytestmark = pytest.mark.consumers


@pytest.fixture
def adata(cohort, tmp_path):
    return anndata.read_h5ad(export(cohort, "h5ad", tmp_path / "cells.h5ad"))


def test_scimap_calls_the_same_cells_positive(cohort, adata, tmp_path):
    if not os.environ.get("SCIMAP_PYTHON"):
        pytest.skip("SCIMAP_PYTHON is not set")
    cells = f"{tmp_path / 'cells.h5ad'},{export(cohort, 'csv', tmp_path / 'cells.csv')}"
    gates = export(cohort, "scimap-gates", tmp_path / "gates.csv")
    script = Path(__file__).with_name("rescale_with_scimap.py")
    subprocess.run([os.environ["SCIMAP_PYTHON"], script, cells, gates, tmp_path], check=True)
    for source in ("h5ad", "csv"):
        rescaled = pd.read_csv(tmp_path / f"{source}-rescaled.csv", index_col=0)
        assert list(rescaled.index) == list(adata.obs_names)
        for sample in cohort.samples:
            rows = (adata.obs["Sample"] == sample).to_numpy()
            theirs, ours = rescaled.to_numpy()[rows], adata.layers["positive"][rows] == 1
            # scimap moves a gate to the nearest cell, which gets exactly 0.5 on either side.
            on_gate = np.isclose(theirs, 0.5, rtol=0, atol=1e-6)
            assert on_gate.sum(axis=0).max() <= 2
            np.testing.assert_array_equal((theirs > 0.5)[~on_gate], ours[~on_gate])
            assert 0.3 < ours.mean() < 0.7


def test_scanpy(adata):
    scanpy = pytest.importorskip("scanpy")
    adata = adata[adata.obs["Excluded"] == ""].copy()
    scanpy.pp.log1p(adata)
    scanpy.tl.rank_genes_groups(adata, "CellType", method="wilcoxon", use_raw=False)
    assert adata.uns["rank_genes_groups"]["names"]["Helper"][0] == "CD4"


def test_the_manuals_recipe_for_squidpy(tmp_path, monkeypatch):
    pytest.importorskip("squidpy")
    monkeypatch.chdir(tmp_path)
    page, made = ROOT / "docs/cell-types.md", {}
    exec(examples(page, "python") + examples(page, "py"), made)
    names = list(made["adata"].obs["CellType"].cat.categories)
    tumour, stroma = names.index("Epithelial"), names.index("Stromal")
    assert made["scores"][tumour, tumour] > 2 > -2 > made["scores"][tumour, stroma]  # it has nests


def test_spatialdata(cohort, adata, tmp_path):
    spatialdata = pytest.importorskip("spatialdata")
    models = spatialdata.models
    adata = adata[adata.obs["Slide"] == "a"].copy()
    table = models.TableModel.parse(adata, region="a", region_key="Slide", instance_key="CellID")
    pixels = whole(cohort.labels("a"))[0]
    labels = {"a": models.Labels2DModel.parse(pixels, dims=("y", "x"))}
    joined = spatialdata.SpatialData(labels=labels, tables={"cells": table})
    assert len(spatialdata.match_table_to_element(joined, "a", "cells")) == 480
    spatialdata.SpatialData(tables={"cells": table}).write(tmp_path / "a.zarr")
    again = spatialdata.read_zarr(tmp_path / "a.zarr")
    np.testing.assert_array_equal(again["cells"].X, adata.X)


def test_ome_zarr_py(cohort, tmp_path):
    reader, io = (pytest.importorskip(f"ome_zarr.{name}") for name in ("reader", "io"))
    folder = export(cohort, "ome-zarr", tmp_path / "images")
    image, *others = reader.Reader(io.parse_url(folder / "a.ome.zarr"))()
    assert image.metadata["channel_names"] == cohort.markers
    assert int(others[-1].data[0].max()) == cohort.cells("a")["CellID"].max()


def test_spatialdata_images_are_read():
    models = pytest.importorskip("spatialdata.models")
    pixels = np.arange(120, dtype=np.uint16).reshape(2, 6, 10)
    image = open_image(
        models.Image2DModel.parse(pixels, dims=("c", "y", "x"), c_coords=["DAPI", "CD4"])
    )
    assert image.channels == ["DAPI", "CD4"]
    np.testing.assert_array_equal(whole(image), pixels)
