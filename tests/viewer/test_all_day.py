"""The view of all samples, the display, undo, and a connection that fails."""

from urllib.parse import urlsplit

import numpy as np
import pytest

import gpu_restore
from gpu_restore.viewer.server import serving
from tests.pipeline.helpers import small_table
from tests.viewer.helpers import go_to, on_screen, saved, settle, view_of, viewer

# Requests whose address holds `window.lost` fail, and those that hold `window.slow` wait.
_TUNNEL = """() => {
  const real = fetch;
  fetch = async (url, options) => {
    while (window.slow && url.includes(window.slow)) await pause(20);
    if (window.lost && url.includes(window.lost)) throw new TypeError();
    return real(url, options);
  };
}"""
_SUM = """([id, part]) => byId(id).getContext("2d").getImageData(0, 0, 3000, 3000).data
    .reduce((sum, value, i) => sum + (i % 4 === part) * value, 0)"""


def total(page, canvas, part):
    return page.evaluate(_SUM, [canvas, "rgba".index(part)])


def press(page, handle, off_centre=0):
    box = page.locator(handle).bounding_box()
    x, y = box["x"] + box["width"] / 2 + off_centre, box["y"] - 6
    page.mouse.move(x, y)
    page.mouse.down()
    return x, y


def test_one_drag_sets_a_marker_in_every_sample_but_one_that_is_set_alone(results, browser):
    with viewer(results, browser) as page:
        page.keyboard.press("m")
        page.wait_for_selector("#near[aria-busy=false]")
        marker = results.thresholds.groupby("marker")["doubt"].mean().idxmax()
        assert page.text_content("#queue [aria-pressed=true]") == marker
        assert page.locator("#near img").count() == 2 * len(results.samples)
        alone = page.text_content("#square-name").split(" in ")[1]
        page.fill("#threshold", "777")
        before = float(page.get_attribute("#across-handle", "aria-valuenow"))
        x, y = press(page, "#across-handle")
        page.mouse.move(x + 60, y, steps=3)
        page.mouse.up()
        multiple = float(page.get_attribute("#across-handle", "aria-valuenow"))
        assert multiple > 1.1 * before
        page.keyboard.press("n")
        saved(page)
        settle(page)
        page.wait_for_selector("#near[aria-busy=false]")
        page.click("#apply")
        page.locator("#told", has_text="are applied").wait_for()
        page.locator("#queue", has_text=f"\u2713 {marker}").wait_for()
    found = (
        gpu_restore.Results(results.path).thresholds.query("marker == @marker").set_index("sample")
    )
    assert found["threshold"][alone] == 777
    others = found.drop(alone)
    np.testing.assert_allclose(others["threshold"] / others["background"], multiple, rtol=1e-4)


def test_a_press_moves_no_gate_escape_cancels_and_each_drag_is_one_step(results, browser):
    with viewer(results, browser) as page:
        levels = [page.input_value("#threshold")]
        x, y = press(page, "#handle", off_centre=25)
        page.mouse.move(x + 1, y)
        assert page.input_value("#threshold") == levels[0]
        page.mouse.move(x + 30, y, steps=3)
        assert page.input_value("#threshold") != levels[0]
        page.keyboard.press("Escape")
        page.mouse.up()
        for _ in range(2):
            assert page.input_value("#threshold") == levels[-1]
            x, y = press(page, "#handle")
            page.mouse.move(x + 20, y, steps=4)
            page.mouse.up()
            levels.append(page.input_value("#threshold"))
        saved(page)
        page.reload()
        settle(page)
        for level in reversed(levels[:-1]):
            page.click("#undo")
            assert page.input_value("#threshold") == level
        assert page.is_hidden("#undo") and page.is_disabled("#apply")


@pytest.mark.parametrize("what", ["pixels", "values", "evidence", "contrast"])
@pytest.mark.parametrize("how", ["slow", "lost"])
def test_one_markers_pixels_are_never_shown_under_anothers_name(results, browser, what, how):
    with viewer(results, browser) as page:
        page.select_option("[aria-label='Channel 3']", "none")
        go_to(page, "slide1_A1", "PanCK")
        assert total(page, "light", "g") > 0
        page.evaluate(_TUNNEL)
        page.evaluate(f"window.{how} = '{what}'")
        page.select_option("#marker", label="aSMA" if what != "contrast" else "CD3")
        page.wait_for_timeout(300)
        assert page.is_hidden("#light") or total(page, "light", "g") == 0
        if how == "lost":
            assert "Trying again" in page.text_content("#slide")
        page.evaluate(f"window.{how} = null")
        settle(page)
        assert total(page, "light", "g") > 0 and "Trying again" not in page.text_content("#slide")


