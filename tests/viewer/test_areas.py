"""Areas that are drawn in the viewer are corrections, as gates are."""

import json

import numpy as np
import pytest
from shapely import box
from shapely.geometry import shape

import gpu_restore
from gpu_restore.io.results.drawn import read_drawn
from gpu_restore.io.sheets.regions import write_regions
from gpu_restore.pipeline.folder.corrections import waiting_areas
from gpu_restore.tma.regions import Region
from gpu_restore.viewer.server import serving
from tests.report.helpers import table
from tests.viewer.helpers import ask, go_to, on_screen, saved, settle, view_of, viewer


def draw(page, key, corners):
    stage = page.locator("#stage").bounding_box()
    page.keyboard.press(key)
    for i, (x, y) in enumerate(corners):
        page.mouse.move(stage["x"] + x, stage["y"] + y)
        if not i:
            page.mouse.down()
    page.mouse.up()
    page.keyboard.press("Escape")


def square(low, high):
    return [(low, low), (high, low), (high, high), (low, high)]


def apply(page, results):
    saved(page)
    page.click("#apply")
    page.locator("#told", has_text="are applied").wait_for()
    settle(page)
    return gpu_restore.Results(results.path)


def test_tissue_is_left_out_taken_back_and_undone_step_by_step(results, browser):
    with viewer(results, browser) as page:
        go_to(page, "slide2_B1", "CD45")
        places = on_screen(page, results.cells("slide2"))
        inside = [((places > a) & (places < b)).all(axis=1) for a, b in ((250, 420), (300, 360))]
        draw(page, "x", square(250, 420))
        draw(page, "k", square(300, 360))
        assert page.text_content("#apply") == "Apply 2 corrections"
        for wanted in (inside[0] & ~inside[1], inside[0], inside[0] & False):
            found = apply(page, results).normalized("slide2")["Excluded"] == "ignored region"
            assert list(found) == list(wanted)
            page.keyboard.press("Control+z")
        assert inside[1].sum() > 3


def tissue():
    cells = table(0).iloc[:2500].copy()
    y, x = np.divmod(np.arange(len(cells)), 50)
    return cells.assign(X_centroid=10.0 * x, Y_centroid=10.0 * y)


def test_an_area_waits_stays_over_later_runs_and_is_reset(tmp_path):
    cells, out = tissue(), tmp_path / "out"
    results = gpu_restore.normalize({"a": cells}, out, report=False)
    area = {"id": "1", "kind": "Left out", "slide": "a", "sample": "a"}
    with serving(results) as address:
        geometry = box(-5, -5, 95, 95).__geo_interface__
        assert ask(address, "area", area | {"geometry": geometry})[0] == 200
        assert ask(address, "area", area | {"geometry": geometry, "slide": "../b"})[0] == 409
    (feature,) = json.loads((out / "viewer-regions/a.geojson").read_text())["features"]
    assert feature["properties"]["classification"]["name"] == "Left out"
    with pytest.warns(gpu_restore.InputWarning, match="lacks .* the areas drawn on a"):
        gpu_restore.export(out, "csv", tmp_path / "cells.csv")
    again = gpu_restore.normalize({"a": cells, "b": cells}, out, report=False)
    assert [(again.normalized(s)["Excluded"] == "ignored region").sum() for s in "ab"] == [100, 0]
    with pytest.warns(gpu_restore.InputWarning, match="corrections are dropped"):
        reset = gpu_restore.normalize({"a": cells}, out, report=False, reset_corrections=True)
    assert (reset.normalized()["Excluded"] == "").all()
    assert list(out.glob("corrections-earlier-*/viewer-regions/a.geojson"))


@pytest.mark.parametrize("key", "xk")
def test_a_suspect_is_decided_with_one_key(browser, key):
    cells = tissue()
    blank = (cells["X_centroid"] < 200) & (cells["Y_centroid"] < 200)
    cells.loc[blank, "CD3"] = 0
    results = gpu_restore.normalize({"a": cells}, report=False)
    assert results.regions("a", "suspects")
    with viewer(results, browser) as page:
        page.keyboard.press("s")
        page.keyboard.press(key)
        assert page.is_hidden("#suspect")
        after = apply(page, results)
    assert not after.regions("a", "suspects")
    left_out = after.normalized()["Excluded"].to_numpy() != ""
    assert left_out[blank].all() == left_out.any() == (key == "x")
    assert left_out.sum() < 1.3 * blank.sum()


