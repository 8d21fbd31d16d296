import numpy as np
import pytest
from scipy.optimize import nnls

from benchmarks.threshold_models import MARKERS, Model
from gpu_restore.backends import get_backend
from gpu_restore.backends.protocol.ssc import LANDMARKS
from gpu_restore.restore import METHODS, Border, Sample, Settings, estimate_samples
from gpu_restore.restore.ssc import RIDGE, SPARSITY, STEPS, split_angles
from tests.restore.helpers import thresholds


def two_arms(seed, problems):
    rng = np.random.default_rng(seed)
    upper = np.arange(LANDMARKS) >= rng.integers(8, 24, (problems, 1))
    return np.sort(rng.normal(0.2 + 1.1 * upper, 0.08), axis=1), upper


def on_circle(angles):
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def test_objective_matches_an_active_set_solver(backend):
    rng = np.random.default_rng(0)
    # Five problems leave a block of the kernel part empty.
    angles = np.vstack(
        [two_arms(0, 2)[0], rng.uniform(0, 1.57, (2, LANDMARKS)), np.ones(LANDMARKS)]
    )
    points = on_circle(angles)
    weights = backend.ssc.represent(points, SPARSITY, RIDGE, STEPS)
    assert weights.min() == 0
    assert not weights.diagonal(axis1=1, axis2=2).any()

    def objective(c, others, target):
        return np.sum((target - c @ others) ** 2) / 2 + SPARSITY * c.sum() + RIDGE * c @ c / 2

    for cloud, solved in zip(points, weights, strict=True):
        for i, target in enumerate(cloud):
            others = np.delete(cloud, i, axis=0)
            # Completing the square makes it a plain non-negative least-squares problem.
            matrix = np.vstack([others.T, RIDGE**0.5 * np.eye(LANDMARKS - 1)])
            best = nnls(matrix, np.r_[target, np.full(LANDMARKS - 1, -SPARSITY / RIDGE**0.5)])[0]
            assert objective(solved[:, i], cloud, target) == pytest.approx(
                objective(best, others, target), rel=1e-5
            )


def test_the_cut_is_that_of_spectral_clustering(backend):
    spectral_clustering = pytest.importorskip("sklearn.cluster").spectral_clustering
    angles, upper = two_arms(1, 6)
    splits = split_angles(angles, backend)
    assert np.array_equal(angles > splits[:, None], upper)
    for weights, truth in zip(
        backend.ssc.represent(on_circle(angles), SPARSITY, RIDGE, STEPS), upper, strict=True
    ):
        labels = spectral_clustering(weights + weights.T + 1e-6, n_clusters=2, random_state=0)
        assert np.array_equal(labels == labels[-1], truth)


def test_backends_give_the_same_thresholds(cuda):
    values, _ = Model(spill=0.1, shared=0.5).draw(0)
    ours, theirs = (thresholds(values, backend=each) for each in (cuda, get_backend("numpy")))
    np.testing.assert_allclose(ours["threshold"], theirs["threshold"], rtol=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_the_control_is_the_partners_cells_without_the_doubly_positive(method, backend):
    values, positive = Model().draw(0)
    both = np.flatnonzero(positive[:, 1])[:100]
    values[both, :2] = 3000, 400
    sample = Sample("s", MARKERS, values)
    (found,) = estimate_samples([sample], {"PanCK": ["CD45"]}, Settings(method), backend)
    assert found.borders[0][:2] == ["PanCK", "CD45"]
    rows = np.flatnonzero(Border(*found.borders[0][2:]).holds(*values.T[:2]))
    assert not set(rows) & set(both)
    assert len(set(rows) ^ set(np.flatnonzero(positive[:, 1]))) < 110


def test_an_absent_partner_gives_no_control(backend):
    sample = Sample("s", MARKERS, Model(partners=(0, 0.3)).draw(0)[0])
    (found,) = estimate_samples([sample], {"PanCK": ["CD45", "SMA", "CD3"]}, Settings(), backend)
    assert [partner for marker, partner, *_ in found.borders if marker == "PanCK"] == ["SMA"]
