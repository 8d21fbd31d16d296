import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from benchmarks.unmixing import DESIGN, TRIANGLE, hela_blend, real_objects, score
from gpu_restore.backends import get_backend
from gpu_restore.unmixing.basis import MOST_MIXED, sparse_shares
from gpu_restore.unmixing.object_types import fit_types, training_set
from gpu_restore.unmixing.patterns import find_patterns, known_patterns
from gpu_restore.unmixing.space import count_patterns, uninformative_types

METHODS = pytest.mark.parametrize("method", ["lda", "basis"])


def mixtures(design, seed=0):
    """Counts of 20 types for a design that gives each pattern's objects in each sample."""
    rng = np.random.default_rng(seed)
    profiles = rng.dirichlet(np.full(20, 0.3), design.shape[1])
    return sum(rng.multinomial(design[:, p], profiles[p]) for p in range(len(profiles)))


@METHODS
@pytest.mark.parametrize("design", [30 * DESIGN, 50 * TRIANGLE], ids=["two", "three"])
@pytest.mark.parametrize("seed", range(3))
def test_planted_shares_and_pure_samples_are_recovered(design, method, seed):
    counts = mixtures(design, seed)
    model = find_patterns(counts, None, method)
    assert len(model.profiles) == design.shape[1]
    figures = score(model.unmix(counts, counts).shares, design, model.examples)
    assert figures["correlation"] > 0.98 and figures["mean_error"] < 0.05
    assert min(figures["purity_of_bases"]) == 1


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_the_number_of_patterns_is_estimated_without_pure_samples(count):
    design = (600 * np.random.default_rng(0).dirichlet(np.ones(count), 40)).astype(int)
    assert count_patterns(mixtures(design)) == count


def test_two_similar_patterns_are_told_apart_beside_a_very_distinct_one():
    rng = np.random.default_rng(0)
    profiles = np.repeat([[0.7, 0.3, 0], [0.3, 0.7, 0], [0, 0, 1]], 6, axis=1) / 6
    assert count_patterns(rng.multinomial(800, TRIANGLE / 6 @ profiles)) == 3


def test_an_arc_between_two_patterns_is_not_a_third():
    share = np.linspace(0, 1, 15)
    design = 2000 * np.column_stack([share**1.5, (1 - share) ** 1.5, 2 * share * (1 - share)])
    assert count_patterns(mixtures(design.astype(int))) == 2


@METHODS
@pytest.mark.parametrize("patterns", [None, 2])
def test_a_sample_of_another_pattern_stands_out_and_spoils_nothing(method, patterns):
    design = 30 * DESIGN[1::3]
    counts = np.pad(mixtures(design), ((0, 1), (0, 3)))
    counts[-1, -3:] = 90
    mixed = find_patterns(counts, patterns, method).unmix(counts, counts)
    assert np.flatnonzero(~mixed.fits).tolist() == [len(design)]
    assert mixed.residual[-1] > 0.7 and mixed.residual[:-1].max() < 0.2
    assert score(mixed.shares[:-1], design)["correlation"] > 0.98


@METHODS
def test_the_order_of_the_samples_does_not_matter(method):
    counts = mixtures(30 * DESIGN)
    forward, backward = (
        find_patterns(c, 2, method).unmix(c, c).shares for c in (counts, counts[::-1])
    )
    np.testing.assert_allclose(forward, backward[::-1], atol=1e-9)


@METHODS
def test_identical_samples_have_one_pattern(method):
    counts = np.tile([5, 9, 0, 2], (4, 1))
    assert find_patterns(counts, 3, method).unmix(counts, counts).shares.tolist() == [[1]] * 4


def test_shares_of_objects_and_of_light_differ():
    counts = np.array([[900, 0], [0, 900], [300, 100], [0, 0]])
    mixed = known_patterns(counts, [np.array([0]), np.array([1])]).unmix(counts, counts * [1, 9])
    np.testing.assert_allclose(mixed.shares[2], [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(mixed.fluorescence[2], [0.25, 0.75], atol=0.01)
    assert np.isnan(mixed.shares[3]).all() and np.isnan(mixed.residual[3])


def test_the_filter_drops_a_common_type_only_if_it_tells_nothing():
    rising = np.arange(10, 100, 10)
    counts = np.column_stack([rising, 100 - rising, np.full(9, 500)])
    assert uninformative_types(counts).tolist() == [False, False, True]


def test_sparse_shares_match_scipy_and_stay_sparse():
    rng = np.random.default_rng(0)
    points, corners = rng.normal(size=(40, 5)), rng.normal(size=(6, 5))
    heavy = 1e4  # a row that holds the sum at one
    system = np.vstack([corners[:4].T, np.full(4, heavy)])
    expected = [nnls(system, np.append(point, heavy))[0] for point in points]
    np.testing.assert_allclose(sparse_shares(points, corners[:4]), expected, atol=1e-5)
    assert (sparse_shares(corners.mean(axis=0)[None], corners) > 0).sum() == MOST_MIXED


def test_bic_finds_planted_types_even_where_a_feature_is_missing(backend):
    rng = np.random.default_rng(0)
    truth = rng.integers(0, 3, 150)
    values = np.eye(3)[truth] + rng.normal(0, 0.05, (150, 3))
    objects = pd.DataFrame(values, columns=["eccentricity", "branch_ratio", "dna_overlap"])
    objects.loc[:10, "dna_overlap"] = np.nan
    types = fit_types(training_set(objects), backend)
    assert len(types.centres) == 3
    assert len(set(zip(truth, types.assign(objects), strict=True))) == 3


def test_a_single_object_is_a_type():
    one = pd.DataFrame({"size": [9.0], "euler": [1.0]})
    assert fit_types(training_set(one), get_backend("numpy")).assign(one).tolist() == [0]


def test_mixtures_of_real_objects(data):
    figures = real_objects(data)
    assert figures["patterns"] == 2
    assert min(figures[method]["correlation"] for method in ("lda", "basis", "supervised")) > 0.95


def test_shares_follow_a_blend_of_real_channels(data):
    figures = hela_blend(data)["lda"]
    assert figures["patterns"] == 2
    assert figures["rank_correlation"] > 0.9 and figures["largest_fall"] < 0.05
