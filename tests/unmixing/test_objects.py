import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from skimage import filters, morphology

from benchmarks.simulated_organelles import simulate_organelles
from gpu_restore.backends import get_backend
from gpu_restore.unmixing.features import DNA_FEATURES, FEATURES
from gpu_restore.unmixing.levels import Levels, find_levels
from gpu_restore.unmixing.objects import (
    MAX_SPAN,
    Field,
    Plane,
    join_tiles,
    open_field,
    tile_objects,
)
from gpu_restore.window import Window, tiles
from tests.unmixing.oracle import paper_mask, reference_features

CPU = get_backend("numpy")


@pytest.fixture
def backend(backend):
    if backend.name == "cuda":
        pytest.importorskip("cucim")
    return backend


def reader(array):
    return None if array is None else lambda window: array[window.slices]


def levels_of(pixels, **options):
    return find_levels(reader(pixels), pixels.shape, **options)


def tiled(pixels, side, dna=None, cells=None, backend=CPU):
    field = open_field(pixels.shape, reader(pixels), reader(dna), reader(cells))
    return [tile_objects(field, core, backend) for core in tiles(pixels.shape, (side, side))]


def find_objects(pixels, dna, backend):
    return join_tiles(tiled(pixels, max(pixels.shape), dna, backend=backend))


def tangle(seed, shape=(90, 131)):
    """Ragged objects with holes and branches, some on the image's edges."""
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1 + seed % 3)
    return (np.maximum(smooth / smooth.std() - 0.2, 0) ** 0.3 * 3000).astype(np.uint16)


def assert_same(ours, reference):
    assert len(reference) > 3
    pd.testing.assert_frame_equal(ours, reference[ours.columns], check_dtype=False, atol=1e-6)


def test_all_eleven_features_match_scikit_image(backend):
    pixels, dna = simulate_organelles({"spots": 20, "filaments": 20, "rings": 9}, grid=2).pixels
    dna = np.roll(dna, 25, axis=0)  # under some objects
    tag, stain = levels_of(pixels), levels_of(dna, organelles=False)
    objects = find_objects(pixels, dna, backend)
    assert set(FEATURES) < set(objects) and len(FEATURES) == 11
    assert objects["dna_overlap"].max() > 0.5
    arrays = paper_mask(pixels, tag.threshold), pixels - tag.background
    arrays += dna > stain.threshold, dna - stain.background
    assert_same(objects, reference_features(*arrays))


@pytest.mark.parametrize("seed", range(3))
def test_ragged_shapes_match_scikit_image(backend, seed):
    pixels = tangle(seed)
    levels = Levels(background=0, threshold=500, contrast=0)
    field = Field(pixels.shape, Plane(reader(pixels), levels))
    objects = join_tiles([tile_objects(field, Window.whole(pixels.shape), backend)])
    assert not set(DNA_FEATURES) & set(objects)
    assert_same(objects, reference_features(paper_mask(pixels, levels.threshold), pixels * 1.0))


def test_thinning_matches_scikit_image_on_every_neighbourhood():
    mask = np.pad(np.random.default_rng(0).random((120, 120)) < np.linspace(0.2, 0.95, 120), 1)
    assert np.array_equal(CPU.objects.thin(mask), morphology.thin(mask))


