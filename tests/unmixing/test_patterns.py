import numpy as np
import pandas as pd
import pytest
from scipy.optimize import nnls

from benchmarks.unmixing import DESIGN, SCALES, TRIANGLE, hela_blend, real_objects, score
from gpu_restore.backends import get_backend
from gpu_restore.unmixing.basis import MOST_MIXED, sparse_shares
from gpu_restore.unmixing.census import Census, take_census
from gpu_restore.unmixing.object_types import fit_types, training_set
from gpu_restore.unmixing.patterns import find_patterns, known_patterns
from gpu_restore.unmixing.space import count_patterns, uninformative_types

METHODS = pytest.mark.parametrize("method", ["lda", "basis"])


def plain(counts):
    """Objects of one size and brightness, each just like its type."""
    return Census(counts, counts * 1.0, counts * 1.0)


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
    model = find_patterns(plain(counts), None, method)
    assert len(model.profiles) == design.shape[1]
    figures = score(model.unmix(plain(counts)).shares, design, model.examples)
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
    mixed = find_patterns(plain(counts), patterns, method).unmix(plain(counts))
    assert np.flatnonzero(~mixed.fits).tolist() == [len(design)]
    assert mixed.residual[-1] > 0.7 and mixed.residual[:-1].max() < 0.2
    assert score(mixed.shares[:-1], design)["correlation"] > 0.98


@pytest.mark.parametrize("overlap", [0.02, 0.05, 0.1])
def test_a_far_sample_does_not_make_the_true_mixtures_look_like_an_arc(overlap):
    share = np.linspace(0.1, 0.9, 15)
    design = np.column_stack([share, 1 - share, 0 * share])
    design = np.vstack([design, [overlap, 0, 1 - overlap]])
    census = plain(np.repeat(60 * design, 4, axis=1).round().astype(int))
    mixed = find_patterns(census).unmix(census)
    assert np.flatnonzero(~mixed.fits).tolist() == [15]
    np.testing.assert_allclose(mixed.shares[:-1, 0], (share - 0.1) / 0.8, atol=0.03)


@METHODS
def test_the_order_of_the_samples_does_not_matter(method):
    counts = mixtures(30 * DESIGN)
    forward, backward = (
        find_patterns(c, 2, method).unmix(c).shares for c in map(plain, (counts, counts[::-1]))
    )
    np.testing.assert_allclose(forward, backward[::-1], atol=1e-9)


@METHODS
def test_identical_samples_have_one_pattern(method):
    counts = np.tile([5, 9, 0, 2], (4, 1))
    assert find_patterns(plain(counts), 3, method).unmix(plain(counts)).shares.tolist() == [[1]] * 4


def test_shares_of_objects_and_of_light_differ():
    counts = np.array([[900, 0], [0, 900], [300, 100], [0, 0]])
    census = Census(counts, counts * [0.7, 1.4], counts * [1, 9])
    mixed = known_patterns(census, [np.array([0]), np.array([1])]).unmix(census)
    np.testing.assert_allclose(mixed.shares[2], [0.75, 0.25], atol=0.01)
    np.testing.assert_allclose(mixed.fluorescence[2], [0.25, 0.75], atol=0.01)
    assert np.isnan(mixed.shares[3]).all() and np.isnan(mixed.residual[3])


@METHODS
def test_large_objects_vote_more_but_shares_are_of_objects(method):
    counts = np.array([[900, 0], [0, 900], [300, 100], [200, 200]])
    census = Census(counts, counts * [0.5, 2], counts * 1.0)
    shares = find_patterns(census, 2, method).unmix(census).shares
    np.testing.assert_allclose(shares[:, 0], [1, 0, 0.75, 0.5], atol=0.01)


def test_a_pure_sample_reads_as_pure_where_many_lie_near_it():
    share = np.linspace(0, 1, 11) ** 3
    profiles = np.array([[5, 3, 1, 1], [1, 2, 3, 4]]) / 10
    census = plain((300 * np.column_stack([share, 1 - share]) @ profiles).round().astype(int))
    np.testing.assert_allclose(find_patterns(census).unmix(census).shares[:, 0], share, atol=0.03)


def test_votes_change_little_as_an_object_crosses_between_types():
    spread = pd.DataFrame({"size": 9.0, "eccentricity": np.linspace(0, 1, 400), "fluorescence": 1})
    types = fit_types(training_set(spread), get_backend("numpy"), most=4)
    census = take_census(spread.assign(type=types.assign(spread)), np.arange(400), 400, types)
    assert np.abs(np.diff(census.counts, axis=0)).max() == 1
    assert np.abs(np.diff(census.votes, axis=0)).max() < 0.2
    np.testing.assert_allclose(census.votes.sum(axis=1), 1)
    assert np.array_equal(census.votes.argmax(axis=1), census.counts.argmax(axis=1))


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


@pytest.mark.parametrize(("scale", "steps"), [("mean", 11), ("max", 5), ("p99", 7)])
def test_shares_follow_a_blend_of_real_channels(data, scale, steps):
    figures = hela_blend(data, SCALES[scale], steps)
    assert figures["patterns"] == 2
    assert figures["rank_correlation"] > 0.95 and figures["largest_fall"] < 0.03
    assert figures["shares"][0] < 0.03 and figures["shares"][-1] > 0.97
