"""The survey finds the tissue, measures it, and takes nothing else for it."""

import json
from dataclasses import asdict

import numpy as np
import pytest
import zarr
from scipy import ndimage

import gpu_restore
from benchmarks.nuclei import draw_nuclei, expose, f1
from gpu_restore.cells.nucleus_size import WIDTHS, typical_width
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.structure import noise_of
from gpu_restore.cells.survey import survey
from gpu_restore.errors import InputError
from gpu_restore.window import Window
from tests.cells.tiling import CPU, recipe_of, segment

SHAPE = (600, 700)


@pytest.mark.parametrize("diameter", [5, 9, 14, 27, 60, 120])
def test_the_size_is_estimated(diameter):
    light, truth = draw_nuclei(max(200, 7 * diameter), (diameter,), seed=diameter)
    image = expose(light)
    recipe = recipe_of(image)
    assert recipe.diameter == pytest.approx(diameter, rel=0.12)
    assert f1(segment(image, recipe)[1], truth) > 0.95
    assert Recipe(**json.loads(json.dumps(asdict(recipe)))) == recipe


@pytest.mark.parametrize("widths", [(8, 24), (9, 36), (10, 30, 30), (10,) * 20 + (60,), (15, 40)])
def test_nuclei_of_very_different_sizes_are_found(widths):
    light, truth = draw_nuclei(600, widths, seed=2)
    found = segment(expose(light))[1]
    assert f1(found, truth) > 0.9
    is_large = np.bincount(truth.ravel())[truth] > np.pi / 4 * widths[0] * widths[-1]
    assert f1(found * (is_large & (truth > 0)), truth * is_large) > 0.85


def test_a_given_diameter_is_the_only_one_and_another_is_told_of():
    recipe = recipe_of(expose(draw_nuclei(600, (9, 36), seed=2)[0]), diameter=9)
    assert recipe.wide is None
    assert recipe.other_diameter == pytest.approx(36, rel=0.3)


def test_the_pixel_size_decides_between_rival_widths_but_not_against_a_clear_one():
    rivals = np.isin(WIDTHS, (8, 64)).astype(float)
    assert [typical_width(rivals, microns) for microns in (1.0, 0.12)] == pytest.approx([8, 64])
    assert typical_width((WIDTHS == 64) + 0.05 * rivals, 1.0) == pytest.approx(64)


@pytest.mark.parametrize("cover", [0.1, 0.02])
def test_faint_fibres_are_not_taken_for_the_nuclei(cover):
    light, truth = draw_nuclei(700, (14,), cover=cover, seed=3)
    fibres = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=light.shape), 3)
    image = expose(light + 0.01 * np.exp(0.4 * fibres / fibres.std()), 30000)
    assert f1(segment(image)[1], truth) > 0.97


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["blotches", "threads"])
def test_a_few_nuclei_set_the_size_on_a_patterned_ground(kind, seed):
    light, _ = draw_nuclei(600, (18,), cover=0.005, seed=4 + seed)
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=light.shape), (3, 5))
    field /= field.std()
    ground = 0.015 * field if kind == "blotches" else 0.05 * np.exp(-((4 * field) ** 2))
    image = expose(light + ground + 0.1, 20000)
    assert recipe_of(image).diameter == pytest.approx(18, rel=0.15)
    assert segment(image)[0].max() < 15


@pytest.mark.parametrize(("diameter", "height"), [(60, 2), (120, 3)])
def test_large_nuclei_are_found_in_heavy_noise(diameter, height):
    light, truth = draw_nuclei(7 * diameter, (diameter,), seed=5)
    assert f1(segment(np.random.default_rng(0).normal(height * light))[1], truth) > 0.9


@pytest.mark.parametrize("offset", [-500, 30000, 1e8])
def test_small_crowded_nuclei_are_not_taken_for_noise(offset):
    light, truth = draw_nuclei(150, (6,), cover=0.5, seed=6)
    assert f1(segment(expose(light) + float(offset))[1], truth) > 0.95


def test_large_nuclei_of_ones_on_zeros():
    truth = draw_nuclei(400, (40,), seed=7)[1]
    assert f1(segment(truth > 0)[1], truth) > 0.95


def test_the_brightest_nucleus_is_no_ceiling():
    light, _ = draw_nuclei(300, (12,), seed=8)
    assert recipe_of(np.rint(5 * light).astype(np.uint8)).ceiling is None
    assert recipe_of(np.kron(expose(light), np.ones((3, 3)))).ceiling is None


def test_noise_is_measured_and_edges_are_not():
    shapes = 1000.0 * (draw_nuclei(500, (20,))[1] > 0)
    assert noise_of(shapes) == 0
    assert noise_of(np.random.default_rng(0).normal(shapes, 7)) == pytest.approx(7, rel=0.15)


def specks(rng, top):
    spots = ndimage.binary_dilation(rng.random(SHAPE) < 1e-4, iterations=2)
    return np.where(spots, top, rng.poisson(100, SHAPE)).astype(np.uint16)


