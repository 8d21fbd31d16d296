"""A user's segmenter gives labels with no seams."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import filters

from benchmarks.nuclei import draw_nuclei, expose, f1
from gpu_restore.cells.custom import find_nuclei, join_tile, overlap
from gpu_restore.cells.recipe import Recipe
from gpu_restore.errors import InputError
from gpu_restore.window import tiles
from tests.cells.tiling import CPU, stitch

RECIPE = Recipe(diameter=10, expand=2)
IMAGE = expose(draw_nuclei(420, (10,), cover=0.25, overlap=-0.4)[0])[5:, :-5]


def fixed(pixels):
    return ndimage.label(ndimage.gaussian_filter(pixels, 1) > 350)[0]


def restless(pixels):
    """Its threshold, and so every outline and middle, depends on the tile."""
    smooth = ndimage.gaussian_filter(ndimage.shift(pixels, (0, int(pixels.sum() % 2)), order=0), 1)
    labels = ndimage.label(smooth > filters.threshold_otsu(smooth) + pixels.sum() % 40)[0]
    return labels.astype(np.uint64) << 40


def run(segmenter, tile=None, backend=CPU, image=IMAGE):
    shape, halo, offers = image.shape, overlap(RECIPE), {}
    for block in tiles(shape, (110, 110)):
        window = block.grow(halo, shape)
        offers[block] = find_nuclei(segmenter, image[window.slices], window, block, RECIPE)

    def cells_of(core):
        near = [offers[b] for b in tiles(shape, (110, 110), touching=core.grow(2 * halo, shape))]
        return join_tile(near, core.grow(halo, shape), core, RECIPE, backend)

    return stitch(shape, tile, backend, cells_of)


def test_a_local_function_gives_what_it_gives_untiled(backend):
    cells, nuclei = run(fixed, (300, 251), backend)
    expected = fixed(IMAGE)
    assert np.array_equal(nuclei > 0, expected > 0)
    assert len(np.unique(nuclei << 32 | expected)) - 1 == expected.max() == nuclei.max()
    assert np.array_equal(cells > 0, ndimage.distance_transform_edt(expected == 0) <= 2)


def test_blocks_that_disagree_neither_double_nor_cut_a_cell():
    whole = run(restless)
    assert f1(whole[1], fixed(IMAGE)) == 1
    assert np.array_equal(run(restless, (157, 139)), whole)


def test_nothing_found_is_no_cells(backend):
    assert not run(lambda pixels: np.zeros(pixels.shape, int), backend=backend)[0].any()


@pytest.mark.parametrize(
    ("segmenter", "cause"),
    [
        (lambda pixels: (fixed(pixels), {}), "tuple"),
        (lambda pixels: pixels > 350, "bool"),
        (lambda pixels: fixed(pixels)[1:], "same shape"),
        (lambda pixels: -fixed(pixels), "negative"),
        (lambda pixels: np.ones(pixels.shape, int), "larger `nucleus_diameter`"),
    ],
)
def test_what_cannot_be_nuclei_is_refused(segmenter, cause):
    with pytest.raises(InputError, match=cause):
        run(segmenter)
