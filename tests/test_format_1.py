"""`format_1` was written by release 0.1.0 from a simulated slide. Never write it again."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd

import gpu_restore
from gpu_restore.window import Window

FOLDER = Path(__file__).with_name("format_1")


def test_every_part_opens():
    results = gpu_restore.Results(FOLDER)
    assert (results.samples, results.markers) == ({"slide_left": "slide"}, ["PanCK", "CD45"])
    assert results.metadata.to_dict("records") == [{"sample": "slide_left", "patient": "007"}]
    cells, normalized = results.cells(), results.normalized()
    inside = cells["Sample"].notna()
    assert 100 < inside.sum() < len(cells)
    levels = results.thresholds.set_index("marker")["threshold"]
    pd.testing.assert_frame_equal(
        normalized[results.markers][inside],
        results.raw("slide")[inside] / levels,
        check_names=False,
    )
    pd.testing.assert_frame_equal(results.scaled(), normalized)
    assert results.gates == [] and results.uncertain["doubt"].eq(1).all()
    assert results.composition["cells"].sum() == inside.sum() and results.pair_scores["used"].all()
    labels, nuclei = (
        results.labels("slide", kind).read([0], Window(0, 288, 0, 288)).ravel()
        for kind in ("cells", "nuclei")
    )
    np.testing.assert_array_equal(np.bincount(labels)[1:], cells["Area"])
    assert nuclei.max() == len(cells)
    assert [region.name for region in results.regions("slide")] == ["slide_left"]
    assert "1 sample from 1 slide" in results.summary()


def test_it_exports_and_normalizes_again(tmp_path):
    results = gpu_restore.Results(shutil.copytree(FOLDER, tmp_path / "old"))
    adata = anndata.read_h5ad(gpu_restore.export(results, "h5ad", tmp_path / "cells.h5ad"))
    np.testing.assert_allclose(adata.X, results.normalized()[results.markers], rtol=1e-6)
    again = gpu_restore.normalize(results.path / "cells/slide.parquet")
    assert (again.samples, again.markers) == (results.samples, results.markers)
