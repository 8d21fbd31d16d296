from collections import Counter

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import tifffile
import zarr
from scipy import ndimage
from skimage.measure import regionprops_table

import gpu_restore
from gpu_restore import InputWarning
from gpu_restore.io.images.opening import open_image
from gpu_restore.simulation.cohort import cohort_slide
from gpu_restore.steps import tiling
from gpu_restore.steps.tiling import make_tiling
from gpu_restore.window import tiles
from tests.pipeline.helpers import assert_same_results, read_labels, survey_on_the_cpu, write_zarr

SLIDE = cohort_slide(1, size=200, channels=3)
PIXELS = SLIDE.render()


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    return write_zarr(tmp_path_factory.mktemp("image") / "a.ome.zarr", PIXELS, SLIDE.names)


@pytest.fixture(scope="module")
def untiled(image):
    return gpu_restore.quantify(image, backend="numpy", workers=1)


def test_table_equals_scikit_image_on_the_stored_labels(untiled):
    table = untiled.cells("a")
    cells, nuclei = (read_labels(untiled.path, "a", kind) for kind in ("cells", "nuclei"))
    assert cells.dtype == np.uint32
    assert list(table["CellID"]) == list(range(1, len(table) + 1)) and len(table) > 40
    assert set(table["Sample"]) == {"a"}
    for suffix, labels in (("", cells), ("_nucleus", nuclei), ("_ring", cells * (nuclei == 0))):
        found = regionprops_table(labels, PIXELS[1], ["label", "intensity_mean"])
        ours = table.set_index("CellID").loc[found["label"], "PanCK" + suffix]
        np.testing.assert_allclose(ours, found["intensity_mean"], rtol=1e-12)
    found = regionprops_table(cells, properties=["area", "centroid"])
    np.testing.assert_array_equal(table["Area"], found["area"])
    np.testing.assert_allclose(table["X_centroid"], found["centroid-1"])


@pytest.mark.parametrize(("tile", "workers"), [(64, 1), (77, 3), (128, 2)])
def test_tiles_workers_and_backends_change_nothing(image, untiled, backend, tile, workers):
    tiled = gpu_restore.quantify(image, backend=backend.name, tile=tile, workers=workers)
    assert tiled.info["backend"] == backend.name
    assert_same_results(untiled.path, tiled.path)


def test_small_batches_of_rows_change_nothing(image, untiled, monkeypatch):
    monkeypatch.setattr(tiling, "_RANGE_CELLS", 7)
    monkeypatch.setattr("gpu_restore.io.images.image._BLOCK_BYTES", 1)
    batched = gpu_restore.quantify(image, tile=64)
    assert_same_results(untiled.path, batched.path)


@pytest.mark.parametrize(
    "layout", [{"rowsperstrip": 7}, {"tile": (48, 48)}, {"rowsperstrip": 200}], ids=str
)
def test_storage_changes_nothing(tmp_path, untiled, layout):
    names = {"axes": "CYX", "Channel": {"Name": SLIDE.names}}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata=names, compression="zlib", **layout)
    stored = gpu_restore.quantify(tmp_path / "a.ome.tif", tile=64)
    assert_same_results(untiled.path, stored.path)


@pytest.mark.parametrize("kind", ["numpy", "dask", "zarr", "device"])
def test_arrays_are_images(untiled, kind, request):
    make = {
        "numpy": lambda: PIXELS,
        "dask": lambda: da.from_array(PIXELS, (1, 90, 90)),
        "zarr": lambda: zarr.array(PIXELS, chunks=(3, 50, 50)),
        "device": lambda: request.getfixturevalue("cuda").device.to_device(PIXELS),
    }
    results = gpu_restore.quantify({"a": make[kind]()}, markers=SLIDE.names, tile=128)
    assert_same_results(untiled.path, results.path)
    assert results.image("a").shape == (3, 200, 200)


def test_temporary_results_go_with_their_object():
    results = gpu_restore.quantify(PIXELS[0])
    path = results.path
    assert len(results.cells()) > 40
    del results
    assert not path.exists()


@pytest.mark.parametrize("chunks", [(1, 64, 64), (2, 48, 80), (1, 16, 200)])
def test_each_marker_chunk_is_read_once(tmp_path, monkeypatch, chunks):
    image = open_image(write_zarr(tmp_path / "a.zarr", PIXELS, SLIDE.names, chunks))
    reads, read = Counter(), image.read

    def counting(channels, window, out=None):
        touched = tiles(image.shape, chunks[1:], touching=window)
        reads.update(touched if 2 in channels else ())
        return read(channels, window, out)

    monkeypatch.setattr(image, "read", counting)
    gpu_restore.quantify(image, tile=50, keep_artefacts=True)  # no window is tried for hot pixels
    assert len(reads) > 8 and set(reads.values()) == {1}


def test_windows_line_up_with_both_chunk_grids():
    rng = np.random.default_rng(0)
    for _ in range(500):
        shape = tuple(rng.integers(1, 60_000, 2).tolist())
        chunks = tuple(int(rng.choice([1, 7, 256, 1024, 3000, n]).clip(1, n)) for n in shape)
        grid = make_tiling(shape, chunks, int(rng.choice([16, 100, 1024, 2048])))
        for side, size, *units in zip(grid.window, shape, chunks, grid.label_chunks, strict=True):
            assert side >= size or all(side % unit == 0 for unit in units)


