"""Nuclei from a second mask, matched to a user's cells by overlap."""

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from scipy import ndimage
from skimage.measure import regionprops
from skimage.segmentation import expand_labels

import gpu_restore
from gpu_restore import InputError, InputWarning
from gpu_restore.cli import main
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.steps import tiling
from tests.pipeline.helpers import assert_same_results, read_labels, write_zarr

SLIDE = cohort_slide(1, size=200, channels=3)
PIXELS = SLIDE.render()
CELLS, TRUE_NUCLEI = SLIDE.labels()


def renumbered(labels, dtype=np.uint16, first=1):
    order = np.random.default_rng(0).permutation(int(labels.max())).tolist()
    return np.array([0, *(first + 3 * i for i in order)], dtype)[labels]


NUCLEI = renumbered(TRUE_NUCLEI)
pytestmark = pytest.mark.filterwarnings("ignore:.*cells have no nucleus")


def measure(cells, nuclei, pixels=PIXELS, **options):
    options.setdefault("markers", SLIDE.names)
    return gpu_restore.quantify({"a": pixels}, mask=cells, nuclear_mask=nuclei, **options)


def matched(cells, nuclei):
    """The rule, one nucleus at a time."""
    expected = np.zeros_like(cells)
    for nucleus in regionprops(nuclei):
        y, x = nucleus.coords.T
        under = cells[y, x]
        if 2 * np.count_nonzero(under) >= len(under):
            own = under == np.bincount(under[under > 0]).argmax()
            expected[y[own], x[own]] = under[own]
    return expected


def assert_means(results, cells, nuclei):
    table = results.cells()
    for suffix, labels in (("", cells), ("_nucleus", nuclei), ("_ring", cells * (nuclei == 0))):
        with np.errstate(invalid="ignore"):
            means = ndimage.mean(PIXELS[1], labels, table["CellID"])
        np.testing.assert_allclose(table["PanCK" + suffix], means, rtol=1e-12)


@pytest.fixture(scope="module")
def expected():
    return measure(CELLS, NUCLEI, backend="numpy", workers=1)


@pytest.fixture
def files(tmp_path):
    tifffile.imwrite(tmp_path / "cells.tif", CELLS)
    tifffile.imwrite(tmp_path / "nuclei.tif", NUCLEI, compression="zlib", rowsperstrip=9)
    write_zarr(tmp_path / "a.zarr", PIXELS, SLIDE.names)
    return tmp_path


def test_nuclei_take_the_ids_of_their_cells(expected):
    np.testing.assert_array_equal(read_labels(expected.path, "a"), CELLS)
    np.testing.assert_array_equal(read_labels(expected.path, "a", "nuclei"), TRUE_NUCLEI)
    assert_means(expected, CELLS, TRUE_NUCLEI)
    alone = measure(CELLS, None).cells()
    pd.testing.assert_frame_equal(expected.cells()[alone.columns], alone, check_exact=True)


@pytest.mark.parametrize(("tile", "workers"), [(41, 1), (77, 3), (256, 2)])
def test_masks_that_fit_badly_follow_the_rule_at_any_tile(backend, tile, workers, monkeypatch):
    monkeypatch.setattr(tiling, "_RANGE_CELLS", 50)
    nuclei = np.roll(NUCLEI, (7, -5), (0, 1))
    results = measure(CELLS, nuclei, tile=tile, workers=workers, backend=backend.name)
    wanted = matched(CELLS, nuclei)
    assert 0.3 < np.count_nonzero(wanted) / np.count_nonzero(nuclei) < 0.8
    np.testing.assert_array_equal(read_labels(results.path, "a", "nuclei"), wanted)
    assert_means(results, CELLS, wanted)


@pytest.mark.filterwarnings("ignore:.*swapped")
def test_masks_of_noise_follow_the_rule():
    cells, nuclei = np.random.default_rng(0).integers(0, [[[9]], [[400]]], (2, 200, 200))
    results = measure(cells * (cells > 3), nuclei, tile=64)
    wanted = matched(cells * (cells > 3), nuclei)
    np.testing.assert_array_equal(read_labels(results.path, "a", "nuclei"), wanted)


