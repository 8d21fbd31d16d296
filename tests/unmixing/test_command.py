import json

import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr

from benchmarks.simulated_organelles import simulate_organelles
from benchmarks.unmixing import score
from gpu_restore import InputError, InputWarning, quantify, unmix
from gpu_restore.cli import main
from gpu_restore.io.sheets.sheet import read_written
from tests.report.browser import draw_everything, open_page

pytestmark = pytest.mark.filterwarnings("ignore::gpu_restore.errors.InputWarning")

ODD_NAME = "=<img src=x onerror=alert(1)>"
DESIGN = {"001": (40, 0), "NA": (30, 10), ODD_NAME: (20, 20), "d": (10, 30), "e": (0, 40)}
TRUTH = np.array(list(DESIGN.values()))
NAMES = {"axes": "CYX", "Channel": {"Name": ["GFP", "DAPI"]}}


def picture(spots, filaments, seed=0, grid=2):
    return simulate_organelles({"spots": spots, "filaments": filaments}, grid=grid, seed=seed)


@pytest.fixture(scope="module")
def sheet(tmp_path_factory):
    folder = tmp_path_factory.mktemp("images")
    paths = [str(folder / f"{i}.ome.tif") for i in range(len(DESIGN))]
    for seed, (path, counts) in enumerate(zip(paths, DESIGN.values(), strict=True)):
        tifffile.imwrite(path, picture(*counts, seed).pixels, metadata=NAMES)
    return pd.DataFrame({"image": paths, "sample": list(DESIGN)})


@pytest.fixture(scope="module")
def result(sheet):
    return unmix(sheet, backend="numpy")


def test_defaults_find_two_patterns_and_write_every_table(result):
    fractions = read_written(result.path / "fractions.csv", ["sample"])
    assert list(fractions) == ["sample", "pattern_1", "pattern_2"]
    assert fractions["sample"].tolist() == list(DESIGN)
    np.testing.assert_allclose(fractions["pattern_1"], TRUTH[:, 0] / 40, atol=0.12)
    np.testing.assert_allclose(fractions.iloc[:, 1:], result.fractions.iloc[:, 1:])
    assert result.patterns["example_sample"].tolist() == ["001", "e"]
    light = read_written(result.path / "fluorescence_fractions.csv", ["sample"])
    assert light["pattern_2"][2] > fractions["pattern_2"][2]  # filaments are the larger
    objects = pd.read_parquet(result.path / "objects.parquet")
    assert objects["sample"].value_counts(sort=False).tolist() == result.samples["objects"].tolist()
    info = json.loads((result.path / "run.json").read_text())
    assert (info["method"], len(info["features"]), info["notes"]) == ("lda", 11, [])


def test_the_page_shows_examples_and_keeps_names_as_text(result):
    with open_page(result.path / "report.html") as page:
        draw_everything(page)
        widths = page.locator("img").evaluate_all("all => all.map(img => img.naturalWidth)")
        assert len(widths) == 2 and min(widths) > 100
        rows = page.locator(".figure").first.locator(".ytick text").all_text_contents()
        assert sorted(rows) == sorted(DESIGN)


def test_tiles_workers_and_row_order_change_nothing(sheet, result):
    other = unmix(sheet[::-1], backend="numpy", tile=100, workers=3)
    turned = other.fractions[::-1].reset_index(drop=True)
    pd.testing.assert_frame_equal(turned, result.fractions, atol=1e-9)


def test_the_gpu_finds_the_same_shares(cuda, sheet):
    pytest.importorskip("cucim")
    found = unmix(sheet[::2], backend="cuda", method="basis").fractions
    np.testing.assert_allclose(found["pattern_1"], [1, 0.5, 0], atol=0.12)


def test_a_gpu_out_of_memory_gets_a_smaller_tile(card):
    image = {"a": picture(15, 15, grid=4).pixels[0]}
    with card.memory_limit(3_500_000):
        found = unmix(image, backend="cuda", tile=512, workers=1)
    assert json.loads((found.path / "run.json").read_text())["slides"]["a"]["tile"] == 256
    assert found.samples["objects"][0] == pytest.approx(30, abs=2)


def test_named_patterns_make_it_supervised(sheet):
    found = unmix(sheet.assign(pattern=["Lyso", "", "", "", "Mito"]), backend="numpy").fractions
    assert list(found) == ["sample", "Lyso", "Mito"]
    np.testing.assert_allclose(found["Lyso"], TRUTH[:, 0] / 40, atol=0.15)


def test_arrays_pool_by_sample_and_a_blank_gets_a_reason():
    spots, filaments, blank = (picture(*n).pixels[0] for n in ((30, 0), (0, 30), (0, 0)))
    images = {"a": spots, "b": filaments, "both": [spots, filaments], "blank": blank}
    with pytest.warns(InputWarning, match="blank: No objects"):
        found = unmix(images, backend="numpy")
    np.testing.assert_allclose(found.fractions["pattern_1"], [1, 0, 0.5, np.nan], atol=0.1)
    assert found.samples["note"][3].startswith("No objects") and not found.failed


