"""Each primitive of segmentation against NumPy, SciPy or scikit-image, on every backend."""

import re

import numpy as np
import pytest
from scipy import ndimage

from gpu_restore.backends.cuda.sources import source_text
from gpu_restore.backends.protocol import segment as protocol
from gpu_restore.backends.protocol.segment import BRIGHTEST, CLIMB, ONE, RAYS
from gpu_restore.cells.recipe import gaussian
from gpu_restore.cells.scale import whole_filter
from gpu_restore.cells.segment import polar_table
from gpu_restore.window import Window


def call(backend, name, *args):
    device = backend.device
    args = [device.to_device(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
    result = getattr(backend.segment, name)(*args)
    return tuple(map(device.to_host, result)) if type(result) is tuple else device.to_host(result)


@pytest.mark.parametrize("step", [1, 3])
@pytest.mark.parametrize("dtype", [np.uint16, np.float32])
def test_shrink_gives_means_of_the_cut_levels(backend, step, dtype):
    pixels = np.random.default_rng(0).integers(0, 20000, (37, 70)).astype(dtype)
    if dtype is np.float32:
        pixels[3, :3] = np.nan, np.inf, -np.inf
    levels = np.clip(np.nan_to_num((pixels.astype(float) - 100) * 2), 0, BRIGHTEST)
    levels[pixels >= 9000] = BRIGHTEST
    padded = np.pad(levels, ((4, 1), (2, 3)))
    expected = padded.reshape(42 // step, step, -1, step).sum(axis=(1, 3)) // step**2
    found = call(backend, "shrink", pixels, Window(-4, 38, -2, 73), step, 100.0, 2.0, 9000.0)
    assert np.array_equal(found, expected)


@pytest.mark.parametrize(("shape", "sigma"), [((70, 131), 0.6), ((33, 65), 3.1), ((2, 3), 1.7)])
def test_blur_is_a_gaussian(backend, shape, sigma):
    image = np.random.default_rng(0).integers(0, BRIGHTEST + 1, shape).astype(np.uint16)
    image[:20, :20] = BRIGHTEST
    taps = gaussian(sigma)
    found = call(backend, "blur", image, taps)
    line = whole_filter(taps)
    exact = ndimage.convolve(image.astype(float), np.outer(line, line), mode="constant")
    assert np.abs(found - exact).max() <= 1  # each pass rounds
    usual = ndimage.gaussian_filter(image.astype(float), sigma, mode="constant")
    assert np.abs(found - usual).max() < 0.02 * BRIGHTEST  # ours is cut at 2.5 sigma


def test_despeckle_paints_out_small_debris_only(backend):
    clean = np.full((40, 50), 900, np.uint16)
    clean[20:35, 25:45] = BRIGHTEST
    clean[10, 30] = 9000
    image = clean.copy()
    image[5:8, 5:8], image[8, 6] = BRIGHTEST, 8000
    found = call(backend, "despeckle", image, 4)
    assert np.array_equal(found[:15], clean[:15])
    assert (found[24:31, 29:41] == BRIGHTEST).all()


@pytest.mark.parametrize(("span", "sigma"), [(1, 1.5), (3, 9)])
def test_watershed_follows_the_steepest_ascent(backend, span, sigma):
    field = ndimage.gaussian_filter(np.random.default_rng(span).normal(size=(75, 101)), sigma)
    smooth = np.clip(15000 + 8000 * field / field.std(), 0, BRIGHTEST).astype(np.uint16)
    padded, (y, x) = np.pad(smooth.astype(int), span), np.indices(smooth.shape) + span
    down, across, *slants = (
        2 * padded[y, x] - padded[y - dy, x - dx] - padded[y + dy, x + dx]
        for dy, dx in span * np.array([(1, 0), (0, 1), (1, 1), (1, -1)])
    )
    roundness = down + across + np.min([down, across, np.min(slants, axis=0) // 2], axis=0) * 3 // 2
    place = np.arange(smooth.size).reshape(smooth.shape)
    ranks = np.argsort(np.argsort(roundness, axis=None, kind="stable")).reshape(smooth.shape)
    uphill = place.copy()
    uphill[1:-1, 1:-1] = np.argsort(ranks, axis=None)[ndimage.maximum_filter(ranks, 3)][1:-1, 1:-1]
    peaks = np.pad(((uphill == place) & (roundness >= 50))[1:-1, 1:-1], 1)
    for _ in range(CLIMB):
        place = uphill.ravel()[place]
    basins, seeds = call(backend, "watershed", smooth, span, 50)
    assert len(seeds) > 5 and np.array_equal(seeds, np.argwhere(peaks))
    assert np.array_equal(basins, (np.cumsum(peaks) * peaks.ravel())[place])


@pytest.mark.parametrize("step", [1, 4])
def test_draw_gives_discs_that_share_their_overlap(backend, step):
    centres = np.array([[10, 10], [0, 0], [10, 19], [21, 3]])
    shapes = np.column_stack([centres, np.full((4, RAYS), 6)]).astype(np.int32) * ONE
    shapes[1] = 0
    area = Window(step, 24 * step, 0, 30 * step)
    labels = call(backend, "draw", shapes, polar_table(7, step), area, step) % 2**26
    y, x = np.mgrid[area.slices] - step // 2
    distance = np.array([np.hypot(y - cy * step, x - cx * step) for cy, cx in centres])
    distance[1] = np.inf
    first, second = np.sort(distance, axis=0)[:2]
    plain = (abs(first - 6 * step) > 0.1) & (second - first > 0.3 * step)
    expected = (distance.argmin(axis=0) + 1) * (first < 6 * step)
    assert np.array_equal(labels[plain], expected[plain])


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


def test_the_kernels_have_the_rules_in_the_protocols_order():
    fields = re.search(r"struct Rules \{(.*?)\}", source_text("outline"), re.S)[1]
    assert tuple(re.findall(r"(\w+)[,;]", fields)) == protocol.Rules._fields
