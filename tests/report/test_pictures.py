"""Crops show the right cells, cost few reads, and fit the room that they are given."""

import base64
import shutil

import imagecodecs
import numpy as np
import pytest
import tifffile
from scipy.stats import spearmanr

import gpu_restore
from gpu_restore.io.images.image import Image
from gpu_restore.pipeline.report import cut_crops
from gpu_restore.pipeline.report import write as pipeline
from gpu_restore.report.crops import Zoom, choose_cells, choose_tiles
from gpu_restore.report.page import UNREAD
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.window import Window
from tests.images.server import serving
from tests.report.browser import draw_everything
from tests.report.helpers import choose, grid, page_data, report, rewrite_report, unpack


@pytest.fixture(scope="module")
def array(tmp_path_factory):
    """Two sections of a microarray of four cores, evaluated as replicates."""
    folder = tmp_path_factory.mktemp("array")
    sheet = gpu_restore.simulate(folder / "slides", slides=2, size=1024, channels=6, tma=True)
    results = gpu_restore.run(sheet, folder / "out", tma=True, clusters=4)
    gpu_restore.evaluate(results, folder / "slides" / "replicates.csv")
    return results


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiled")
    slide = cohort_slide(1, size=1024, channels=6)
    tifffile.imwrite(folder / "s.tif", slide.render(), tile=(128, 128), compression="zstd")
    return gpu_restore.run(folder / "s.tif", folder / "out", markers=slide.names, clusters=3)


def decode(url):
    return imagecodecs.jpeg8_decode(base64.b64decode(url.partition(",")[2]))


def test_crops_hold_the_cells_on_either_side_of_the_threshold(tiled):
    whole = Window.whole((1024, 1024))
    names = [channel.name for channel in tiled.channels("s")]
    pixels = tiled.image("s").read(range(len(names)), whole)
    labels = tiled.labels("s").read([0], whole)[0]
    cells = tiled.cells("s").set_index("CellID")
    raw = tiled.raw("s").set_axis(cells.index)
    (row,) = page_data(tiled)["samples"]
    assert len(row["strips"]) == len(tiled.markers)
    for column, packed in row["strips"].items():
        strip, own = unpack(packed), tiled.thresholds.iloc[int(column)]
        ids = [int(text) for text in strip["ids"]]
        values = raw.loc[ids, own["marker"]]
        assert 4 <= (values > own["threshold"]).sum() <= len(ids) - 4
        assert strip["values"] == sorted(values)
        assert strip["channels"][0] == own["marker"]
        assert own["status"] != "paired" or strip["channels"][1] in own["partners"].split(";")
        masks, picture = np.split(grid(strip["labels"]), len(ids), axis=1), decode(strip["picture"])
        side = len(masks[0])
        for channel, line in zip(strip["channels"], np.split(picture, 2), strict=True):
            true = []
            for cell, mask in zip(ids, masks, strict=True):
                y, x = (round(cells.loc[cell, f"{a}_centroid"] - side / 2) for a in "YX")
                np.testing.assert_array_equal(mask, labels[y : y + side, x : x + side] == cell)
                true.append(pixels[names.index(channel), y : y + side, x : x + side])
            # JPEG smooths the noise of a blank background, which is most of some crops.
            assert spearmanr(np.hstack(true), line, axis=None).statistic > 0.6

    field = unpack(row["field"])
    inside = Window(*field["window"]).slices
    np.testing.assert_array_equal(grid(field["labels"]) > 0, labels[inside] > 0)
    assert np.corrcoef(decode(field["picture"]).ravel(), pixels[0][inside].ravel())[0, 1] > 0.95


def test_each_channel_of_one_tile_is_read_once(tiled, monkeypatch):
    reads, read = [], Image.read

    def recording(image, channels, window, out=None):
        if image.source.endswith("s.tif"):
            reads.extend((channel, window) for channel in channels)
        return read(image, channels, window, out)

    monkeypatch.setattr(Image, "read", recording)
    monkeypatch.setattr(cut_crops, "_TILE_SIDE", 0)
    rewrite_report(tiled)
    channels, windows = zip(*reads, strict=True)
    assert sorted(channels) == list(range(6))
    (window,) = set(windows)
    assert window.size <= 1024**2 / 4
    assert all(edge % 128 == 0 for edge in window)


