"""Lloyd's k-means, with scikit-learn's starts and limits.

Importing that library takes several times as long as a cohort's fit, and SciPy's may never stop.
"""

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.backends.protocol.kmeans import STARTS
from gpu_restore.window import blocks

_MOST_STEPS, _SETTLED = 300, 1e-4  # the centres' squared moves, over the points' variance
_BLOCK = 1 << 16  # distances that fit in the cache together


def fit(
    points: np.ndarray, k: int, seed: int, starts: int = STARTS, each: Map = map
) -> tuple[np.ndarray, str]:
    middle = points.mean(axis=0, dtype=np.float64)
    centred = np.ascontiguousarray(points - middle, np.float32)  # which keeps distances precise
    settled = _SETTLED * centred.var(axis=0).mean()

    def fitted(start: int) -> np.ndarray:
        centres = first_centres(centred, k, seed * starts + start)
        for _ in range(_MOST_STEPS):
            before, centres = centres, _step(centred, centres)[0]
            if np.square(centres - before).sum() <= settled:
                break
        return centres

    return closest_fit(centred, [*each(fitted, range(starts))]) + middle, "numpy"


def first_centres(points: np.ndarray, k: int, seed: int) -> np.ndarray:
    """Greedy k-means++: each is the best of a few points, drawn from far off the centres so far."""
    rng, squares = np.random.RandomState(seed), np.square(points).sum(axis=1)
    chosen, nearest = [], np.full(len(points), np.inf, np.float32)
    tried = (len(points) * rng.random(1)).astype(int)
    for _ in range(k):
        distances = (squares + squares[tried, None] - 2 * points[tried] @ points.T).clip(0, nearest)
        best = distances.sum(axis=1).argmin()
        chosen.append(tried[best])
        nearest = distances[best]
        odds = nearest.cumsum(dtype=float)
        tried = odds.searchsorted(odds[-1] * rng.random(2 + int(np.log(k))))
    return points[chosen]


def closest_fit(points: np.ndarray, fits: list[np.ndarray]) -> np.ndarray:
    """Of several sets of centres, the one with the least inertia."""
    return min(fits, key=lambda centres: _step(points, centres)[1])


def _step(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, float]:
    """The means of each centre's points; and the inertia, less the points' own squares."""
    sums, sizes, inertia = np.zeros(centres.shape), np.zeros((len(centres), 1)), 0.0
    doubled, squares = -2 * centres, np.square(centres).sum(axis=1, keepdims=True)
    for some in blocks(len(points), max(256, _BLOCK // len(centres))):
        distances = doubled @ points[some].T + squares
        least = distances.min(axis=0)
        is_nearest = (distances == least).astype(np.float32)
        sums += is_nearest @ points[some]
        sizes += is_nearest.sum(axis=1, keepdims=True)
        inertia += least.sum(dtype=float)
    return np.where(sizes > 0, sums / sizes.clip(1), centres).astype(np.float32), inertia