@pytest.mark.parametrize("tile", [16, 128])
def test_shared_double_missing_and_stray_nuclei(tile):
    cells, nuclei = np.zeros((2, 20, 120), np.uint8)
    cells[:, :96] = np.repeat([1, 2, 3, 5, 4, 6], 16)
    pixels = np.full(cells.shape, 10, np.uint16)
    for nucleus, columns, level in (
        (9, slice(10, 19), 100),  # mostly in cell 1, and a little in cell 2, which has no other
        (8, slice(34, 36), 200),  # two in cell 3
        (7, slice(40, 46), 600),
        (6, slice(60, 68), 300),  # half each in cells 5 and 4
        (5, slice(94, 104), 400),  # mostly outside cell 6
    ):
        nuclei[5:15, columns], pixels[5:15, columns] = nucleus, level
    with pytest.warns(InputWarning, match="3 of 6 cells have no nucleus"):
        results = measure(cells, nuclei, pixels, markers=["FOXP3"], tile=tile)
    table = results.cells()
    np.testing.assert_array_equal(table["FOXP3_nucleus"], [100, np.nan, 500, 300, np.nan, np.nan])
    np.testing.assert_array_equal(table["FOXP3_ring"][[1, 4, 5]], table["FOXP3"][[1, 4, 5]])
    counts = results.info["slides"]["a"]["matching"]
    assert (counts["cells_with_several"], counts["nuclei_without_cell"]) == (1, 1)


def test_one_cell_with_two_nuclei_is_no_binary_mask():
    cells, nuclei = np.ones((20, 20), np.uint8), np.zeros((20, 20), np.uint8)
    nuclei[2:6, 2:6], nuclei[12:16, 12:16] = 1, 2
    results = measure(cells, nuclei, PIXELS[:, :20, :20])
    assert results.labels("a", "nuclei").shape == (20, 20)


def test_a_blank_nuclear_mask_gives_no_means_and_says_so():
    with pytest.warns(InputWarning, match=r"(\d+) of \1 cells have no nucleus"):
        results = measure(CELLS, np.zeros_like(NUCLEI))
    assert results.cells()["PanCK_nucleus"].isna().all()


def test_cells_without_a_nucleus_are_counted_when_the_masks_share_their_ids():
    with pytest.warns(InputWarning, match=r"^1 of \d+ cells have no nucleus"):
        gpu_restore.measure(PIXELS, CELLS, CELLS * (CELLS.max() != CELLS), backend="numpy")


def test_swapped_masks_are_noticed():
    with pytest.warns(InputWarning, match="swapped"):
        measure(NUCLEI, CELLS)


def test_ids_of_64_bits_stay_exact():
    cells, nuclei = renumbered(CELLS, np.uint64, 2**63), renumbered(NUCLEI, np.int64, 2**62)
    results = measure(cells, nuclei, tile=64)
    np.testing.assert_array_equal(
        read_labels(results.path, "a", "nuclei"), cells * (TRUE_NUCLEI > 0)
    )


@pytest.mark.parametrize("kind", ["float", "dask", "zarr", "device", "lazy", "group"])
def test_every_form_of_mask_is_a_nuclear_mask(expected, kind, request):
    make = {
        "float": lambda: NUCLEI.astype(np.float32),
        "dask": lambda: da.from_array(NUCLEI, 90),
        "zarr": lambda: zarr.array(NUCLEI, chunks=(50, 50)),
        "device": lambda: request.getfixturevalue("cuda").device.to_device(NUCLEI),
        "lazy": lambda: expected.labels("a", "nuclei"),
        "group": lambda: expected.path / "labels/a.ome.zarr",
    }
    results = measure(CELLS, make[kind](), tile=128)
    assert_same_results(expected.path, results.path)


def test_the_command_line_and_the_sheet(expected, files):
    masks = ["--mask", f"{files}/cells.tif", "--nuclear-mask", f"{files}/nuclei.tif"]
    assert main(["quantify", f"{files}/a.zarr", *masks, "-q", "-o", f"{files}/out"]) == 0
    assert_same_results(expected.path, files / "out")
    (files / "sheet.csv").write_text(
        "image,sample,mask,Nuclear mask\na.zarr,a,cells.tif,nuclei.tif\na.zarr,b,cells.tif,\n"
    )
    results = gpu_restore.quantify(files / "sheet.csv")
    pd.testing.assert_frame_equal(results.cells("a"), expected.cells("a"))
    assert results.labels("b", "nuclei") is None and not results.info["metadata"]


