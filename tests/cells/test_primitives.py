"""Each primitive of segmentation against NumPy, SciPy or scikit-image, on every backend."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import measure

from gpu_restore.backends.protocol.segment import (
    BRIGHTEST,
    CLIMB,
    FIRST_HOP,
    NEUTRAL,
    ONE,
    SECOND_HOP,
    SQUARE,
)
from gpu_restore.cells.glass import find_tissue, tissue_boxes
from gpu_restore.cells.networks import CURVE, NOMINAL
from gpu_restore.cells.recipe import CONTEXT, Recipe
from gpu_restore.cells.working import working_image
from gpu_restore.window import Window


def call(backend, name, *args):
    device = backend.device
    args = [device.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    result = getattr(backend.segment, name)(*args)
    return tuple(map(device.to_host, result)) if type(result) is tuple else device.to_host(result)


def unfolded(image):
    return image.reshape(*image.shape[:2], 2, 2).swapaxes(1, 2).reshape(2 * len(image), -1)


@pytest.mark.parametrize("step", [1, 2, 4])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_a_working_pixel_is_the_mean_of_the_cut_levels(backend, step, dtype):
    pixels = np.random.default_rng(0).integers(0, 2600, (37, 60)).astype(dtype)
    if dtype is np.float32:
        pixels[3, :3] = np.nan, np.inf, -np.inf
    levels = np.clip((pixels.astype(float) - 100) * 2, 0, BRIGHTEST)
    levels[~(pixels < 2500)] = 0
    padded = np.pad(levels, ((4, 23), (2, 2)))
    means = padded.reshape(64 // step, step, -1, step).mean(axis=(1, 3))
    recipe = Recipe(NOMINAL * step, 0, 100.0, 2.0, anchor_y=-4, anchor_x=-2, ceiling=2500.0)
    areas = Window.whole(pixels.shape), Window.whole(means.shape)
    found = backend.device.to_host(working_image(pixels, *areas, recipe, backend))
    assert np.array_equal(unfolded(found), CURVE[(means + 0.5).astype(int)])


def test_small_nuclei_are_enlarged_linearly(backend):
    pixels = np.random.default_rng(0).integers(0, 4000, (16, 24)).astype(np.uint16)
    areas = Window.whole(pixels.shape), Window(0, 32, 0, 48)
    found = backend.device.to_host(
        working_image(pixels, *areas, Recipe(NOMINAL / 2, 0, gain=1.0), backend)
    )
    levels = ndimage.zoom(pixels.astype(float), 2, order=1, mode="grid-constant", grid_mode=True)
    assert np.array_equal(unfolded(found), CURVE[(levels + 0.5).astype(int)])


def test_extremes_are_those_of_each_squares_sums(backend):
    image = np.random.default_rng(0).integers(0, 256, (24, 280, 4), np.uint8)
    sums = measure.block_reduce(unfolded(image).astype(int), 4)
    expected = [measure.block_reduce(sums, SQUARE // 4, func) for func in (np.min, np.max)]
    assert np.array_equal(call(backend, "extremes", image), expected)


@pytest.mark.parametrize("seed", range(10))
def test_boxes_hold_all_tissue_with_its_margin_once(seed):
    extremes = np.zeros((2, 60, 90), np.int32)
    extremes[1] = 1000 * (np.random.default_rng(seed).random((60, 90)) < 0.002)
    tissue = find_tissue(extremes, 10)
    assert np.array_equal(tissue, ndimage.maximum_filter(extremes[1] > 0, 3))
    covered = np.zeros((60 * SQUARE, 90 * SQUARE), int)
    for box in tissue_boxes(tissue):
        covered[box.slices] += 1
    needed = ndimage.maximum_filter(tissue.repeat(SQUARE, 0).repeat(SQUARE, 1), 2 * CONTEXT + 1)
    assert covered.max() == 1 and covered[needed].all() and covered.mean() < 0.8


def hop(maps, y, x, most):
    ways = np.floor((maps[1:3, y, x].astype(int) - NEUTRAL) / 8 + 0.5).astype(int).clip(-most, most)
    return (y + ways[0]).clip(0, maps.shape[1] - 1), (x + ways[1]).clip(0, maps.shape[2] - 1)


def test_votes_land_where_two_hops_end(backend):
    maps = np.random.default_rng(0).integers(0, 256, (4, 48, 80), np.uint8)
    y, x = np.nonzero(maps[0] > NEUTRAL)
    expected = np.zeros(maps.shape[1:], int)
    np.add.at(expected, hop(maps, *hop(maps, y, x, FIRST_HOP), SECOND_HOP), maps[3, y, x])
    assert np.array_equal(call(backend, "vote", maps), expected)


@pytest.mark.parametrize("share", [0.01, 0.5])
def test_watershed_follows_the_steepest_ascent(backend, share):
    rng = np.random.default_rng(0)
    votes = (rng.integers(1, 4, (80, 112)) * (rng.random((80, 112)) < share)).astype(np.int32)
    tissue = rng.random((5, 7)) < 0.8
    smooth = ndimage.convolve(votes, np.outer(*[(1, 4, 6, 4, 1)] * 2), mode="constant")
    place = np.arange(smooth.size).reshape(smooth.shape)
    order = np.argsort(smooth, axis=None, kind="stable")
    ranks = np.argsort(order).reshape(smooth.shape)
    uphill = np.where(smooth > 0, order[ndimage.maximum_filter(ranks, 3, mode="constant")], place)
    peaks = (uphill == place) & (smooth >= 50) & tissue.repeat(SQUARE, 0).repeat(SQUARE, 1)
    for _ in range(CLIMB):
        place = uphill.ravel()[place]
    basins, count = backend.segment.watershed(*map(backend.device.to_device, (votes, tissue)), 50)
    assert count == peaks.sum() > 5
    assert np.array_equal(backend.device.to_host(basins), (np.cumsum(peaks) * peaks.ravel())[place])


def test_draw_interpolates_the_maps(backend):
    rng = np.random.default_rng(0)
    maps = rng.integers(0, 256, (4, 32, 48), np.uint8)
    basins = rng.integers(0, 99, (32, 48), np.int32)
    places = [np.sort(rng.integers(0, (side - 1) * ONE, 70, np.int32)) for side in (32, 48)]
    at = np.array(np.meshgrid(*places, indexing="ij")) / ONE
    inside, *ways = (ndimage.map_coordinates(each - 128.0, at, order=1) for each in maps[:3])
    y, x = np.floor(at + (np.array(ways) / 8).clip(-FIRST_HOP, FIRST_HOP) + 0.5).astype(int)
    expected = basins[hop(maps, y.clip(0, 31), x.clip(0, 47), SECOND_HOP)] * (inside > 0)
    assert np.array_equal(call(backend, "draw", maps, basins, *places), expected)


@pytest.mark.parametrize("least", [1, 45])
def test_only_each_labels_largest_piece_is_kept(backend, least):
    field = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(9, 70, 99)), (0, 1.2, 1.2)
    )
    labels = field.argmax(axis=0).astype(np.uint32)
    pieces, expected = measure.label(labels, connectivity=1), np.zeros_like(labels)
    for label in range(1, 9):
        areas = np.bincount(pieces[labels == label])
        expected[pieces == areas.argmax()] = label * (areas.max() >= least)
    found = backend.device.to_device(labels)
    firsts = backend.device.to_host(backend.segment.keep_largest(found, 10, least))
    assert np.array_equal(backend.device.to_host(found), expected)
    kept, places = np.unique(expected, return_index=True)
    assert len(kept) > 2 and np.array_equal(firsts[kept[1:] - 1], places[1:])


@pytest.mark.parametrize("width", [0, 1, 4, 100])
def test_ring_gives_each_pixel_to_a_nearest_nucleus(backend, width):
    rng = np.random.default_rng(width)
    nuclei = np.zeros((60, 300), np.uint32)
    for label, (y, x) in enumerate(rng.integers(0, (58, 290), (25, 2)), start=1):
        nuclei[y : y + 3, x : x + 5] = 2 * label
    core = Window(7, 52, 3, 291)
    codes, kept = call(backend, "ring", nuclei, core, width, 50)
    cells = np.append(0, kept + 1)[codes >> 1]
    nearest = ndimage.distance_transform_edt(nuclei == 0)[core.slices]
    assert np.array_equal(cells > 0, nearest <= width)
    assert np.array_equal(codes & 1, nearest == 0)
    assert np.array_equal(kept + 1, np.unique(cells[cells > 0]))
    for label in kept + 1:
        own = ndimage.distance_transform_edt(nuclei != label)[core.slices]
        assert np.array_equal(own[cells == label], nearest[cells == label])
