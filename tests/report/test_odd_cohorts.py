"""Cohorts with little to show still get a page that works and says what went wrong."""

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpu_restore
from gpu_restore.io.sheets.user_sheets import read_gates
from gpu_restore.simulation.cohort import cohort_slide
from tests.report.browser import draw_everything, open_page
from tests.report.helpers import choose, report, shown_share, table


def headings(page):
    return page.locator("h2").all_text_contents()


def test_one_marker_without_coordinates(browser, tmp_path):
    tables = {name: table(i)[["CellID", "PanCK"]] for i, name in enumerate("ab")}
    results = gpu_restore.normalize(tables, tmp_path / "out")
    with report(results, browser) as page:
        draw_everything(page)
        assert not {"Tissue", "Pair scores"} & set(headings(page))
        assert page.locator("#gate-plot .bars .point").count() > 10
        assert page.locator(".figure .scatterlayer .point").count() == 2 * 750
        assert page.is_hidden("#crops-panel")


def test_every_threshold_failed_and_panels_that_differ(browser, tmp_path):
    first = pd.DataFrame({"CD3": np.arange(1.0, 51), "CD20": 7.0})
    results = gpu_restore.normalize({"a": first, "b": first[["CD3"]][:1]}, tmp_path / "out")
    assert set(results.thresholds["status"]) == {"failed"}
    with report(results, browser) as page:
        draw_everything(page)
        assert page.text_content("#progress") == "1 of 3 flagged"
        page.fill("#threshold", "40")
        assert shown_share(page) == 0.2
        choose(page, results, "a", "CD20")
        page.press("#handle", "ArrowLeft")
        assert float(page.input_value("#threshold")) > 0
        choose(page, results, "b", "CD20")
        assert page.is_disabled("#threshold")
        assert page.is_visible("#no-values")


def test_a_slide_without_cells(browser, tmp_path):
    blank = np.zeros((2, 64, 64), np.uint16)
    with pytest.warns(gpu_restore.InputWarning):
        results = gpu_restore.run({"glass": blank}, tmp_path / "out", markers=["DAPI", "CD3"])
    with report(results, browser) as page:
        assert "No cells were found" in page.text_content("#findings")
        assert headings(page) == ["Needs attention", "Thresholds"]


def test_a_failed_slide_comes_first_and_keeps_its_gates(browser, tmp_path):
    slide = cohort_slide(0, size=128, channels=3)
    paths = [tmp_path / "good.tif", tmp_path / "=bad.tif"]
    for path in paths:
        tifffile.imwrite(path, slide.render(), photometric="minisblack", compression="zlib")
    with paths[1].open("r+b") as file:
        file.seek(paths[1].stat().st_size // 2)
        file.write(bytes(500))
    gates = pd.DataFrame({"sample": ["good", "=bad"], "marker": "CD45", "threshold": [0.5, 7.0]})
    with pytest.warns(gpu_restore.InputWarning):
        results = gpu_restore.run(paths, tmp_path / "out", markers=slide.names, gates=gates)
    with report(results, browser) as page:
        assert page.locator("#findings td").all_text_contents()[:2] == ["failed slide", "=bad"]
        assert str(tmp_path) not in page.content()
    kept = read_gates(results.path / "viewer-gates.csv", ["CD45"])
    pd.testing.assert_frame_equal(kept, gates.assign(carry=False))


def test_every_slide_failed(browser, tmp_path):
    def segmenter(pixels):
        raise ValueError("<b>no model</b>")

    slide = cohort_slide(0, size=128, channels=3)
    options = {"markers": slide.names, "segmenter": segmenter}
    with pytest.warns(gpu_restore.InputWarning):
        results = gpu_restore.run({"a": slide.render()}, tmp_path / "out", **options)
    with open_page(results.path / "report.html", browser) as page:
        cells = page.locator("#findings td").all_text_contents()
        assert cells[:2] == ["failed slide", "a"]
        assert "<b>no model</b>" in cells[2]


def test_many_samples_and_a_long_name_keep_every_label(browser, tmp_path):
    names = [f"patient{i}" for i in range(119)] + ["long" * 40]
    cells = table(0, 120 * 110).drop(columns="CellID").assign(Sample=np.repeat(names, 110))
    with report(gpu_restore.normalize(cells, tmp_path / "out", clusters=0), browser) as page:
        draw_everything(page)
        chart = page.locator("section", has_text="The share of each").locator(".figure").first
        labels = chart.locator(".ytick text").all_text_contents()
        assert labels[:-1] == names[:-1] and labels[-1].startswith("long")
        assert chart.locator(".nsewdrag").bounding_box()["width"] > 800


def test_long_names_of_types_that_differ_in_the_middle_keep_their_own_bars(browser, tmp_path):
    rules = {f"Cells that are bright for {m}, in any part": {m: "pos"} for m in ("CD3", "PanCK")}
    rules = {f"{name} of the tissue": rule for name, rule in rules.items()}
    metadata = pd.DataFrame({"sample": ["a", "b"], "arm": ["x", "y"]})
    tables = {"a": table(0), "b": table(1)}
    results = gpu_restore.normalize(tables, tmp_path, cell_types=rules, metadata=metadata)
    with report(results, browser) as page:
        chart = page.locator("h3:has-text('by arm') + .figure")
        chart.scroll_into_view_if_needed()
        chart.locator(".xtick").first.wait_for()
        assert chart.locator(".xtick", has_text="Cells that").count() == 2
