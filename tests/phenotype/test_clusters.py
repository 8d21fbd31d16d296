import pickle
import sys

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

from gpu_restore.backends import get_backend
from gpu_restore.backends.cuda import kmeans as cuda_kmeans
from gpu_restore.executor.opening import open_executor
from gpu_restore.phenotype.clusters import NO_CLUSTER, _fill_gaps, assign_clusters, fit_clusters

NUMPY = get_backend("numpy")
PROFILES = np.array([[9, 0.3, 0.3, 30], [0.3, 9, 0.3, 0.3], [0.3, 0.3, 9, 0.3]])


def sample(seed, counts=(100, 600, 300)):
    types = np.repeat(np.arange(3), counts)
    return PROFILES[types] * np.random.default_rng(seed).lognormal(0, 0.2, (len(types), 4)), types


def test_planted_types_are_found_and_numbered_by_size(backend):
    values, types = sample(0)
    model = pickle.loads(pickle.dumps(fit_clusters([values, sample(1)[0]], 3, backend)))
    labels = assign_clusters(model, values)
    assert labels.dtype == np.int32
    assert np.array_equal(labels, np.array([2, 0, 1])[types])


def test_a_part_of_many_cells_gives_centres_as_good_as_all_do():
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(0)
    logs = rng.gamma(1, 1, (14, 8))[rng.integers(14, size=70_000)] + rng.gamma(2, 0.2, (70_000, 8))
    centres = fit_clusters([np.expm1(logs)], 10, NUMPY).centres
    of_all = KMeans(10, n_init=4, random_state=0).fit(logs).inertia_
    assert cdist(logs, centres, "sqeuclidean").min(axis=1).sum() < 1.02 * of_all


@pytest.mark.parametrize("seed", range(8))
def test_a_start_ends_at_scikit_learns_centres(seed):
    from sklearn.cluster import KMeans

    rng = np.random.default_rng(seed)
    k, shape = rng.integers(1, 20), (rng.integers(50, 9000), rng.integers(1, 30))
    points = (1000 + rng.lognormal(size=shape)).astype(np.float32)
    theirs = KMeans(k, n_init=1, random_state=seed).fit(points).cluster_centers_
    np.testing.assert_allclose(NUMPY.kmeans.fit(points, k, seed, starts=1)[0], theirs, atol=0.02)


def test_cells_go_to_the_nearest_centre(backend):
    values = np.random.default_rng(0).lognormal(size=(40_000, 5))
    model = fit_clusters([values[:500]], 7, backend)
    expected = cdist(np.log1p(values), model.centres).argmin(axis=1)
    assert np.array_equal(assign_clusters(model, values), expected)


def test_the_thread_count_changes_no_bit():
    values = np.random.default_rng(0).lognormal(size=(5000, 6))
    centres = []
    for threads in (1, 4):
        with threadpool_limits(threads):
            centres.append(fit_clusters([values], 8, NUMPY).centres)
    assert np.array_equal(*centres)


@pytest.mark.parametrize("k", [3, 6, 12])
def test_a_sample_that_lacks_a_marker_gets_no_cluster_of_its_own(backend, k):
    (whole, _), (lacking, types) = sample(0, (400, 300, 300)), sample(1, (400, 300, 300))
    lacking[:, 3] = np.nan
    model = fit_clusters([whole, lacking], k, backend)
    assert np.isfinite(model.centres).all()
    ours, theirs = (assign_clusters(model, values) for values in (whole, lacking))
    assert (np.bincount(ours, minlength=k) > 0.15 * np.bincount(theirs, minlength=k)).all()
    assert all(len(set(types[theirs == cluster])) == 1 for cluster in set(theirs))


def test_gaps_are_filled_as_scikit_learn_fills_them():
    from sklearn.impute import KNNImputer

    rng = np.random.default_rng(0)
    points = rng.lognormal(size=(900, 8)).astype(np.float32)
    points[:, 2:][rng.random((900, 6)) < 0.3] = points[:400, 4] = points[:, 7] = np.nan
    imputer = KNNImputer(n_neighbors=1, keep_empty_features=True)
    assert np.array_equal(_fill_gaps(points), imputer.fit_transform(points.astype(float)))


def test_a_marker_that_no_sample_has_changes_nothing():
    values = sample(0)[0]
    padded = np.column_stack([values, np.full(len(values), np.nan)])
    labels = [assign_clusters(fit_clusters([v], 3, NUMPY), v) for v in (values, padded)]
    assert np.array_equal(*labels)


def test_negative_and_infinite_values_spoil_nothing():
    from sklearn.metrics import adjusted_rand_score

    values, types = sample(0)
    values[types == 1, 0] = -5
    values[0, 1] = np.inf
    labels = assign_clusters(fit_clusters([values], 3, NUMPY), values)
    assert adjusted_rand_score(types, labels) == 1


@pytest.mark.filterwarnings("error")
def test_fewer_distinct_cells_than_clusters(backend):
    values = PROFILES[[0, 1, 1, 1]]
    model = fit_clusters([values, np.empty((0, 4))], 10, backend)
    assert assign_clusters(model, values).tolist() == [1, 0, 0, 0]
    assert len(model.centres) == 2


def test_cells_without_values_have_no_cluster():
    blank = np.full((5, 4), np.nan)
    for subsamples in ([], [blank], [blank, sample(0)[0]]):
        assert (assign_clusters(fit_clusters(subsamples, 3, NUMPY), blank) == NO_CLUSTER).all()


def test_with_no_clusters_no_cell_has_one():
    model = fit_clusters([PROFILES], 0, NUMPY)
    assert set(assign_clusters(model, PROFILES)) == {NO_CLUSTER}


def test_each_backend_names_its_library(backend):
    expected = "numpy"
    if backend.name == "cuda":
        pytest.importorskip("cuml")
        expected = "cuml"
    assert fit_clusters([sample(0)[0]], 3, backend).engine == expected


def test_cuda_uses_numpy_where_cuml_is_absent(monkeypatch):
    for name in [name for name in sys.modules if name.split(".")[0] == "cuml"]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "cuml", None)
    points = sample(0)[0].astype(np.float32)
    centres, engine = cuda_kmeans.fit(points, 3, 0)
    assert engine == "numpy"
    assert np.array_equal(centres, NUMPY.kmeans.fit(points, 3, 0)[0])


def test_a_seeded_fit_repeats_to_the_last_bit(backend):
    points = np.random.default_rng(0).lognormal(size=(20_000, 6)).astype(np.float32)
    with open_executor(backend.name, 3) as executor:
        first = backend.kmeans.fit(points, 5, 0, starts=2, each=executor.map)[0]
    assert np.array_equal(first, backend.kmeans.fit(points, 5, 0, starts=2)[0])