def test_a_slider_does_not_bring_back_the_last_markers_pixels(results, browser):
    with viewer(results, browser) as page:
        go_to(page, "slide1_A1", "PanCK")
        page.evaluate(_TUNNEL)
        page.evaluate("window.slow = 'values'")
        page.select_option("#marker", label="aSMA")
        page.locator("[aria-label=White]").first.fill("0.5")
        page.wait_for_timeout(100)
        assert page.is_hidden("#light") and page.is_hidden("#overlay")
        page.evaluate("window.slow = null")
        settle(page)
        assert page.is_visible("#light")


def test_late_pictures_of_the_last_marker_are_dropped(results, browser):
    with viewer(results, browser) as page:
        page.evaluate(_TUNNEL)
        page.evaluate("window.slow = 'near'")
        page.keyboard.press("m")
        page.wait_for_selector("#near[aria-busy=true]", state="attached")
        page.wait_for_timeout(250)  # until they are asked for
        page.evaluate("window.slow = 'across'")
        page.locator("#queue button").last.click()
        page.wait_for_timeout(500)
        assert page.locator("#near img").count() == 0
        page.evaluate("window.slow = null")
        page.wait_for_selector("#near[aria-busy=false] img")


def test_undo_keeps_to_its_folder_and_out_of_other_fields(results, array, browser):
    with browser.new_page() as page:
        with serving(results) as address:
            page.goto(address)
            settle(page)
            page.fill("#threshold", "900")
            page.locator("[aria-label='White level']").first.press("Control+z")
            after_undo = page.input_value("#threshold")
            page.fill("#threshold", "800")
            saved(page)
        with serving(array, urlsplit(address).port) as address:
            page.goto(address)
            settle(page)
            assert (after_undo, page.is_visible("#undo")) == ("900", False)


def test_a_page_follows_an_apply_in_another_tab(results, browser):
    with viewer(results, browser) as other, browser.new_page() as page:
        page.goto(other.url.split("#")[0])
        settle(page)
        go_to(other, "slide1_A1", "CD3")
        other.fill("#threshold", "900")
        other.click("#apply")
        other.locator("#told", has_text="are applied").wait_for()
        stamp = other.evaluate("DATA.stamp")
        with page.expect_event("load"):
            page.select_option("#marker", label="aSMA")
        assert page.evaluate("DATA.stamp") == stamp


def test_the_display_stays_as_it_was_set(results, browser):
    with viewer(results, browser) as page:
        go_to(page, "slide1_A1", "CD3")
        page.select_option("[aria-label='Channel 3']", "aSMA")
        page.locator("[aria-label='White level']").first.fill("4321")
        page.select_option("#colouring", "types")
        page.check("#nuclear")
        go_to(page, "slide1_A2", "PanCK")
        page.reload()
        settle(page)
        assert page.input_value("[aria-label='Channel 3']") == "aSMA"
        assert page.locator("[aria-label='White level']").first.input_value() == "4321"
        assert page.input_value("#colouring") == "types"
        assert total(page, "nuclei", "a") > 0 and total(page, "overlay", "a") > 0
        page.uncheck("#outlines")
        settle(page)
        assert total(page, "overlay", "a") == 0
        page.keyboard.down("b")
        assert page.is_hidden("#nuclei") and page.is_visible("#light")
        page.keyboard.up("b")
        assert page.is_visible("#nuclei")


def test_keys_scale_bar_coordinates_overview_and_limits(results, browser):
    with viewer(results, browser) as page:
        go_to(page, "slide1_A1", "CD3")
        before, stage = view_of(page), page.locator("#stage").bounding_box()
        for key in ("ArrowRight", "+"):
            page.keyboard.press(key)
        x, y, scale = view_of(page)
        assert x > before[0] and scale == pytest.approx(before[2] / 2)
        micrometres = page.locator("#scale").bounding_box()["width"] * scale
        micrometres *= results.record("slide1").pixel_size
        assert float(page.text_content("#scale").split()[0]) == pytest.approx(micrometres, rel=0.01)
        page.mouse.move(stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2)
        assert [*map(int, page.text_content("#place").split(","))] == pytest.approx([x, y], abs=1.5)
        page.click("#overview")
        assert view_of(page)[:2] == pytest.approx([512, 512], abs=12)
        for _ in range(12):
            page.keyboard.press("-")
        assert view_of(page)[2] == pytest.approx(2 * 1024 / stage["height"], rel=0.01)


