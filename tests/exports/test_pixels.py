import json

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
import zarr
from scipy import ndimage

import gpu_restore
from gpu_restore import export
from gpu_restore.io.exports import ome_zarr, outlines
from gpu_restore.window import tiles
from tests.exports.conftest import make_slide
from tests.tools import validate_zarr_store


def inside(geometry, shape):
    y, x = np.indices(shape) + 0.5
    return shapely.contains_xy(geometry, x, y)


@pytest.mark.parametrize("seed", range(12))
def test_outlines_hold_exactly_their_pixels(seed):
    """Noise has every hard case: holes, islands, pixels that touch at a corner."""
    random = np.random.default_rng(seed)
    labels = random.choice([0, 1, 2, 9], (13, 17), p=random.dirichlet([2] * 4))
    found = [outlines.corners(labels[w.slices], w) for w in tiles(labels.shape, (5, 6))]
    cells, shapes = outlines.polygons(*map(np.concatenate, zip(*found, strict=True)))
    assert cells.tolist() == sorted(set(labels.ravel()) - {0})
    for cell, shape in zip(cells, shapes, strict=True):
        assert shape.is_valid
        assert shape.geom_type in ("Polygon", "MultiPolygon")
        np.testing.assert_array_equal(inside(shape, labels.shape), labels == cell)


def test_geojson(cohort, tmp_path):
    folder = export(cohort, "geojson", tmp_path / "outlines")
    for slide in "ab":
        features = json.loads((folder / f"{slide}.geojson").read_text())["features"]
        found = {feature["properties"]["CellID"]: feature for feature in features}
        cells, normalized = cohort.cells(slide), cohort.normalized(slide)
        assert sorted(found) == cells["CellID"].tolist()
        for cell, call in zip(cells.itertuples(), normalized.itertuples(), strict=True):
            x, y, feature = cell.X_centroid + 0.5, cell.Y_centroid + 0.5, found[cell.CellID]
            square = shapely.box(x - 3.5, y - 3.5, x + 3.5, y + 3.5)
            assert shapely.geometry.shape(feature["geometry"]).equals(square)
            about = feature["properties"]
            name = "Excluded" if call.Excluded else call.CellType
            assert about["classification"]["name"] == name
            assert about["metadata"].get("patient id") == ("=001" if slide == "a" else None)


def test_a_cell_across_tiles_is_one_feature_without_thresholds(tmp_path):
    mask = np.zeros((1100, 1100), np.uint8)
    mask[1020:1030, 1020:1030], mask[1024, 1024] = 1, 0
    mask[:3, :3] = mask[-3:, -3:] = 2
    results = gpu_restore.quantify(mask + 1, mask=mask, backend="numpy")
    features = json.loads(export(results, "geojson", tmp_path / "a.geojson").read_text())[
        "features"
    ]
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert [(s.geom_type, s.area) for s in shapes] == [("Polygon", 99), ("MultiPolygon", 18)]
    assert len(export(results, "csv", tmp_path / "a.csv").read_text().splitlines()) == 3
    with pytest.raises(gpu_restore.InputError, match="no thresholds"):
        export(results, "h5ad", tmp_path / "a.h5ad")


def test_ome_zarr(cohort, tmp_path, monkeypatch):
    monkeypatch.setattr(ome_zarr, "CHUNK", 128)
    folder = export(cohort, "ome-zarr", tmp_path / "images")
    for slide in "ab":
        path, record = folder / f"{slide}.ome.zarr", cohort.info["slides"][slide]
        validate_zarr_store(str(path))
        group, mask = zarr.open_group(path, mode="r"), tifffile.imread(record["mask"])
        assert [c["label"] for c in group.attrs["ome"]["omero"]["channels"]] == cohort.markers
        assert group["2"].shape == (2, 50, 60)
        np.testing.assert_array_equal(group["labels/cells/2"][:], mask[::4, ::4])
        normalized, values = cohort.normalized(slide), group["0"][0]
        rows = np.where(mask > 0, 1 + np.searchsorted(normalized["CellID"], mask), 0)
        means = ndimage.mean(values, rows, np.arange(1, 481))
        np.testing.assert_allclose(means, normalized["CD4"].fillna(0), rtol=1e-5)
    # Between the cells of `b`, a pixel is divided by the threshold of the region that it is in.
    raw, truth = tifffile.imread(record["source"])[1], np.zeros(mask.shape)
    thresholds = cohort.thresholds.set_index(["sample", "marker"])["threshold"]
    for name, shape in cohort.regions("b"):
        held = shapely.intersects_xy(shape, *np.indices(mask.shape)[::-1])
        truth[held] = raw[held] / thresholds[name, "CD4"]
    np.testing.assert_allclose(values[mask == 0], truth[mask == 0], rtol=1e-5)


def test_missing_markers_and_slides_without_cells(uneven, tmp_path):
    folder = export(uneven, "ome-zarr", tmp_path / "images")
    short = zarr.open_array(folder / "short.ome.zarr/0")[:]
    assert np.isnan(short).mean(axis=(1, 2)).tolist() == [0, 1]
    folder = export(uneven, "geojson", tmp_path / "outlines")
    assert json.loads((folder / "blank.geojson").read_text())["features"] == []


@pytest.mark.parametrize("given", [{"Cluster": "C1"}, {"Cluster": "2"}, {"Excluded": "no"}])
def test_metadata_named_like_a_call_classifies_no_cell(tmp_path, given):
    results = gpu_restore.quantify(pd.DataFrame([make_slide(tmp_path, "a", 1) | given]))
    features = json.loads(export(results, "geojson", tmp_path / "a.geojson").read_text())
    about = features["features"][0]["properties"]
    assert about["metadata"] == {"CellID": "1", "Sample": "a", **given}
    assert not {"classification", *given} & set(about)