@pytest.mark.parametrize(("then", "now"), [(None, 0.5), (0.5, 2), (0.5, None)])
def test_an_area_stays_on_its_cells_when_the_pixel_size_changes(tmp_path, browser, then, now):
    names = {"X_centroid": "Centroid X µm", "Y_centroid": "Centroid Y µm"}
    cells, out = {"a": tissue().rename(columns=names)}, tmp_path / "out"
    results = gpu_restore.normalize(cells, out, report=False, pixel_size=then)
    geometry = box(*np.divide([95, 95, 195, 195], then or 1)).__geo_interface__
    with serving(results) as address:
        area = {"id": "1", "kind": "Left out", "slide": "a", "sample": "a", "geometry": geometry}
        assert ask(address, "area", area)[0] == 200
    again = gpu_restore.normalize(cells, out, report=False, pixel_size=now)
    inside = tissue()[list(names)].apply(lambda x: x.between(95, 195)).all(axis=1)
    assert list(again.normalized()["Excluded"] == "ignored region") == list(inside)
    with viewer(again, browser) as page:
        shown = page.evaluate("DATA.areas.saved.a[0].geometry.coordinates[0]")
    assert np.min(shown) == pytest.approx(95 / (now or 1))


def test_an_area_still_counts_when_its_table_is_split_into_samples(tmp_path):
    cells, out = {"a": tissue()}, tmp_path / "out"
    area = {"id": "1", "kind": "Left out", "slide": "a", "sample": "a"}
    with serving(gpu_restore.normalize(cells, out, report=False)) as address:
        ask(address, "area", area | {"geometry": box(-5, -5, 95, 95).__geo_interface__})
    write_regions([Region("all", box(-5, -5, 500, 500))], tmp_path / "regions.geojson")
    again = gpu_restore.normalize(cells, out, report=False, regions=tmp_path / "regions.geojson")
    assert (again.normalized()["Excluded"] == "ignored region").sum() == 100


def test_an_area_that_is_put_back_lies_under_the_later_ones_again(browser):
    results = gpu_restore.normalize({"a": tissue()}, report=False)
    with viewer(results, browser) as page:
        draw(page, "x", square(250, 420))
        draw(page, "k", square(300, 360))
        results = apply(page, results)
        draw(page, "x", [(260, 260)])
        assert page.text_content("#apply") == "Apply 1 correction"
        page.keyboard.press("Control+z")
        page.wait_for_function("() => !sending")
        assert page.is_disabled("#apply")
    assert [area["kind"] for area in read_drawn(results.path)["a"]] == ["Left out", "Kept"]
    assert not waiting_areas(results)


def test_a_line_that_goes_round_twice_has_no_hole_and_a_straight_one_is_no_area(browser):
    results = gpu_restore.normalize({"a": tissue()}, report=False)
    with viewer(results, browser) as page:
        draw(page, "x", square(250, 420) + square(260, 410))
        draw(page, "x", [(100, 100), (110, 105), (120, 110)])
        saved(page)
        scale = view_of(page)[2]
        (area,) = read_drawn(results.path)["a"]
        middle = shape(area["geometry"]).centroid
        is_filled = "([x, y]) => byId('area-lines').firstChild.isPointInFill(new DOMPoint(x, y))"
        assert page.evaluate(is_filled, [middle.x, middle.y])
    assert shape(area["geometry"]).area == pytest.approx((170 * scale) ** 2, rel=0.05)


@pytest.mark.filterwarnings("ignore:Applied the corrections", "ignore:The files of")
def test_a_page_from_before_a_run_still_saves_what_it_shows(browser, tmp_path):
    names = {"X_centroid": "Centroid X µm", "Y_centroid": "Centroid Y µm"}
    cells, out = tissue().rename(columns=names), tmp_path / "out"
    with viewer(gpu_restore.normalize({"a": cells}, out, report=False), browser) as page:
        places = on_screen(page, tissue() - 0.5)
        marker = page.input_value("#marker")
        gpu_restore.normalize({"a": cells}, out, report=False, pixel_size=0.5)
        draw(page, "x", square(250, 420))
        saved(page)
        gpu_restore.normalize({"b": cells}, out, report=False)
        draw(page, "k", square(300, 360))
        page.fill("#threshold", "900")
        saved(page)
    again = gpu_restore.normalize({"a": cells}, out, report=False, pixel_size=0.5)
    assert again.gates == [["a", marker, 900, False]]
    inside = [((places > a) & (places < b)).all(axis=1) for a, b in ((250, 420), (300, 360))]
    assert list(again.normalized()["Excluded"] == "ignored region") == list(inside[0] & ~inside[1])