def test_the_page_of_a_microarray(array, browser):
    with report(array, browser) as page:
        choose(page, array, "slide2_B1", "CD45")
        assert page.locator("#crops canvas").count() == 16
        assert page.locator("#crops .positive").count() == 4
        before = page.locator("#crops figcaption").all_text_contents()
        page.fill("#threshold", str(level := float(before[2]) * 1.001))
        shown = page.locator("#crops figcaption").all_text_contents()
        assert shown != before and before[2] in shown
        above = page.locator("#crops .positive figcaption").all_text_contents()
        assert above == [text for text in shown if float(text) > level]
        page.fill("#threshold", "1e9")
        assert page.locator("#crops .positive").count() == 0
        draw_everything(page)
        assert page.input_value("#tissue-choice") == "slide2"
        assert page.locator("#tissue-stain .textpoint").all_text_contents() == [
            "A1",
            "A2",
            "B1",
            "B2",
        ]
        assert page.locator("#fields canvas").count() == 4
        assert page.locator("section", has_text="Without norm").locator(".boxlayer").count() == 5
        assert page.locator(".trace.boxes").count() == 10


def test_flagged_squares_keep_their_crops_when_room_is_short(array, browser, monkeypatch):
    whole = rewrite_report(array).stat().st_size
    data = page_data(array)
    sizes = [
        len(text) for row in data["samples"] for text in (row["field"], *row["strips"].values())
    ]
    limit = whole - sum(sizes) + 250_000
    monkeypatch.setattr(pipeline, "_MOST_BYTES", limit)
    assert rewrite_report(array).stat().st_size <= limit
    rows = page_data(array)["samples"]
    assert data["flagged"]
    assert all(str(column) in rows[row]["strips"] for row, column, _ in data["flagged"])
    sample, marker = next(
        (row["name"], marker)
        for row in rows
        for column, marker in enumerate(array.markers)
        if str(column) not in row["strips"]
    )
    with report(array, browser) as page:
        choose(page, array, sample, marker)
        assert "room for only so many" in page.text_content("#crops")


def test_a_moved_image_costs_only_the_pictures(tiled, browser):
    source = tiled.info["slides"]["s"]["source"]
    shutil.move(source, source + ".away")
    try:
        with pytest.warns(gpu_restore.InputWarning, match="no pictures of s: .*s.tif"):
            rewrite_report(gpu_restore.Results(tiled.path))
    finally:
        shutil.move(source + ".away", source)
    assert source not in (tiled.path / "report.html").read_text(encoding="utf-8")
    with report(tiled, browser) as page:
        assert "moved or changed" in page.text_content("#findings")
        assert "moved or changed" in page.text_content("#crops")
        assert page.is_visible("#handle")


def test_the_tile_with_a_rare_markers_positive_cells_is_chosen():
    tile_of = np.repeat([3, 8, 20], [500, 100, 500])
    ratio = np.full(len(tile_of), 0.5)
    ratio[520:524] = 1.2
    assert choose_tiles(tile_of, [ratio], 1) == [8]
    assert choose_tiles(tile_of[:600], [], 3) == [3]


def test_the_nearest_cells_are_chosen():
    ratio = np.array([0.1, 0.9, 1.0, 1.5, np.nan, 0.7, 0.8, np.inf, 1.1, 0.2])
    assert list(ratio[choose_cells(ratio)]) == [0.2, 0.7, 0.8, 0.9, 1.0, 1.1, 1.5]
    ratio = np.geomspace(0.01, 100, 5000)
    chosen = ratio[choose_cells(ratio)]
    assert (abs(chosen - 1) < 0.01).sum() == 8 and chosen[0] < 0.2 and chosen[-1] > 5


def test_large_cells_are_shrunk_and_a_small_slide_is_padded():
    zoom = Zoom.fit(80)
    assert (zoom.side, zoom.step) == (40, 4)
    window = zoom.window(10, 10, zoom.side, Window(0, 100, 0, 400))
    assert window == Window(0, 100, 0, 160)
    crop = zoom.cut(np.full(window.shape, 60_000, np.uint16), zoom.side)
    np.testing.assert_array_equal(crop[:, 0], [60_000] * 25 + [0] * 15)


def test_the_command_with_its_token_brings_the_pictures_back(tmp_path):
    gpu_restore.simulate(tmp_path / "slides", slides=1, size=256, channels=4)
    with serving(tmp_path / "slides") as server:
        server.ranges, server.query, out = True, "?token=secret", tmp_path / "out"
        url = f"{server.url}/slide1.ome.zarr{server.query}"
        gpu_restore.run(url, out, clusters=0)
        with pytest.warns(gpu_restore.InputWarning, match="no pictures of slide1"):
            gpu_restore.normalize(out, out, clusters=0, gates={"CD45": 500})
        gpu_restore.run(url, out, clusters=0)
    assert UNREAD not in (out / "report.html").read_text(encoding="utf-8")
