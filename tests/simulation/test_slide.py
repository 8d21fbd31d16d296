import numpy as np
import pytest
from scipy import ndimage

from gpu_restore.errors import InputError
from gpu_restore.markers.names import key
from gpu_restore.simulation.cohort import MAKE_UPS, cohort_slide, section
from gpu_restore.simulation.slide import SimulatedSlide
from gpu_restore.simulation.tissue import Tissue
from gpu_restore.window import Window, tiles


def tissue(size=300, **options):
    return SimulatedSlide((size, size), section((size, size)), **options)


@pytest.mark.parametrize("layout", [{}, {"margin": 0.1}, {"grid": (2, 2)}])
def test_any_tiling_gives_the_same_pixels_and_labels(layout):
    slide = cohort_slide(0, size=260, channels=6, **layout)
    pixels, labels = slide.render(), np.array(slide.labels())
    for window in tiles(slide.shape, (37, 129)):
        assert np.array_equal(slide.render(window), pixels[:, *window.slices])
        assert np.array_equal(slide.labels(window), labels[:, *window.slices])


def test_the_seed_decides_everything():
    first, again, other = (tissue(100, seed=seed).render() for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert (first != other).mean() > 0.9


def test_labels_match_the_table_of_cells():
    slide = tissue()
    table, (cells, nuclei) = slide.cells(), slide.labels()
    y, x = table[["Y_centroid", "X_centroid"]].round().to_numpy(int).T
    assert np.array_equal(nuclei[y, x], table["CellID"])
    assert np.array_equal(np.unique(cells)[1:], table["CellID"])
    assert np.array_equal(cells[nuclei > 0], nuclei[nuclei > 0])
    widths = 2 * np.sqrt(np.bincount(nuclei.ravel())[1:] / np.pi)
    assert np.median(widths) == pytest.approx(14, rel=0.15)


def test_nuclei_are_crowded_and_tumour_cells_form_nests():
    slide = tissue(700)
    nuclei, table = slide.labels()[1], slide.cells()
    assert ndimage.label(nuclei)[1] < 0.95 * len(table)
    xy, tumour = table[["X_centroid", "Y_centroid"]].to_numpy(), table["Type"] == "Tumour"
    nearest = np.linalg.norm(xy[:, None] - xy, axis=2).argsort(axis=1)[:, 1]
    assert tumour.to_numpy()[nearest][tumour].mean() > 0.85


def test_positive_cells_are_bright_in_the_right_compartment():
    slide = tissue(500)
    table, pixels, (cells, nuclei) = slide.cells(), slide.render(), slide.labels()
    for name, inside in (("PanCK", cells - nuclei), ("CD45", cells - nuclei), ("Ki67", nuclei)):
        plane, positive = pixels[slide.names.index(name)], table[name].to_numpy()
        means = ndimage.mean(plane, inside, table["CellID"])
        elsewhere = ndimage.mean(plane, cells - inside, table["CellID"])
        assert np.median(means[positive]) > 6 * np.median(means[~positive])
        assert np.median(means[positive] / elsewhere[positive]) > 1.2


def test_gain_scales_the_light_and_noise_grows_with_its_root():
    dim, bright = (tissue(gains=gain, channels=2).render()[1] - 20.0 for gain in (1, 4))
    assert bright.mean() / dim.mean() == pytest.approx(4, rel=0.005)
    # Both have the same draws: 4 (m + z sqrt(m)) - (4 m + 2 z sqrt(m)) leaves 2 z sqrt(m).
    scores = (4 * dim - bright) / np.sqrt(bright)
    assert scores.std() == pytest.approx(1, abs=0.1)
    assert abs(np.corrcoef(scores[:, 1:].ravel(), scores[:, :-1].ravel())[0, 1]) < 0.02


def test_the_default_cohort_spans_the_stated_gains_and_shares():
    slides = [cohort_slide(index) for index in range(3)]
    gains = np.array([slide.gains for slide in slides])
    shares = np.array([slide.cells()[slide.names[1:]].mean() for slide in slides])
    assert (gains.min(), gains.max()) == (0.3, 4)
    assert (shares.min(), shares.max()) == pytest.approx((0.05, 0.7), abs=0.002)


def test_a_margin_is_dark_and_has_no_cells():
    slide = cohort_slide(0, size=400, margin=0.2)
    glass = Window(0, 60, 0, 400)
    assert not slide.labels(glass)[0].any()
    assert slide.render(glass).max() < 50 < np.median(slide.render(Window(150, 250, 150, 250)))


def test_sections_of_an_array_share_their_cores():
    first, second = (cohort_slide(i, size=1500, grid=(3, 3), missing=0.25).cells() for i in (0, 1))
    shares = [cells.groupby("Region")["PanCK"].mean() for cells in (first, second)]
    assert len(shares[0]) == 7
    assert (shares[0] - shares[1]).abs().max(skipna=False) < 0.02


def test_the_far_corner_of_a_huge_sparse_slide_is_cheap():
    side = 100_000
    slide = SimulatedSlide((side, side), [Tissue("", side - 100, side - 100, 90, 90, MAKE_UPS[0])])
    corner = Window(side - 200, side, side - 200, side)
    nuclei = slide.labels(corner)[1]
    assert len(np.unique(nuclei)) - 1 == len(slide.cells()) > 20
    assert np.median(slide.render(corner)[0][nuclei > 0]) > 2000


def test_a_slide_may_be_all_glass():
    slide = SimulatedSlide((50, 70), [])
    assert slide.cells().empty
    assert slide.render().shape == (8, 50, 70)


def test_panels_have_two_to_sixty_distinct_channels():
    assert tissue(64, channels=2).names == ["DAPI", "PanCK"]
    assert len({key(name) for name in tissue(64, channels=60).names}) == 60
    for channels in (1, 61):
        with pytest.raises(InputError, match="2 to 60"):
            tissue(64, channels=channels)
