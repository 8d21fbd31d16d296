"""The viewer as a scientist uses it, in Chromium."""

import numpy as np
import pandas as pd
import pytest

import gpu_restore
from tests.pipeline.helpers import small_table
from tests.report.helpers import table
from tests.report.test_review import MARKERS, SAMPLES, normalize
from tests.viewer.helpers import go_to, on_screen, saved, settle, view_of, viewer

YELLOW = [255, 214, 0]
_AT = """([id, places]) => places.map(([x, y]) =>
    [...byId(id).getContext("2d").getImageData(x, y, 1, 1).data])"""


def colours(page, canvas, places):
    settle(page)
    return np.array(page.evaluate(_AT, [canvas, places.astype(int).tolist()]))[:, :3]


def is_yellow(page, places):
    return np.abs(colours(page, "overlay", places) - YELLOW).max(axis=1) < 4


def test_cells_lie_on_their_pixels_and_follow_the_threshold(results, browser):
    own = (results.cells("slide2")["Sample"] == "slide2_B1").to_numpy()
    cells, values = results.cells("slide2")[own], results.raw("slide2")["CD45"][own]
    with viewer(results, browser) as page:
        go_to(page, "slide2_b1", "CD45")
        assert page.text_content("#square-name") == "CD45 in slide2_B1"
        page.check("#filled")
        box = page.locator("#stage").bounding_box()
        before = view_of(page)
        page.mouse.move(400, 300)
        page.mouse.down()
        page.mouse.move(500, 288, steps=3)
        page.mouse.up()
        assert view_of(page) == pytest.approx(before - before[2] * np.array([100, -12, 0]), abs=1)
        places = on_screen(page, cells)
        assert list(is_yellow(page, places)) == list(results.normalized("slide2")["CD45"][own] > 1)
        blue = colours(page, "light", places)[:, 2]
        assert np.corrcoef(blue, cells["DAPI_nucleus"])[0, 1] > 0.6
        page.locator("[aria-label=White]").first.fill("0.5")
        page.wait_for_timeout(100)
        assert colours(page, "light", places)[:, 2].mean() < 0.6 * blue.mean()

        requests = []
        page.on("request", lambda request: requests.append(request.method))
        page.fill("#threshold", str(level := values.sort_values().iloc[40]))
        assert list(is_yellow(page, places)) == list(values > level)
        assert set(requests) == {"POST"}

        x, y = places[len(places) // 2] + [box["x"], box["y"]]
        page.mouse.click(x, y)
        page.wait_for_selector("#cell table")
        assert page.text_content("#cell b") == f"Cell {cells['CellID'].iloc[len(places) // 2]}"
        shown = page.locator("#cell tr", has_text="CD45").locator("td").nth(1).text_content()
        assert float(shown) == pytest.approx(values.iloc[len(places) // 2], rel=1e-3)

        for by, column in (("zones", "Zone"), ("types", "CellType")):
            page.select_option("#colouring", by)
            kinds = results.normalized("slide2")[column][own].astype(str)
            key = {name: list(bytes.fromhex(hue[1:])) for name, hue in page.evaluate(f"DATA.{by}")}
            errors = np.abs(colours(page, "overlay", places) - [key[name] for name in kinds])
            assert list(np.flatnonzero(errors.max(axis=1) >= 4)) == [len(places) // 2]  # picked
        assert page.locator("#axes .textpoint").all_text_contents() == ["A1", "A2", "B1", "B2"]
        assert page.evaluate("document.documentElement.scrollHeight") == 650


def test_corrections_survive_a_reload_and_a_restart_and_are_applied(results, browser):
    with viewer(results, browser) as page:
        go_to(page, "slide1_A2", "CD3")
        page.fill("#threshold", "700,5")
        page.check("#carry")
        go_to(page, "B2", "PanCK")
        page.fill("#threshold", "900")
        saved(page)
        view = view_of(page)
        page.reload()
        settle(page)
        assert page.text_content("#square-name") == "PanCK in slide1_B2"
        assert page.input_value("#threshold") == "900"
        assert view_of(page) == pytest.approx(view)
    with viewer(results, browser) as page:
        assert page.text_content("#apply") == "Apply 2 corrections"
        go_to(page, "slide1_B2", "PanCK")
        page.click("#reset")
        go_to(page, "slide2_B1", "CD3")
        assert page.text_content("#square-badges") == "carried"
        foreseen = float(page.input_value("#threshold"))
        page.click("#apply")
        page.locator("#told", has_text="are applied").wait_for()
        settle(page)
        assert page.is_disabled("#apply")
    after = gpu_restore.Results(results.path)
    assert after.gates == [["slide1_A2", "CD3", 700.5, True]]
    levels = after.thresholds.set_index(["sample", "marker"])["threshold"]
    assert levels["slide2_B1", "CD3"] == pytest.approx(foreseen, rel=1e-4)


def test_a_correction_that_cannot_be_saved_is_not_called_saved(results, browser):
    with viewer(results, browser) as page:
        page.evaluate("() => { window.real = fetch; fetch = () => Promise.reject(new Error()); }")
        page.fill("#threshold", "900")
        page.locator("#told.fault", has_text="Not saved").wait_for()
        page.evaluate("() => { fetch = window.real; }")
        saved(page)
    assert list(pd.read_csv(results.path / "viewer-gates.csv")["threshold"]) == [900]


def test_tables_are_points_and_names_stay_text(browser, tmp_path):
    results = normalize(tmp_path / "<out>", None)
    cells = results.cells().query("Sample == @SAMPLES[4]")
    with viewer(results, browser) as page:
        markers = []
        while "flagged" in page.text_content("#progress"):
            markers.append(page.input_value("#marker"))
            page.keyboard.press("n")
        assert len(markers) > 1 and markers == sorted(markers, key=markers.index)
        go_to(page, SAMPLES[2], MARKERS["aSMA"])
        assert page.text_content("#square-name") == f"{MARKERS['aSMA']} in {SAMPLES[2]}"
        page.select_option("#colouring", "types")
        assert "<i>Tumour</i>" in page.text_content("#cell-key")
        assert page.locator("main img, main b").count() == 0
        page.select_option("#colouring", "positive")
        go_to(page, SAMPLES[4], "PanCK")
        positive = results.normalized()["PanCK"][cells.index] > 1
        assert (is_yellow(page, on_screen(page, cells)) == positive).mean() > 0.9


def test_without_positions_or_pixels_the_rest_still_works(results, browser, tmp_path):
    tables = {"a": table(0), "b": table(1).drop(columns="CD3")}
    with viewer(gpu_restore.normalize(tables, report=False), browser) as page:
        assert "no positions" in page.text_content("#stage-note")
        assert page.is_visible("#gate-plot")
        go_to(page, "b", "CD3")
        assert page.text_content("#square-badges") == "not in the panel"
        assert page.is_disabled("#threshold")
    info = results.path / "run.json"
    info.write_text(info.read_text().replace("slide1.ome.zarr", "moved.ome.zarr"))
    with viewer(gpu_restore.Results(results.path), browser) as page:
        go_to(page, "slide1_A1", "CD45")
        assert "does not exist" in page.text_content("#stage-note")
        cells = results.cells("slide1").query("Sample == 'slide1_A1'")
        assert colours(page, "light", on_screen(page, cells))[:, 2].mean() > 40


def test_cells_at_their_gate_are_shown_as_they_are_called(browser):
    values = np.tile([0.1, np.float32(0.1), 0.1 + 1e-12, 0.05, np.inf, 9], 20)
    y, x = 20.0 * np.mgrid[:10, :12].reshape(2, -1)
    cells = small_table(0, 120).assign(CD3=values, X_centroid=x, Y_centroid=y)
    results = gpu_restore.normalize({"a": cells}, gates={"CD3": 0.1}, report=False, clusters=0)
    with viewer(results, browser) as page:
        go_to(page, "a", "CD3")
        assert list(is_yellow(page, on_screen(page, cells))) == [0, 1, 1, 0, 0, 1] * 20
