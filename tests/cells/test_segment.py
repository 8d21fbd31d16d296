"""Tiles and backends agree, and the cells are the ones that were drawn."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from skimage import measure, morphology

from benchmarks.nuclei import draw_nuclei, expose, f1, pooled_f1
from benchmarks.segmentation import beside_larger, drawn_set, public_images, rescaled
from gpu_restore.simulation.cohort import cohort_slide
from tests.cells.tiling import CPU, recipe_of, segment


def tangle(shape, diameter, seed):
    """Blobs of all sizes that run into each other: the longest reach that a label can have."""
    rng = np.random.default_rng(seed)
    fields = [ndimage.gaussian_filter(rng.normal(size=shape), s * diameter) for s in (0.25, 0.9)]
    light = np.maximum(sum(field / field.std() for field in fields), 0)
    image = expose(np.tanh(light), seed=seed)
    image[rng.random(shape) < 0.0005] = 65535
    return image


@pytest.mark.parametrize(
    ("diameter", "expand", "tile"),
    [
        (5, 0, (37, 53)),
        (9, 2, (101, 64)),
        (13, 7, (97, 211)),
        (14, 3, (131, 89)),
        (29, 6, (251, 199)),
    ],
)
def test_any_tiling_gives_the_same_labels(diameter, expand, tile):
    image = tangle((diameter * 30 + 1, diameter * 33), diameter, seed=diameter)
    recipe = recipe_of(image, diameter=diameter, expand=expand)
    whole = segment(image, recipe)
    assert whole[0].max() > 100
    assert measure.label(whole[1], connectivity=1).max() == whole[1].max()
    assert np.array_equal(segment(image, recipe, tile), whole)


@pytest.mark.parametrize("seed", range(2))
def test_two_passes_give_the_same_labels_in_any_tiling_and_on_any_backend(backend, seed):
    image = np.maximum(tangle((500, 420), 7, seed), tangle((500, 420), 21, seed))
    one = recipe_of(image, diameter=7)
    whole = segment(image, both := replace(one, wide_diameter=21))
    assert 100 < whole[0].max() < 0.9 * segment(image, one)[0].max()
    assert measure.label(whole[1], connectivity=1).max() == whole[1].max()
    tile = (97, 83) if backend.name == "numpy" else (300, 420)
    assert np.array_equal(segment(image, both, tile, backend), whole)


def test_real_nuclei_beside_others_three_times_as_wide(data):
    found = [beside_larger(*pair) for pair in drawn_set(data, "gut-confocal")]
    for size in ("small", "large"):
        alone, together = (
            [each[f"{size} {how}"] for each in found] for how in ("alone", "together")
        )
        assert pooled_f1(together) > 0.85 * pooled_f1(alone)


@pytest.mark.parametrize(("diameter", "dtype"), [(6, "u2"), (12, "f4"), (30, "u2")])
def test_the_gpu_gives_the_cpus_recipe_and_labels(cuda, diameter, dtype):
    image = tangle((diameter * 11 + 1, diameter * 13), diameter, seed=1).astype(dtype)
    assert recipe_of(image, cuda) == recipe_of(image, CPU)
    recipe = recipe_of(image, diameter=diameter)
    expected = segment(image, recipe)
    assert expected[0].max() > 15
    assert np.array_equal(segment(image, recipe, (diameter * 7, diameter * 9), cuda), expected)


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (64, 64)])
def test_a_blank_tile_has_no_cells(backend, shape):
    recipe = recipe_of(expose(draw_nuclei(150, (12,))[0]))
    assert not segment(np.full(shape, 100, np.uint16), recipe, backend=backend)[0].any()


@pytest.mark.parametrize(
    ("side", "diameters", "kind"),
    [
        (300, (15,), {"cover": 0.65, "overlap": 0.1}),
        (400, (16,), {"cover": 0.15, "aspect": (2, 3.5)}),
        (600, (30,), {"texture": 0.3}),
        (500, (11, 28), {}),
        (500, (10, 10, 10, 30), {}),
    ],
    ids=["crowded", "long", "textured", "two sizes", "a few large"],
)
def test_hard_nuclei_come_out_one_by_one(side, diameters, kind):
    light, truth = draw_nuclei(side, diameters, seed=11, **kind)
    cells, nuclei = segment(expose(light))
    assert f1(nuclei, truth) > 0.93
    for labels in (cells, nuclei):
        assert measure.label(labels).max() == cells.max()
        assert all(region.euler_number == 1 for region in measure.regionprops(labels))


@pytest.mark.parametrize(
    "change",
    [
        lambda light, ramp: expose((light + 0.15) * (0.1 + 0.9 * ramp), 2000),
        lambda light, ramp: expose(light + 2 * ramp),
        lambda light, ramp: expose(light, 5, 0.2),
        lambda light, ramp: expose(light, 30, 100).astype(np.uint8),
        lambda light, ramp: expose(light, dark=30000),
        lambda light, ramp: expose(light) * 1e-9 - 3e-7,
        lambda light, ramp: expose(light).astype(np.int32) * 100000,
        lambda light, ramp: np.where(expose(light) % 97 == 0, np.nan, expose(light)),
        lambda light, ramp: light > 0.4,
    ],
    ids=["shading", "glow", "few counts", "noisy", "offset", "tiny", "huge", "NaN", "binary"],
)
def test_lighting_and_units_do_not_matter(change):
    light, truth = draw_nuclei(350, (16,), seed=12)
    assert f1(segment(change(light, np.linspace(0, 1, 350)))[1], truth) > 0.96


@pytest.mark.parametrize(
    ("radius", "value"),
    [(0, 65535), (1, 1500), (3, 16383), (2, 65535), (4, 65535), (8, 65535), (20, 65535)],
)
def test_specks_and_debris_are_no_cells(radius, value):
    light, truth = (np.pad(a, ((0, 150), (0, 0))) for a in draw_nuclei(400, (16,), seed=13))
    debris = np.zeros(light.shape, bool)
    debris[440 : 520 : 4 * radius + 20, 40 : 370 : 4 * radius + 20] = True
    debris = ndimage.binary_dilation(debris, morphology.disk(radius))
    cells, nuclei = segment(np.where(debris, value, expose(light)).astype(np.uint16))
    assert not cells[410:].any()
    assert f1(nuclei, truth) > 0.98


@pytest.mark.parametrize(("top", "photons"), [(255, 100), (4095, 1500), (65535, 600)])
@pytest.mark.parametrize(("diameter", "width"), [(6, 2), (16, 4), (16, 50)])
def test_saturated_debris_is_known_at_any_depth(top, photons, diameter, width):
    light, truth = (np.pad(a, ((0, 90), (0, 0))) for a in draw_nuclei(250, (diameter,), seed=15))
    image = expose(light, photons, 10)
    for x in range(20, 230 - width, 3 * width + 9):
        image[270 : 270 + width, x : x + width] = top
    cells, nuclei = segment(image)
    assert not cells[260:].any()
    assert f1(nuclei, truth) > 0.97


@pytest.mark.parametrize("diameter", [6, 16])
@pytest.mark.parametrize("share", [0.2, 1])
def test_saturated_nuclei_are_cells(diameter, share):
    light, truth = draw_nuclei(250, (diameter,), seed=16)
    gains = np.where(np.random.default_rng(0).random(truth.max() + 1) < share, 3, 1)
    light = (truth > 0) * gains[truth]
    image = np.random.default_rng(0).poisson(1000 + 25000 * light).clip(0, 65535).astype(np.uint16)
    assert f1(segment(image)[1], truth) > 0.97


def test_dim_tissue_is_not_given_up_for_bright_debris():
    light, truth = (np.pad(a, ((0, 60), (0, 0))) for a in draw_nuclei(400, (16,), seed=17))
    for k, width in enumerate((6, 9, 13, 18, 25)):
        light[420 : 420 + width, 30 + 70 * k : 30 + 70 * k + width] = 12 + k
    assert f1(segment(expose(light, 500, 1000))[1], truth) > 0.97


def test_hot_pixels_inside_nuclei_lose_none():
    light, truth = draw_nuclei(200, (7,), seed=14)
    image = expose(light, 40, 1)
    image[np.random.default_rng(0).random(image.shape) < 0.003] = 5000
    assert f1(segment(image)[1], truth) > 0.98


def test_the_simulators_nuclei():
    slide = cohort_slide(2, size=400)
    assert f1(segment(slide.render()[0])[1], slide.labels()[1]) > 0.95


@pytest.mark.parametrize(
    ("name", "part", "least"), [("codex-tile", 0, 0.57), ("dsb-nuclei", 1, 0.95)]
)
def test_public_images_with_no_options(data, name, part, least):
    image, truth = public_images(data)[name]
    score = f1(segment(image)[part], truth)
    assert score >= least
    small, small_truth = rescaled(image, truth, 0.5)
    assert f1(segment(small)[part], small_truth) > score - 0.05


@pytest.mark.xfail(strict=True, reason="0.58, where DeepCell scores 0.59")
def test_whole_cells_reach_their_target(data):
    image, truth = public_images(data)["codex-tile"]
    assert f1(segment(image)[0], truth) >= 0.6


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("gut-confocal", 0.79),
        ("polyp-vectra", 0.73),
        pytest.param("polyp-vectra", 0.77, marks=pytest.mark.xfail(strict=True, reason="0.74")),
    ],
)
def test_crowded_tissue_that_was_not_trained_on(data, name, least):
    assert pooled_f1((segment(image)[1], truth) for image, truth in drawn_set(data, name)) >= least