def test_backends_give_the_same_bits(cuda):
    pytest.importorskip("cucim")
    pixels, dna = tangle(1) / 7.3, tangle(2)
    cells = (1 + np.indices(pixels.shape).sum(axis=0) // 30).astype(np.uint32)
    ours = [join_tiles(tiled(pixels, 100, dna, cells, backend)) for backend in (CPU, cuda)]
    pd.testing.assert_frame_equal(*ours, check_exact=True)


def test_real_thresholds_are_ridler_and_calvards(data):
    for channel in tifffile.imread(data / "organelles" / "hela.tif").transpose(2, 0, 1)[:2]:
        solutions = filters.threshold_isodata(channel, return_all=True)
        assert levels_of(channel).threshold == pytest.approx(solutions.max(), abs=1)


@pytest.mark.parametrize("side", [37, 150])
@pytest.mark.parametrize("with_cells", [False, True])
def test_tiles_change_nothing(side, with_cells):
    shape = 260, 330
    pixels, dna = tangle(1, shape) / 3.7, tangle(2, shape)
    cells = (np.indices(shape).sum(axis=0) // 200 + 1).astype(np.uint32) if with_cells else None
    whole = join_tiles(tiled(pixels, 999, dna, cells))
    assert whole["skeleton_length"].max() > 300  # some outgrow the first halo
    parts = tiled(pixels, side, dna, cells)
    pd.testing.assert_frame_equal(join_tiles(parts), whole, check_exact=True)


@pytest.mark.parametrize("side", [300, 4000])
def test_only_objects_past_the_limit_are_left_out(side):
    pixels = np.zeros((40, 1400), np.uint8)
    pixels[8:11, 299 : 299 + MAX_SPAN] = pixels[28:31, 299 : 300 + MAX_SPAN] = 200
    parts = tiled(pixels, side)
    assert join_tiles(parts)["size"].tolist() == [3 * MAX_SPAN]
    assert any(part.too_long for part in parts)


def test_objects_are_cut_where_cells_meet():
    pixels, cells = np.zeros((40, 90), np.uint8), np.zeros((40, 90), np.uint64)
    pixels[19:22, 5:85] = 100
    cells[:, :30], cells[:, 30:70] = 7, 2**40
    objects = join_tiles(tiled(pixels, 64, cells=cells))
    assert objects["CellID"].tolist() == [7, 2**40]
    assert objects["size"].tolist() == pytest.approx([3 * 25, 3 * 40], abs=3)  # less the cut


def test_gain_offset_and_bad_pixels_leave_the_objects_alone():
    pixels = simulate_organelles({"spots": 20, "filaments": 20}, grid=2).pixels[0]
    other = pixels / 65536 - 5
    clean, changed = (find_objects(image, None, CPU) for image in (pixels, other))
    assert changed["size"].tolist() == clean["size"].tolist()
    assert changed["fluorescence"].to_numpy() == pytest.approx(clean["fluorescence"] / 65536)
    other[0, :3] = np.nan, np.inf, 1e12
    spoilt = find_objects(other, None, CPU)
    assert spoilt["size"].tolist() == pytest.approx(clean["size"].tolist(), abs=2)


@pytest.mark.parametrize("haze", [0, 40, 150])
def test_a_few_spots_are_cut_as_many_are(haze):
    few, many = (
        find_objects(simulate_organelles({"spots": n}, haze=haze).pixels[0], None, CPU)
        for n in (6, 80)
    )
    assert len(few) == 6
    assert few["size"].median() == pytest.approx(many["size"].median(), rel=0.4)


BLANKS = {
    "zeros": lambda rng: np.zeros((64, 64), np.uint16),
    "constant": lambda rng: np.full((64, 64), 0.1),
    "nan": lambda rng: np.full((64, 64), np.nan),
    "one pixel": lambda rng: np.ones((1, 1), np.uint8),
    "noise": lambda rng: rng.normal(100, 9, (300, 300)),
    "few photons": lambda rng: rng.poisson(0.3, (300, 300)),
    "uneven light": lambda rng: rng.poisson(np.linspace(100, 900, 300), (300, 300)),
    "unstained cells": lambda rng: simulate_organelles({}).pixels[0],
}


@pytest.mark.parametrize("name", BLANKS)
def test_blank_images_have_no_objects(name):
    assert find_objects(BLANKS[name](np.random.default_rng(0)), None, CPU).empty


def test_an_empty_table_has_all_its_columns(backend):
    blank = np.zeros((20, 20), np.uint8)
    assert set(FEATURES) < set(find_objects(blank, blank, backend))


def test_missing_pixels_do_not_hide_the_noise():
    pixels = np.random.default_rng(0).normal(100, 5, (256, 256))
    pixels[:, 100:] = np.nan
    assert levels_of(pixels).contrast == pytest.approx(levels_of(pixels[:, :100]).contrast, rel=0.1)
    assert find_objects(pixels, None, CPU).empty
