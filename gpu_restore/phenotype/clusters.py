"""k-means on log1p of the normalized markers: fitted on a subsample, assigned slide by slide."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Map
from gpu_restore.window import blocks

NO_CLUSTER = -1  # a cell without a single marker value
_CELLS_EACH = 3000  # for each cluster
_DONORS = 1000  # cells that may lend a value for a missing marker
_BATCH = 1 << 14  # cells assigned at once: small enough to stay in the cache


@dataclass(frozen=True)
class Model:
    centres: np.ndarray  # a row per cluster, on the log1p scale; fewer than k if cells were few
    engine: str


def fit_clusters(
    subsamples: Sequence[np.ndarray], k: int, backend: Backend, each: Map = map
) -> Model:
    """Fit one array of cells by markers for each sample; NaN where it has no such marker."""
    values = np.concatenate(subsamples) if len(subsamples) else np.empty((0, 0))
    values = values[np.isfinite(values).any(axis=1)]
    if k == 0 or not len(values):
        return Model(np.empty((0, values.shape[1])), "none")
    # More cells than these would hardly move a centre.
    points = _fill_gaps(_logged(values[:: 1 + len(values) // (_CELLS_EACH * max(k, 10))]))
    distinct = len({row.tobytes() for row in points})
    centres, engine = backend.kmeans.fit(points, min(k, distinct), 0, each=each)
    model = Model(np.asarray(centres, np.float64), engine)
    sizes = np.bincount(assign_clusters(model, values), minlength=len(centres))
    return Model(model.centres[np.argsort(-sizes, kind="stable")], engine)


def assign_clusters(model: Model, values: np.ndarray) -> np.ndarray:
    """Each cell's nearest centre over the markers that it has, or NO_CLUSTER if it has none.

    This is done on the host for every backend: copying the cells to a device would take as long.
    """
    labels = np.full(len(values), NO_CLUSTER, np.int32)
    if not len(model.centres):
        return labels
    for rows in blocks(len(values), _BATCH):
        labels[rows] = _nearest(_logged(values[rows]), model.centres)
    return labels


def numbering_by_size(sizes: np.ndarray) -> np.ndarray:
    """A table from a cluster to its final number, the largest first. NO_CLUSTER stays as it is."""
    return np.append(np.argsort(np.argsort(-sizes, kind="stable")), NO_CLUSTER).astype(np.int32)


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """By squared distance, less the cell's own term, which is the same for every centre."""
    unknown = np.isnan(points)
    gaps = unknown.any(axis=0)
    points[unknown] = 0
    distances = points.astype(np.float64) @ (-2 * centres.T) + (centres**2).sum(axis=1)
    if not gaps.any():
        return distances.argmin(axis=1)
    distances -= unknown[:, gaps] @ centres.T[gaps] ** 2
    return np.where(unknown.all(axis=1), NO_CLUSTER, distances.argmin(axis=1))


def _logged(values: np.ndarray) -> np.ndarray:
    """Background-subtracted data can fall below zero, which means no signal."""
    points = np.maximum(values, 0, dtype=np.float32)
    np.log(points + 1, out=points)  # several times faster than log1p, and as good here
    points[np.isinf(values)] = np.nan
    return points


def _fill_gaps(points: np.ndarray) -> np.ndarray:
    """Borrow each missing value from the most similar cell that has one.

    Any constant, the mean included, would set the sample's cells apart from all the others.
    """
    if not np.isnan(points).any():
        return points
    is_known, filled = np.isfinite(points), np.nan_to_num(points)
    some = np.random.default_rng(0).permutation(len(points))[:_DONORS]
    donors, has = filled[some].T.astype(float), is_known[some].T.astype(float)
    lacking = np.flatnonzero(~is_known[:, has.any(axis=1)].all(axis=1))
    for rows in map(lacking.__getitem__, blocks(len(lacking), 256)):
        own, known = filled[rows].astype(float), is_known[rows]
        # The mean squared difference over the markers that both have; with none, far apart.
        squares = own**2 @ has + known @ donors**2 - 2 * own @ donors
        apart = np.where((shared := known @ has) > 0, squares / shared.clip(1), 1e30)
        for column in np.flatnonzero(~known.all(axis=0)):
            nearest = np.where(has[column], apart[~known[:, column]], np.inf).argmin(axis=1)
            filled[rows[~known[:, column]], column] = donors[column, nearest]
    return filled