def test_only_blank_images_give_nan_not_a_crash():
    found = unmix({"a": np.zeros((30, 30)), "b": np.ones((9, 9))}, patterns=2, backend="numpy")
    assert found.fractions.shape == (2, 3) and found.fractions.iloc[:, 1:].isna().all(axis=None)
    assert "2 samples, 0 objects" in found.summary()


def damaged(path):
    """A TIFF that opens, but whose pixels do not decode."""
    tifffile.imwrite(path, picture(9, 9).pixels, metadata=NAMES, compression="zlib")
    with tifffile.TiffFile(path) as tiff:
        start = tiff.pages[0].dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(500))
    return {"image": str(path), "sample": "bad"}


def test_a_damaged_image_is_reported_and_the_rest_finish(sheet, tmp_path):
    rows = pd.concat([sheet[::4], pd.DataFrame([damaged(tmp_path / "bad.ome.tif")])])
    rows.to_csv(tmp_path / "sheet.csv", index=False)
    assert main(["unmix", str(tmp_path / "sheet.csv"), "-o", str(tmp_path / "out")]) == 1
    record = json.loads((tmp_path / "out" / "run.json").read_text())["slides"]["bad"]
    assert record["status"] == "failed" and "bad.ome.tif" in record["error"]
    assert read_written(tmp_path / "out/fractions.csv", ["sample"])["sample"].tolist() == [
        "001",
        "e",
    ]


def test_absent_chunks_get_a_warning(tmp_path):
    for name in ("whole", "torn"):
        zarr.create_array(tmp_path / f"{name}.zarr", data=picture(9, 9).pixels[0], chunks=(64, 64))
    (tmp_path / "torn.zarr/c/1/1").unlink()
    with pytest.warns(InputWarning, match="^torn: Chunks are absent"):
        unmix({name: tmp_path / f"{name}.zarr" for name in ("whole", "torn")}, backend="numpy")


def test_samples_with_few_objects_get_few_types():
    design = [(n, 12 - n) for n in range(0, 13, 2)] * 3
    images = {str(seed): picture(*row, seed, grid=1).pixels[0] for seed, row in enumerate(design)}
    found = unmix(images, backend="numpy")
    assert found.patterns.filter(like="type_").shape == (2, 6)
    assert score(found.fractions.iloc[:, 1:].to_numpy(), np.array(design))["correlation"] > 0.95


def test_every_image_may_fail(tmp_path):
    found = unmix(pd.DataFrame([damaged(tmp_path / "bad.ome.tif")]), backend="numpy")
    assert list(found.failed) == ["bad"] and found.fractions.empty


def test_per_cell_shares_join_to_the_cell_table(tmp_path):
    spots = np.arange(25) % 5 * 4
    filaments = np.where(np.arange(25) == 0, 0, 16 - spots)
    slide = picture(spots.tolist(), filaments.tolist(), grid=5)
    image, out = tmp_path / "s.ome.tif", tmp_path / "out"
    tifffile.imwrite(image, slide.pixels, metadata=NAMES)
    quantify(image, tmp_path / "cells", mask=slide.cells * 1000, backend="numpy")
    rows = pd.DataFrame({"image": [image], "mask": [tmp_path / "cells/labels/s.ome.zarr/cells"]})
    unmix(rows, out, per_cell=True, backend="numpy", tile=300)
    cells = pd.read_parquet(tmp_path / "cells/cells/s.parquet").merge(
        pd.read_parquet(out / "cell_fractions.parquet"), on=["Sample", "CellID"], validate="1:1"
    )
    assert cells["CellID"].tolist() == list(range(1000, 26000, 1000))
    shares = cells[["pattern_1", "pattern_2"]].to_numpy()
    assert score(shares, np.column_stack([spots, filaments]))["correlation"] > 0.95
    assert np.isnan(shares[0]).all() and cells["note"][0].startswith("No objects")
    unmix({"blank": np.zeros((9, 9))}, out, backend="numpy")
    assert not (out / "cell_fractions.parquet").exists()


def test_cells_of_one_object_each_are_told_apart_by_its_kind(tmp_path):
    spots = np.arange(36) % 2
    slide = picture(spots.tolist(), (1 - spots).tolist(), grid=6)
    tifffile.imwrite(tmp_path / "s.tif", slide.pixels[0])
    tifffile.imwrite(tmp_path / "m.tif", slide.cells)
    rows = pd.DataFrame({"image": [tmp_path / "s.tif"], "mask": [tmp_path / "m.tif"]})
    with pytest.warns(InputWarning, match="patterns are kinds of object"):
        cells = unmix(rows, per_cell=True, backend="numpy").cells
    assert cells["pattern_1"].tolist() == spots.tolist()


def test_patterns_that_are_only_noise_come_with_a_warning():
    images = {str(seed): picture(20, 0, seed).pixels[0] for seed in range(3)}
    assert list(unmix(images, backend="numpy").fractions) == ["sample", "pattern_1"]
    with pytest.warns(InputWarning, match="Only one pattern stands"):
        unmix(images, patterns=2, backend="numpy")


