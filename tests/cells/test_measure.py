import numpy as np
import pytest
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels

from gpu_restore.backends import get_backend
from gpu_restore.cells.measure import features, measure_tile, merge
from gpu_restore.window import Window, tiles

NAMES = ["a", "b", "c"]
SHAPE = (61, 83)
INTEGERS = ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8"]


def tissue(seed=0):
    """Labels of cells and nuclei: crowded, lopsided, and some in pieces."""
    rng = np.random.default_rng(seed)
    seeds = np.zeros(SHAPE, np.int32)
    seeds.flat[rng.choice(seeds.size, 50, replace=False)] = rng.permutation(50) % 45 + 1
    cells = expand_labels(seeds, 5) * ((rng.random(SHAPE) > 0.1) | (seeds > 0))
    return cells, cells * (expand_labels(seeds, 2) > 0)


def pixels(dtype, seed=1):
    rng, shape = np.random.default_rng(seed), (len(NAMES), *SHAPE)
    if np.dtype(dtype).kind in "fb":
        return (rng.normal(size=shape) * 100).round().astype(dtype)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def table(cells, nuclei, image, backend, tile=SHAPE, corner=(0, 0)):
    ids, parts = [], []
    for window in tiles(cells.shape, tile):
        codes, own = get_backend("numpy").labels.compact(cells[window.slices])
        codes += nuclei[window.slices] > 0
        blocks = (image[group, *window.slices] for group in (slice(0, 1), slice(1, None)))
        moved = Window(*(np.array(window) + np.repeat(corner, 2)).tolist())
        parts.append(measure_tile(codes, len(own), blocks, moved, backend))
        ids.append(own)
    ids, sums = merge(ids, parts)
    return {"id": ids, **features(sums, NAMES, compartments=True)}


@pytest.mark.parametrize("dtype", [*INTEGERS, "f2", "f4", "f8", "bool"])
def test_means_equal_scikit_image(backend, dtype):
    cells, nuclei = tissue()
    image = pixels(dtype)
    ours = table(cells, nuclei, image, backend)
    for suffix, labels in [("", cells), ("_nucleus", nuclei), ("_ring", cells - nuclei)]:
        theirs = regionprops_table(
            labels, np.moveaxis(image, 0, -1).astype(float), ["label", "intensity_mean"]
        )
        assert np.array_equal(ours["id"], theirs["label"])
        for i, name in enumerate(NAMES):
            # The oracle adds in float64, which rounds 64-bit pixels.
            np.testing.assert_allclose(ours[name + suffix], theirs[f"intensity_mean-{i}"], 1e-11)


@pytest.mark.parametrize("seed", range(3))
def test_shape_equals_scikit_image(backend, seed):
    cells, nuclei = tissue(seed)
    # A dot, lines both ways, a square, and both diagonals.
    cells[:6] = nuclei[:6] = 0
    cells[0, 0], cells[0, 2:9], cells[:5, 10], cells[:3, 12:15] = 101, 102, 103, 104
    cells[:4, 20:24], cells[:4, 30:34] = 105 * np.eye(4), 106 * np.eye(4)[::-1]
    ours = table(cells, nuclei, pixels("u2"), backend, tile=(40, 50))
    columns = {
        "Y_centroid": "centroid-0",
        "X_centroid": "centroid-1",
        "Area": "area",
        "MajorAxisLength": "axis_major_length",
        "MinorAxisLength": "axis_minor_length",
        "Eccentricity": "eccentricity",
        "Orientation": "orientation",
    }
    theirs = regionprops_table(cells, properties={name.split("-")[0] for name in columns.values()})
    for column, name in columns.items():
        # The square root turns the oracle's rounding near zero into 1e-8.
        np.testing.assert_allclose(ours[column], theirs[name], atol=1e-7, err_msg=column)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_images_give_the_same_bits_for_any_tiling_and_backend(backend, dtype):
    cells, nuclei = tissue()
    whole = table(cells, nuclei, pixels(dtype), get_backend("numpy"))
    for tile in [(32, 32), (60, 41)]:
        np.testing.assert_equal(table(cells, nuclei, pixels(dtype), backend, tile), whole)