def test_only_a_change_of_the_nuclear_mask_measures_again(files):
    def again(nuclei):
        masks = {"mask": files / "cells.tif", "nuclear_mask": nuclei}
        results = gpu_restore.quantify(files / "a.zarr", files / "out", **masks)
        return results, results.info["slides"]["a"]["reused"]

    again(None)
    assert [again(files / "nuclei.tif")[1] for _ in range(2)] == [False, True]
    fewer = NUCLEI * (CELLS % 2 == 0)
    tifffile.imwrite(files / "nuclei.tif", fewer)
    for was_reused in (False, True):
        with pytest.warns(InputWarning, match="cells have no nucleus"):
            results, reused = again(files / "nuclei.tif")
        assert reused == was_reused
        assert_means(results, CELLS, CELLS * (fewer > 0))
    results, reused = again(None)
    assert not reused and "PanCK_nucleus" not in results.cells()
    assert not (files / "out/labels/a.ome.zarr/nuclei").exists()


@pytest.mark.parametrize(
    ("cells", "nuclei", "cause"),
    [
        (None, NUCLEI, "there is no `mask`"),
        (CELLS, NUCLEI[:100], r"`nuclear_mask`: .* shape \(100, 200\) and its image has"),
        (CELLS, NUCLEI > 0, "`nuclear_mask`: .* binary"),
        (CELLS, NUCLEI / 2, "`nuclear_mask`: .* whole numbers"),
        (CELLS, "gone.tif", "`nuclear_mask`: gone.tif does not exist"),
    ],
)
def test_bad_input_is_refused_before_any_work(tmp_path, cells, nuclei, cause):
    with pytest.raises(InputError, match=cause):
        measure(cells, nuclei, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_nuclear_mask_is_never_shared_mistaken_or_overwritten(files):
    with pytest.raises(InputError, match="`nuclear_mask` belongs to one slide"):
        gpu_restore.quantify([PIXELS, PIXELS], nuclear_mask=NUCLEI)
    cells_only = measure(CELLS, None)
    with pytest.raises(InputError, match="none of nuclei"):
        measure(CELLS, cells_only.path / "labels/a.ome.zarr")
    measure(CELLS, NUCLEI, out=files / "out")
    with pytest.raises(InputError, match="would be overwritten"):
        measure(CELLS, files / "out/labels/a.ome.zarr/nuclei", out=files / "out")


def test_foxp3_is_judged_on_the_nucleus_and_exported(tmp_path):
    rng = np.random.default_rng(0)
    y, x = np.mgrid[:320, :320]
    nuclei, count = ndimage.label((y % 16 - 8) ** 2 + (x % 16 - 8) ** 2 < 10)
    cells = expand_labels(nuclei, 4)
    treg = np.append(False, rng.random(count) < 0.2)
    # The other cells have as much stain, but round their nuclei.
    foxp3 = np.where(nuclei > 0, 900 * treg[cells], 220 * ~treg[cells])
    pixels = rng.poisson(100 + np.stack([900 * (nuclei > 0), foxp3])).astype(np.uint16)
    nuclei[cells <= 10] = 0
    results = gpu_restore.run(
        {"a": pixels},
        markers=["DAPI", "FOXP3"],
        mask=cells,
        nuclear_mask=renumbered(nuclei),
        gates=pd.DataFrame({"sample": ["a"], "marker": ["FOXP3"], "threshold": [500]}),
    )
    assert results.thresholds["compartment"].tolist() == ["nucleus"]
    normalized = results.normalized()["FOXP3"]
    assert normalized[:10].isna().all()
    np.testing.assert_array_equal(normalized[10:] > 1, treg[11:])
    adata = anndata.read_h5ad(gpu_restore.export(results, "h5ad", tmp_path / "cells.h5ad"))
    np.testing.assert_allclose(adata.X[:, 0], normalized, rtol=1e-6)
    gpu_restore.export(results, "ome-zarr", tmp_path / "zarr")
    exported = zarr.open_array(tmp_path / "zarr/a.ome.zarr/labels/nuclei/0", mode="r")
    np.testing.assert_array_equal(exported[:], nuclei)


def test_nucleus_means_equal_informs(data):
    nuclei = tifffile.imread(data / "inform/nuclei.tif")
    cells = expand_labels(nuclei, 3)
    image = data / "inform/component_data.tif"
    results = gpu_restore.quantify(image, mask=cells, nuclear_mask=renumbered(nuclei), tile=128)
    theirs = pd.read_csv(data / "inform/cell_seg_data.txt", sep="\t").set_index("Cell ID")
    ours = results.cells().set_index("CellID").loc[theirs.index]
    for channel in results.channels(results.slides[0]):
        (column,) = (c for c in theirs if c.startswith(f"Nucleus {channel.name}") and " Mean" in c)
        np.testing.assert_allclose(ours[channel.column("nucleus")], theirs[column], atol=6e-4)