def test_a_sheet_can_name_each_rows_channel(sheet):
    rows = sheet.iloc[[0, 0]].assign(sample=["tag", "dna"], Channel=["gfp", "DAPI"])
    assert unmix(rows, backend="numpy").samples["objects"].tolist() == pytest.approx([38, 4], abs=3)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"channel": "GPF"}, "unknown channel 'GPF'; the nearest are GFP"),
        ({}, {"markers": ["A", "B"]}, "choose the channel to unmix"),
        ({}, {"patterns": 6}, "6 patterns need as many samples"),
        ({}, {"patterns": 0}, "`patterns` must be from 1 to 12"),
        ({}, {"method": "pca"}, "no method 'pca'"),
        ({}, {"method": "supervised"}, "at least two patterns"),
        ({}, {"per_cell": True}, "needs a `mask`"),
        ({}, {"tile": 1}, "`tile` must be"),
        ({"pattern": ["a", "A", "", "", ""]}, {}, "at least two patterns"),
        ({"pattern": ["a", "sample", "", "", ""]}, {}, "rename the pattern"),
        ({"pattern": ["a", "b", "", "", ""]}, {"patterns": 3}, "names 2 patterns"),
        ({"pattern": ["a", "b", "", "", ""], "sample": "s"}, {}, "is both 'a' and 'b'"),
        ({"mask": "m.tif", "sample": "s"}, {"per_cell": True}, "cell ids would clash"),
        ({"image": "a.tif", "sample": "s"}, {}, "a.tif twice"),
        ({"image": "missing.tif"}, {}, "missing.tif does not exist"),
    ],
)
def test_refusals_name_the_cause_and_write_nothing(sheet, tmp_path, columns, options, message):
    with pytest.raises(InputError, match=message):
        unmix(sheet.assign(**columns), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_a_pure_sample_without_objects_is_refused(sheet, tmp_path):
    tifffile.imwrite(tmp_path / "blank.tif", np.zeros((30, 30), np.uint8))
    rows = pd.DataFrame({"image": [sheet["image"][0], tmp_path / "blank.tif"], "pattern": [1, 2]})
    with pytest.raises(InputError, match=r"pure samples of '2' \(blank\)"):
        unmix(rows, tmp_path / "out", backend="numpy")
    assert not (tmp_path / "out").exists()


def test_a_url_is_no_output_folder(sheet, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError):
        unmix(sheet, "s3://bucket/patterns", backend="numpy")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("other", ["filament", "ring"])
@pytest.mark.parametrize("spots", [(0, 12, 30, 48, 60), range(0, 61, 6)])
def test_copies_of_one_object_are_one_pattern_at_any_threshold(other, spots):
    """The brighter pattern raises an image's threshold, which halves every spot in it."""
    rng = np.random.default_rng(0)
    y, x = np.mgrid[-16:16, -16:16]

    def stamp(is_spot):
        if is_spot:
            return 800 * np.exp(-(y**2 + x**2) / 5.5)
        if other == "ring":
            return 1200 * np.exp(-((np.hypot(y, x) - 7) ** 2) / 3)
        angle = rng.uniform(0, np.pi)
        along, across = y * np.sin(angle) + x * np.cos(angle), y * np.cos(angle) - x * np.sin(angle)
        return 1200 * np.exp(-(across**2) / 3) * (abs(along) < 12)

    def image(count):
        stamps = [stamp(i < count) for i in range(60)]
        pixels = np.block([stamps[row : row + 10] for row in range(0, 60, 10)])
        return rng.poisson(50 + pixels).astype(np.uint16)

    found = unmix({f"i{count}": image(count) for count in spots}, backend="numpy").fractions
    assert list(found) == ["sample", "pattern_1", "pattern_2"]
    np.testing.assert_allclose(found["pattern_1"], np.array(spots) / 60, atol=0.03)


def test_images_need_no_sheet(sheet, result, tmp_path):
    assert main(["unmix", *sheet["image"], "-o", str(tmp_path / "all"), "-q"]) == 0
    fractions = pd.read_csv(tmp_path / "all/fractions.csv")
    np.testing.assert_allclose(fractions.iloc[:, 1:], result.fractions.iloc[:, 1:])
    assert unmix(sheet["image"][0]).samples["objects"].tolist() == [result.samples["objects"][0]]


@pytest.mark.parametrize(("wider", "is_told"), [(2.5, True), (4, False)])
def test_patterns_that_differ_only_a_little_in_size_are_told_of(wider, is_told):
    rng, (y, x) = np.random.default_rng(0), np.mgrid[-16:16, -16:16]

    def beads(count):
        stamps = [np.exp(-(y**2 + x**2) / 2 / (2 if i < count else wider) ** 2) for i in range(60)]
        return rng.normal(100 + 1000 * np.block([stamps[i : i + 10] for i in range(0, 60, 10)]), 5)

    found = unmix({f"i{count}": beads(count) for count in range(0, 61, 15)}, backend="numpy")
    notes = json.loads((found.path / "run.json").read_text())["notes"]
    assert any("only in size" in note for note in notes) == is_told