def test_strips_of_a_wide_slide_stay_small():
    height, width = make_tiling((80_000, 60_000), (8, 60_000), 2048).window
    assert height * width < 2 * 2048**2


@pytest.mark.parametrize(
    ("dtype", "largest", "stored"),
    [
        (np.uint16, 60_000, np.uint32),
        (np.int64, 2**32 - 1, np.uint32),
        (np.uint64, 2**63 + 5, np.uint64),
    ],
)
def test_a_mask_keeps_its_ids(tmp_path, backend, dtype, largest, stored):
    truth = SLIDE.labels()[0]
    ids = np.array([0, *(largest - 3 * i for i in range(truth.max()))], dtype)
    mask = ids[truth]
    tifffile.imwrite(tmp_path / "mask.tif", mask, compression="zlib", rowsperstrip=9)
    image = write_zarr(tmp_path / "a.zarr", PIXELS[1:], SLIDE.names[1:])
    results = gpu_restore.quantify(image, mask=tmp_path / "mask.tif", tile=64, backend=backend.name)
    table, labels = results.cells(), read_labels(results.path, "a")
    assert labels.dtype == stored and np.array_equal(labels, mask.astype(stored))
    assert table["CellID"].tolist() == np.unique(mask)[1:].tolist()
    means = ndimage.mean(PIXELS[2], truth, np.unique(truth)[1:])[::-1]
    np.testing.assert_allclose(table["CD45"], means, rtol=1e-12)
    assert "CD45_ring" not in table and results.labels("a", "nuclei") is None


def test_blank_glass_gives_an_empty_table_with_all_its_columns(untiled, backend):
    with pytest.warns(InputWarning, match="No cells"):
        blank = gpu_restore.run(np.zeros_like(PIXELS), markers=SLIDE.names, backend=backend.name)
    assert blank.cells().empty
    pd.testing.assert_series_equal(blank.cells().dtypes, untiled.cells().dtypes)
    assert set(blank.thresholds["status"]) == {"failed"} and blank.normalized().empty


def test_absent_chunks_are_reported_only_under_cells(tmp_path):
    pixels = np.pad(PIXELS[:, :128, :128], ((0, 0), (0, 0), (0, 256)))
    pixels[0, :, 100:] = 0
    assert not gpu_restore.quantify(write_zarr(tmp_path / "a.zarr", pixels, SLIDE.names)).info[
        "slides"
    ]["a"]["notes"]
    (tmp_path / "a.zarr/0/c/2/1/0").unlink()
    with pytest.warns(InputWarning, match="Chunks of CD45 are absent"):
        gpu_restore.quantify(tmp_path / "a.zarr")


def test_own_segmenter_gives_whole_cells_at_any_tile(tmp_path):
    y, x = np.mgrid[:1300, :1300]
    discs = (y % 41 - 20) ** 2 + (x % 37 - 18) ** 2 < 64
    truth, count = ndimage.label(discs)

    def segmenter(tile):
        return ndimage.label(tile > 500)[0]

    pixels = (100 + 900 * discs).astype(np.uint16)
    first, second = (
        gpu_restore.quantify({"a": pixels}, segmenter=segmenter, nucleus_diameter=15, tile=tile)
        for tile in (300, 2048)
    )
    assert_same_results(first.path, second.path)
    nuclei = read_labels(first.path, "a", "nuclei")
    assert len(first.cells()) == count == len(np.unique(truth * 2**20 + nuclei)) - 1


def test_a_gpu_out_of_memory_gets_a_smaller_tile(card, monkeypatch):
    # The survey's windows are as large as this whole slide, and no real card is too small for them.
    survey_on_the_cpu(monkeypatch)
    pixels = cohort_slide(0, size=512, channels=2).render()
    options = {"markers": ["DAPI", "CD3"], "tile": 512, "workers": 1, "nucleus_diameter": 14}
    expected = gpu_restore.quantify(pixels, backend="numpy", **options)
    for limit in np.geomspace(12e6, 1e6, 8):
        with card.memory_limit(int(limit)):
            results = gpu_restore.quantify(pixels, backend="cuda", **options)
        assert_same_results(expected.path, results.path)
        if results.info["slides"]["slide1"]["tile"] < 512:
            return
    pytest.fail("the tile never shrank")


def test_means_over_informs_mask_equal_informs(data):
    results = gpu_restore.quantify(
        data / "inform/component_data.tif", mask=data / "inform/nuclei.tif"
    )
    theirs = pd.read_csv(data / "inform/cell_seg_data.txt", sep="\t").set_index("Cell ID")
    ours = results.cells().set_index("CellID")
    for channel in results.channels(results.slides[0]):
        (column,) = (c for c in theirs if c.startswith(f"Nucleus {channel.name}") and " Mean" in c)
        np.testing.assert_allclose(ours.loc[theirs.index, channel.name], theirs[column], atol=6e-4)


def test_paths_may_go_up_a_folder(image, untiled, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    (tmp_path / "images").symlink_to(image.parent)
    monkeypatch.chdir(tmp_path / "here")
    results = gpu_restore.quantify("../images/a.ome.zarr", "../out")
    assert_same_results(untiled.path, tmp_path / "out")
    np.testing.assert_array_equal(results.labels("a"), read_labels(untiled.path, "a"))
    np.testing.assert_array_equal(results.image("a"), PIXELS)
