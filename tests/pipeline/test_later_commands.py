"""A later command gives what it would in a fresh folder, and cells keep what is known of them."""

import json
import shutil

import pandas as pd
import pytest
import shapely

import gpu_restore
from gpu_restore import InputWarning
from gpu_restore.io.results.drawn import write_drawn
from tests.inputs.planted import NAMES, normalize, run, slide, table, write_tiff


@pytest.fixture
def image(tmp_path):
    return write_tiff(tmp_path / "a.ome.tif", slide()[0])


@pytest.fixture
def corner(tmp_path):
    (path := tmp_path / "i.geojson").write_text(shapely.to_geojson(shapely.box(0, 0, 64, 64)))
    return path


def test_a_marker_that_is_given_another_column_is_read_again(tmp_path):
    cells = table()[NAMES[1:]]
    cells = cells.add_suffix("_mean").join(cells.add_suffix("_median") / 2)
    found = {}
    for kind in ("mean", "median"):
        listed = pd.DataFrame({"name": NAMES[1:], "column": [f"{m}_{kind}" for m in NAMES[1:]]})
        found[kind] = normalize({"a": cells}, tmp_path / "out", markers=listed).cells()["CD3"]
    assert found["median"].equals(found["mean"] / 2)


@pytest.mark.parametrize("out", ["measured", "other"])
def test_a_blank_takes_metadata_back(image, tmp_path, out):
    measured = gpu_restore.quantify(image, tmp_path / "measured").path
    for arm in ("R", ""):
        about = pd.DataFrame({"sample": ["a"], "arm": [arm], "site": ["x"]})
        results = normalize(measured, tmp_path / out, metadata=about)
    assert results.info["metadata"] == {"a": {"site": "x"}}


def test_an_earlier_exclusion_does_not_outlast_its_command(image, tmp_path):
    normalize(gpu_restore.quantify(image), tmp_path / "out", exclude=["CD3"])
    assert run(image, tmp_path / "out").markers == NAMES[1:]


def test_cells_that_were_measured_again_replace_their_copy(image, tmp_path):
    for expand in (1, 3):
        measured = gpu_restore.quantify(image, tmp_path / "measured", expand=expand)
        assert normalize(measured, tmp_path / "out").cells().equals(measured.cells())


def test_slides_that_failed_to_be_measured_are_named(image, tmp_path):
    path = gpu_restore.quantify(image, tmp_path / "measured").path / "run.json"
    info = json.loads(path.read_text())
    info["slides"]["b"] = {"status": "failed", "name": "b", "source": "b.tif", "error": "damaged"}
    path.write_text(json.dumps(info))
    with pytest.warns(InputWarning, match="Left out, since they failed in .*: b"):
        normalize(path.parent)


def test_new_regions_keep_a_folders_pixel_size(image, corner):
    later = normalize(gpu_restore.quantify(image, pixel_size=0.5), ignore_regions=corner)
    areas = (r.sample_quality for r in (later, run(image, pixel_size=0.5, ignore_regions=corner)))
    pd.testing.assert_frame_equal(*areas)


def test_ignored_cells_stay_so_in_any_copy_of_the_table(image, corner, tmp_path):
    first = run(image, ignore_regions=corner)
    assert first.record("a").excluded == {"ignored region": 16}
    exports = [gpu_restore.export(first, to, tmp_path / f"cells.{to}") for to in ("csv", "h5ad")]
    for copy in (first.cells(), *exports):
        assert list(normalize(copy).normalized()["Excluded"]) == list(
            first.normalized()["Excluded"]
        )
    assert gpu_restore.find_thresholds(first.cells()).equals(first.thresholds)


def test_metadata_stays_and_more_is_added(image, tmp_path):
    measured, about = gpu_restore.quantify(image), pd.DataFrame({"sample": ["a"], "arm": ["R"]})
    normalize(measured, tmp_path / "out", metadata=about)
    assert normalize(measured, tmp_path / "out", gates={"CD3": 400}).metadata.equals(about)
    more = normalize(measured, tmp_path / "out", metadata=about.rename(columns={"arm": "batch"}))
    assert list(more.metadata) == ["sample", "arm", "batch"]


def test_a_table_that_was_copied_along_with_its_results_keeps_its_name(tmp_path):
    (first := tmp_path / "v1").mkdir()
    table().to_csv(first / "a.csv", index=False)
    normalize(first / "a.csv", first / "out")
    second = shutil.copytree(first, tmp_path / "v2")
    table(seed=1).to_csv(second / "a.csv", index=False)
    assert normalize(second / "a.csv", second / "out").slides == ["a"]


def test_another_ignored_region_adds_to_those_of_a_table(image, corner, tmp_path):
    (other := tmp_path / "j.geojson").write_text(shapely.to_geojson(shapely.box(96, 96, 128, 128)))
    later = normalize({"a": run(image, ignore_regions=corner).cells()}, ignore_regions=other)
    assert later.record("a").excluded == {"ignored region": 16 + 4}


def test_areas_that_were_drawn_on_an_earlier_table_are_pointed_out(tmp_path):
    out = normalize({"a": table()}, tmp_path / "out").path
    outline = shapely.box(0, 0, 200, 200).__geo_interface__
    area = {"id": "1", "kind": "Left out", "geometry": outline, "sample": "", "pixels": 1}
    write_drawn(out, "a", [area])
    with pytest.warns(InputWarning, match="a: the table was read again"):
        normalize({"a": table(seed=1)}, out)