def test_a_cell_says_what_each_number_is(results, browser):
    cell = results.cells("slide1").query("Sample == 'slide1_A1'").iloc[[40]]
    with viewer(results, browser) as page:
        go_to(page, "slide1_A1", "CD3")
        page.locator("#axes").click(position=dict(zip("xy", on_screen(page, cell)[0], strict=True)))
        page.wait_for_selector("#cell table")
        shown = {
            row.split("\t")[0]: row.split("\t")[1]
            for row in page.inner_text("#cell table").splitlines()
        }
        for name, column in {"DAPI": "DAPI", "Area": "Area", "x": "X_centroid"}.items():
            assert float(shown[name]) == pytest.approx(cell[column].item(), abs=0.6)


@pytest.mark.parametrize("size", [(1024, 620), (1280, 620), (1920, 1080)])
def test_everything_fits_the_window(results, browser, size):
    with viewer(results, browser) as page:
        page.set_viewport_size({"width": size[0], "height": size[1]})
        go_to(page, "slide1_A1", "CD3")
        page.select_option("#colouring", "types")
        assert page.locator("#gate").bounding_box()["height"] > 200
        assert page.locator("#gate-plot .xtick").count() >= 3
        assert page.evaluate("document.documentElement.scrollHeight") == size[1]
        assert page.evaluate("document.documentElement.scrollWidth") == size[0]
        last = page.locator("#cell-key .chip").last.bounding_box()
        assert last["y"] + last["height"] <= size[1]


def test_a_search_that_fits_several_samples_says_so(results, browser):
    with viewer(results, browser) as page:
        before = page.text_content("#square-name")
        page.fill("#find", "slide2")
        page.press("#find", "Enter")
        assert page.evaluate("byId('find').validationMessage").startswith("4 samples fit")
        assert page.text_content("#square-name") == before
        go_to(page, "slide2_A1", "CD3")
        assert page.evaluate("byId('find').validationMessage") == ""


def test_one_drag_replaces_no_samples_own_gate(browser):
    gates = {"a": {"CD3": 400}, "b": {"CD3": 500}}
    tables = {name: small_table(ord(name), 300) for name in gates}
    results = gpu_restore.normalize(tables, gates=gates, report=False, clusters=0)
    with viewer(results, browser) as page:
        page.keyboard.press("m")
        page.click("#queue >> text=CD3")
        page.wait_for_selector("#near[aria-busy=false]", state="attached")
        page.press("#across-handle", "ArrowRight")
        assert page.is_disabled("#apply")
        assert "Every sample has its own gate" in page.text_content("#told")


def test_keys_after_a_correction_leave_the_gates_alone(results, browser):
    with viewer(results, browser) as page:
        page.fill("#threshold", "777")
        for key in ("Enter", "b", "Escape", "n"):
            page.keyboard.press(key)
        settle(page)
        x, y = press(page, "#handle")
        page.mouse.move(x + 20, y, steps=2)
        page.mouse.up()
        before = page.evaluate("GATES.rows")
        for key in ("n", "ArrowRight"):
            page.keyboard.press(key)
            settle(page)
        assert page.evaluate("GATES.rows") == before and len(before) == 2 and before[0][2] == 777


def test_after_the_line_for_all_any_sample_can_be_set_alone(results, browser):
    with viewer(results, browser) as page:
        page.keyboard.press("m")
        page.wait_for_selector("#near[aria-busy=false]")
        x, y = press(page, "#across-handle")
        page.mouse.move(x + 60, y, steps=3)
        page.mouse.up()
        (shared,) = page.evaluate("GATES.rows")
        assert (shared[0], shared[3]) == ("", "background")
        page.click("#reset")
        assert [row[2] for row in page.evaluate("GATES.rows")] == [shared[2], "automatic"]
        line = float(page.get_attribute("#across-handle", "aria-valuenow"))
        assert line == pytest.approx(shared[2])
