"""t-SNE (van der Maaten and Hinton 2008) for about a thousand points.

For so few, summing over all pairs is several times faster than scikit-learn's tree.
"""

import numpy as np
from numba import njit

from gpu_restore.backends.compiled import CAN_CACHE
from gpu_restore.window import blocks

_PHASES = (250, 6.0, 0.5), (100, 1.0, 0.8)  # steps, the factor on attraction, and momentum
_LEAST_SPREAD = 0.01


def tsne(points: np.ndarray, perplexity: int) -> np.ndarray:
    """Two coordinates for each row, starting from the first two principal components."""
    points = points - points.mean(axis=0)
    near, pulls = _affinities(points, perplexity)
    places = np.linalg.eigh(points.T @ points)[1][:, :-3:-1].T @ points.T
    places = np.ascontiguousarray(_LEAST_SPREAD * places / places[0].std(), np.float32)
    rate = len(points) / 12  # with much more, the attraction of the first phase overshoots
    for steps, factor, momentum in _PHASES:
        move, gains = np.zeros_like(places), np.ones_like(places)
        for _ in range(steps):
            slope = _gradient(places[0], places[1], near, pulls, np.float32(factor))
            gains = np.where(move * slope < 0, gains + 0.2, gains * 0.8).clip(0.01)
            move = momentum * move - rate * gains * slope
            places += move
            # Where points have no clusters, the first phase would shrink them all to one place.
            places -= places.mean(axis=1, keepdims=True)
            places *= np.maximum(1, _LEAST_SPREAD / places.std(axis=1, keepdims=True))
    return places.T


def _affinities(points: np.ndarray, perplexity: int) -> tuple[np.ndarray, np.ndarray]:
    """Each point's nearest others, and how much it attracts each."""
    lengths, nearest, distances = (points**2).sum(axis=1), [], []
    for rows in blocks(len(points), 256):
        own = lengths - 2 * points[rows] @ points.T  # squared distances, less a constant
        np.fill_diagonal(own[:, rows], np.inf)
        nearest.append(own.argpartition(3 * perplexity)[:, : 3 * perplexity].astype(np.uint32))
        distances.append(np.take_along_axis(own, nearest[-1], axis=1))
    far = np.vstack(distances)
    far -= far.min(axis=1, keepdims=True)
    # Bisect each point's sharpness, until it has in effect `perplexity` neighbours.
    log_sharpness = np.zeros((len(points), 1))
    for step in 16 / 2 ** np.arange(14):
        shares = np.exp(-(scaled := far * np.exp(log_sharpness)))
        shares /= (total := shares.sum(axis=1, keepdims=True))
        entropy = np.log(total) + (shares * scaled).sum(axis=1, keepdims=True)
        log_sharpness += np.where(entropy > np.log(perplexity), step, -step)
    return np.vstack(nearest), (shares / (2 * len(points))).astype(np.float32)


@njit(nogil=True, cache=CAN_CACHE, fastmath=True, error_model="numpy")
def _gradient(
    x: np.ndarray, y: np.ndarray, near: np.ndarray, pulls: np.ndarray, factor: np.float32
) -> np.ndarray:
    one, total = np.float32(1), -np.float64(len(x))  # a point is no pair with itself
    pulled, pushed = np.zeros((2, len(x)), np.float32), np.empty((2, len(x)), np.float32)
    for i in range(len(x)):
        along_x = along_y = own = np.float32(0)
        for j in range(len(x)):
            dx, dy = x[i] - x[j], y[i] - y[j]
            closeness = one / (one + dx * dx + dy * dy)
            own += closeness
            along_x += closeness * closeness * dx
            along_y += closeness * closeness * dy
        pushed[0, i], pushed[1, i], total = along_x, along_y, total + own
        for k, j in enumerate(near[i]):
            dx, dy = x[i] - x[j], y[i] - y[j]
            pull = factor * pulls[i, k] / (one + dx * dx + dy * dy)
            for axis, step in enumerate((pull * dx, pull * dy)):
                pulled[axis, i] += step
                pulled[axis, j] -= step
    return np.float32(4) * (pulled - pushed / np.float32(total))
