"""Our t-SNE, against scikit-learn's."""

import numpy as np
import pytest

from gpu_restore.report.embedding import embed
from gpu_restore.report.tsne import _affinities, tsne


@pytest.mark.parametrize("count", [30, 400])
def test_neighbours_stay_neighbours_as_well_as_in_scikit_learn(count):
    from sklearn.datasets import load_digits
    from sklearn.manifold import TSNE, trustworthiness

    points, perplexity = load_digits().data[:count], min(20, count // 4)
    theirs = TSNE(perplexity=perplexity, random_state=0).fit_transform(points)
    ours = tsne(points, perplexity)
    assert trustworthiness(points, ours) > trustworthiness(points, theirs) - 0.01
    np.testing.assert_array_equal(ours, tsne(points, perplexity))


@pytest.mark.parametrize("scale", [1e-3, 1, 100])
def test_each_point_has_the_perplexity_that_was_asked_for(scale):
    near, pulls = _affinities(np.random.default_rng(0).normal(0, scale, (300, 6)), 12)
    shares = pulls / pulls.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(np.prod(shares**-shares, axis=1), 12, rtol=0.01)
    assert not (near == np.arange(300)[:, None]).any()


def test_equal_cells_get_finite_places():
    assert np.isfinite(embed(np.ones((40, 1)))).all()