def test_small_negative_means_of_64_bit_pixels_are_exact(backend):
    cells, nuclei = tissue()
    image = pixels("i1")
    wide = table(cells, nuclei, image.astype("i8"), backend)
    np.testing.assert_equal(wide, table(cells, nuclei, image, backend))


def test_shape_is_exact_where_raw_moments_pass_64_bits(backend):
    cells, nuclei = tissue()
    near = table(cells, nuclei, pixels("u1"), backend)
    far = table(cells, nuclei, pixels("u1"), backend, (40, 50), corner=(2**31 - 99, 2**30))
    for column in ["MajorAxisLength", "MinorAxisLength", "Eccentricity", "Orientation"]:
        assert np.array_equal(far[column], near[column])
    np.testing.assert_allclose(far["Y_centroid"] - (2**31 - 99), near["Y_centroid"], atol=1e-6)


def test_a_tall_bright_cell_does_not_overflow(backend):
    codes = np.full((70_000, 1), 2, np.uint32)
    image = np.full((1, *codes.shape), 65535, np.uint16)
    sums = measure_tile(codes, 1, [image], Window.whole(codes.shape), backend)
    columns = features(sums, ["a"], compartments=False)
    assert columns["a"] == 65535
    assert columns["MajorAxisLength"] == pytest.approx(4 * np.arange(70_000).std())


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bad_pixels_are_left_out_and_spoil_nothing_else(backend, dtype):
    cells, nuclei = tissue()
    image = pixels(dtype)
    image[0].flat[::7], image[0].flat[::11], image[0].flat[::13] = np.nan, np.inf, -np.inf
    image[1][cells == 3] = np.nan
    ours = table(cells, nuclei, image, backend, tile=(40, 50))
    for name, channel in zip(NAMES, image, strict=True):
        good = [channel[(cells == i) & np.isfinite(channel)] for i in ours["id"]]
        expected = [values.mean(dtype=float) if values.size else np.nan for values in good]
        np.testing.assert_allclose(ours[name], expected, 1e-12)


def test_a_cell_without_a_ring_gets_nan_there(backend):
    cells, nuclei = tissue()
    nuclei[cells == 7] = 7
    ours = table(cells, nuclei, pixels("u2"), backend)
    assert list(ours["id"][np.isnan(ours["a_ring"])]) == [7]
    assert ours["a"][6] == ours["a_nucleus"][6]


def test_blank_tiles_read_no_channel_and_give_an_empty_table(backend):
    blocks = iter([pixels("u2")])
    sums = measure_tile(np.zeros(SHAPE, np.uint32), 0, blocks, Window.whole(SHAPE), backend)
    assert next(blocks, None) is not None
    ids, sums = merge([np.zeros(0, int)], [sums])
    columns = features(sums, NAMES, compartments=False)
    assert list(columns)[:4] == [*NAMES, "X_centroid"]
    assert {len(column) for column in [ids, *columns.values()]} == {0}


@pytest.mark.parametrize("dtype", INTEGERS)
def test_a_mask_survives_the_round_trip_with_its_largest_ids(backend, dtype):
    cells, _ = tissue()
    mask = cells.astype(dtype)
    mask[cells > 0] = np.iinfo(dtype).max - mask[cells > 0] + 1
    codes, ids = backend.labels.compact(mask[:, ::-1])
    codes = backend.device.to_host(codes)
    assert np.array_equal(ids, np.unique(mask)[1:])
    assert np.array_equal(np.insert(ids, 0, 0)[codes // 2], mask[:, ::-1])


def test_final_labels_split_cells_and_nuclei(backend):
    codes = backend.device.to_device(np.array([[0, 2, 3, 5, 4]], np.uint32))
    cells, nuclei = map(
        backend.device.to_host, backend.labels.final_labels(codes, np.array([70, 9]))
    )
    assert cells.tolist() == [[0, 70, 70, 9, 9]]
    assert nuclei.tolist() == [[0, 0, 70, 9, 0]]