BLANK = {
    "zeros": lambda rng: np.zeros(SHAPE, np.uint16),
    "NaN": lambda rng: np.full(SHAPE, np.nan),
    "Gaussian": lambda rng: rng.normal(size=SHAPE),
    "uniform": lambda rng: rng.integers(0, 65536, SHAPE).astype(np.uint16),
    "sparse counts": lambda rng: rng.poisson(0.05, SHAPE),
    "blotchy": lambda rng: ndimage.gaussian_filter(rng.normal(100, 9, SHAPE), 1.2),
    "striped": lambda rng: rng.normal(100, 3, SHAPE) + rng.normal(0, 5, SHAPE[1]),
    "shaded": lambda rng: rng.poisson(2000 * np.outer(*(np.hanning(n) + 1 for n in SHAPE))),
    "partly scanned": lambda rng: np.pad(rng.poisson(100, (400, 500)), 101),
    "8-bit specks": lambda rng: specks(rng, 255),
    "12-bit specks": lambda rng: specks(rng, 4095),
    "16-bit specks": lambda rng: specks(rng, 65535),
    "blotchy round zero": lambda rng: ndimage.gaussian_filter(rng.normal(size=SHAPE), 2),
    "enlarged": lambda rng: ndimage.zoom(rng.normal(size=(300, 350)), 2, order=1),
    "tiny": lambda rng: rng.poisson(9, (3, 5)),
}


@pytest.mark.parametrize("diameter", [None, 15])
@pytest.mark.parametrize("kind", BLANK)
def test_glass_has_no_cells(kind, diameter):
    image = BLANK[kind](np.random.default_rng(0))
    assert not segment(image, recipe_of(image, diameter=diameter))[0].any()


@pytest.mark.parametrize("glass", [0, 100])
def test_glass_round_the_tissue_changes_nothing(glass):
    light, _ = draw_nuclei(440, (17,), cover=0.5, overlap=0.2, texture=0.2, seed=1)
    tissue, around = expose(light[20:-20, 20:-20]), ((901, 499), (333, 1067))
    slide = np.random.default_rng(0).poisson(glass, (1800, 1800)).astype(np.uint16)
    slide[901:1301, 333:733] = tissue
    assert f1(segment(slide)[0], np.pad(segment(tissue)[0], around)) >= 0.98


def test_a_speck_of_tissue_is_found_on_a_vast_slide():
    tissue, shape = expose(draw_nuclei(200, (12,))[0]), (47_000, 47_000)
    place = Window(46_500, 46_700, 46_300, 46_500)

    def read(window):
        shared = window.clip(place)
        if not shared.size:
            return np.broadcast_to(np.uint16(0), window.shape)
        pixels = np.zeros(window.shape, np.uint16)
        pixels[shared.within(window)] = tissue[shared.within(place)]
        return pixels

    recipe = survey(read, shape, CPU)
    window = place.grow(recipe.halo, shape)
    codes, seeds = segment_tile(read(window), window, place, recipe, CPU)
    assert f1(codes >> 1, segment(tissue)[0]) >= 0.98
    assert np.all(codes[(seeds >> 32) - place.y0, (seeds & 0xFFFFFFFF) - place.x0] & 1)


def test_little_of_an_ordinary_slide_is_read():
    tissue, seen = np.tile(expose(draw_nuclei(256, (12,))[0]), (4, 4)), []

    def read(window):
        seen.append(window)
        return tissue[: window.shape[0], : window.shape[1]]

    assert survey(read, (30_000, 40_000), CPU).diameter == pytest.approx(12, rel=0.1)
    assert sum(window.size for window in seen) < 15e6
    assert len({(window.y0 > 15_000, window.x0 > 20_000) for window in seen}) == 4


@pytest.mark.parametrize(
    "sizes",
    [{"diameter": bad} for bad in (0, -4, 2, 1e4, float("nan"), "15")]
    + [{"expand": bad} for bad in (-1, 2.5, 101)],
)
def test_absurd_sizes_are_refused(sizes):
    with pytest.raises(InputError, match=next(iter(sizes))):
        recipe_of(np.zeros((9, 9)), **sizes)


def test_a_nest_of_small_nuclei_is_not_taken_for_large_ones(tmp_path):
    gpu_restore.simulate(tmp_path, size=512)
    stain = zarr.open(tmp_path / "slide3.ome.zarr")["0"][0]
    assert recipe_of(stain).wide is None


@pytest.mark.parametrize("border", [20, 100, 300])
@pytest.mark.parametrize("is_signed", [False, True])
def test_fill_that_is_brighter_than_the_tissue_changes_nothing(border, is_signed):
    light, _ = draw_nuclei(440, (17,), cover=0.5, overlap=0.2, texture=0.2, seed=1)
    tissue = expose(light[20:-20, 20:-20])
    slide = np.pad(tissue, border, constant_values=65535)
    if is_signed:
        slide = np.pad((tissue.astype(int) - 32768).astype(np.int16), border)
    assert f1(segment(slide)[0], np.pad(segment(tissue)[0], border)) >= 0.95


def test_saturated_nuclei_are_no_debris_beside_a_white_border():
    rng, (y, x) = np.random.default_rng(0), np.indices((504, 504))
    is_bright = rng.random((18, 18)) < 0.3
    levels = np.where(is_bright, 900, rng.uniform(90, 160, is_bright.shape))[y // 28, x // 28]
    light = ndimage.gaussian_filter(levels * (np.hypot(y % 28 - 14, x % 28 - 14) < 8), 0.8)
    image = rng.normal(light + 10, 2).clip(0, 255).astype(np.uint8)
    nuclei = segment(np.pad(image, ((20, 0), (20, 0)), constant_values=255))[1]
    assert (nuclei[34::28, 34::28][is_bright] > 0).all()
