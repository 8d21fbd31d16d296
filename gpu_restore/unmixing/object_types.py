"""Object types: k-means on z-scored features, with k chosen by BIC."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.unmixing.features import FEATURES
from gpu_restore.window import blocks

RESTARTS = 10
CHOICES = (2, 3, 4, 6, 8, 12, 16, 24)  # of k

_TRAINING = 5000  # objects, at most
_PER_TYPE = 20  # objects for each type, at least
# Objects are near copies if under this share of the variance is left within their types. Real
# ones leave 0.08 to 0.15.
_COPIES = 0.02
_COARSE = 0.6  # the variance that types of copies are taken to have
_GRAIN, _ECCENTRICITY_GRAIN = 0.25, 0.4  # how far a few pixels move a small object's features
_CHUNK = 1 << 16
# These span orders of magnitude; as they are, a few giant objects would take most of the types.
_LOGGED = ("size", "skeleton_length", "shape_factor", "nucleus_distance")


@dataclass(frozen=True)
class ObjectTypes:
    features: list[str]
    mean: np.ndarray
    spread: np.ndarray
    centres: np.ndarray  # in z-scores, from the smallest objects to the largest
    scatter: float  # the mean squared distance from an object to its centre
    engine: str

    def assign(self, objects: pd.DataFrame) -> np.ndarray:
        """Each object's nearest type, judged by the features that it has."""
        parts = (self.points(objects.iloc[rows]) for rows in blocks(len(objects), _CHUNK))
        return np.concatenate([_nearest(part, self.centres) for part in parts], dtype=np.int32)

    def likeness(self, objects: pd.DataFrame) -> np.ndarray:
        """How much each object resembles each type; a row sums to one."""
        distances = _distances(self.points(objects), self.centres)
        likeness = np.exp(2 * (distances.min(axis=1, keepdims=True) - distances) / self.scatter)
        return likeness / likeness.sum(axis=1, keepdims=True)

    def points(self, objects: pd.DataFrame) -> np.ndarray:
        return (_values(objects, self.features) - self.mean) / self.spread


def training_set(objects: pd.DataFrame) -> pd.DataFrame:
    """The features that nearly all objects have, for a sample that ignores their order."""
    features = [f for f in FEATURES if f in objects and objects[f].notna().mean() > 0.9]
    complete = objects[features].dropna()
    order = np.argsort(pd.util.hash_pandas_object(complete.round(6), index=False).to_numpy())
    if len(order) > _TRAINING:
        order = order[np.arange(_TRAINING) * len(order) // _TRAINING]
    return complete.iloc[order]


def most_types(objects: int, samples: int, patterns: int | None) -> int:
    """Spread over more types than this, a sample's few objects would all look like noise."""
    return max(objects // samples // 2, 2 * (patterns or 3))


def fit_types(
    training: pd.DataFrame, backend: Backend, most: int = CHOICES[-1], patterns: int = 2
) -> ObjectTypes:
    """Learn at `most` so many types from a `training_set` of at least one object."""
    features = list(training.columns)
    values = _values(training, features)
    mean, spread = values.mean(axis=0), values.std(axis=0)
    spread[spread < 1e-9] = 1.0
    distinct = len(np.unique(((values - mean) / spread).astype(np.float32).round(4), axis=0))
    most = min(most, max(len(values) // _PER_TYPE, 2), distinct)

    def fit(spread: np.ndarray, fewest: int, least_variance: float) -> ObjectTypes:
        points = ((values - mean) / spread).astype(np.float32)
        choices = sorted({min(max(k, fewest), most) for k in CHOICES})
        fits = [backend.kmeans.fit(points, k, 0, starts=RESTARTS) for k in choices]
        centres, engine = min(fits, key=lambda fit: bic(points, fit[0], least_variance))
        centres = centres[np.argsort(centres[:, 0], kind="stable")].astype(np.float64)
        scatter = float(((points - centres[_nearest(points, centres)]) ** 2).sum(axis=1).mean())
        return ObjectTypes(features, mean, spread, centres, max(scatter, 1e-9), engine)

    types = fit(spread, 1, 1e-12)
    if types.scatter >= _COPIES * len(features):
        return types
    # An image's threshold cuts all copies of an object alike, so fine types would tell the
    # images apart, and not the patterns.
    grain = [_ECCENTRICITY_GRAIN if name == "eccentricity" else _GRAIN for name in features]
    return fit(np.maximum(spread, grain), patterns, _COARSE)


def group_types(
    types: ObjectTypes, training: pd.DataFrame, groups: int, backend: Backend
) -> np.ndarray:
    """Each type's group, when the objects are sorted into a few broad kinds by their features."""
    points = types.points(training).astype(np.float32)
    broad, _ = backend.kmeans.fit(points, min(groups, len(types.centres)), 0, starts=RESTARTS)
    return _nearest(types.centres, broad[np.argsort(broad[:, 0], kind="stable")])


def bic(points: np.ndarray, centres: np.ndarray, least: float) -> float:
    """-2 log L + parameters x log n, for spherical Gaussians with one variance of at `least`."""
    (n, dimensions), k = points.shape, len(centres)
    types = _nearest(points, centres)
    observed = float(np.mean((points - centres[types]) ** 2))
    variance = max(observed, least)
    sizes = np.bincount(types)
    misfit = n * dimensions * (np.log(2 * np.pi * variance) + observed / variance)
    misfit -= 2 * np.log(sizes[types] / n).sum()
    return float(misfit + k * (dimensions + 1) * np.log(n))


def _values(objects: pd.DataFrame, features: list[str]) -> np.ndarray:
    values = objects[features].to_numpy(np.float64, copy=True)
    for column, name in enumerate(features):
        if name in _LOGGED:
            values[:, column] = np.log1p(values[:, column])
        elif name == "euler":
            values[:, column] = -np.log1p(1 - values[:, column])  # from the number of holes
    return values


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return np.argmin(_distances(points, centres), axis=1)


def _distances(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Squared distances over the known features, less a constant for each point."""
    known = ~np.isnan(points)
    return known @ (centres**2).T - 2 * np.where(known, points, 0) @ centres.T
