"""`format_2` was written by release 0.2.0 from the simulated slide in it. Never write it again."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import zarr

import gpu_restore

FOLDER = Path(__file__).with_name("format_2")


def test_every_part_opens():
    results = gpu_restore.Results(FOLDER / "out")
    assert results.gates == [["", "CD45", 5.0, False]]
    assert set(results.cells(metadata=True)["patient"]) == {"007"}
    found, raw = results.thresholds.set_index("marker"), results.raw("slide")
    np.testing.assert_allclose(results.normalized()[results.markers], raw / found["threshold"])
    np.testing.assert_allclose(results.scaled()[results.markers], raw / found["background"])
    labels, cells = np.asarray(results.labels("slide")).ravel(), results.cells()
    sums = np.bincount(labels, results.image("slide")["PanCK"].ravel())[1:]
    np.testing.assert_allclose(sums / cells["Area"], cells["PanCK"])
    assert results.composition["cells"].sum() == len(cells) == results.to_anndata().n_obs


def test_it_exports_and_normalizes_again(tmp_path):
    results = gpu_restore.Results(FOLDER / "out")
    exported = gpu_restore.export(results, "ome-zarr", tmp_path / "slide.ome.zarr")
    assert zarr.open_array(exported / "0").shape == (2, 288, 288)
    again = gpu_restore.normalize(results, tmp_path / "again", report=False)
    assert again.image("slide").shape == (3, 288, 288) and again.cells().equals(results.cells())


def test_another_image_in_its_place_is_not_believed(tmp_path):
    folder = shutil.copytree(FOLDER, tmp_path / "copy")
    pixels = zarr.open_array(folder / "slide.ome.zarr/0")
    pixels[1] = pixels[1].T
    with pytest.raises(gpu_restore.InputError, match="has changed"):
        gpu_restore.Results(folder / "out").image("slide")
