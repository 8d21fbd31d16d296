"""Sparse subspace clustering of a pair of markers, at a cost that does not grow with the cells.

A cell is a point (marker, partner). Scaled to unit length, it is described by its angle alone, from
the marker's axis to the partner's. So a few quantiles of the angles, the landmarks, can stand for
all cells, and a split into two clusters is a single angle.
"""

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol.ssc import LANDMARKS

# Each landmark is written as a weighted sum of the others. In two dimensions an l1 penalty alone
# is degenerate, so a ridge penalty is added: the weight then goes to those within about 20 degrees.
SPARSITY, RIDGE, STEPS = 0.5, 0.5, 40
_PROBLEMS_PER_LAUNCH = 8192  # 67 MB of weights


def split_angles(landmarks: np.ndarray, backend: Backend) -> np.ndarray:
    """The angle that parts the two clusters, for each row of sorted landmark angles."""
    splits = np.empty(len(landmarks))
    for start in range(0, len(landmarks), _PROBLEMS_PER_LAUNCH):
        angles = landmarks[start : start + _PROBLEMS_PER_LAUNCH]
        points = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        weights = backend.ssc.represent(points, SPARSITY, RIDGE, STEPS)
        splits[start : start + len(angles)] = _normalized_cut(angles, weights)
    return splits


def _normalized_cut(angles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Spectral clustering approximates this cut; on an arc, every cut can simply be tried."""
    index = np.arange(LANDMARKS)
    # Moving a landmark across the cut severs its links to later ones and mends those to earlier.
    onward = np.sign(index[None, :] - index[:, None]).astype(np.float64)
    change = np.einsum("pij,ij->pi", weights, onward) - np.einsum("pij,ij->pj", weights, onward)
    severed = np.cumsum(change, axis=1)[:, :-1]
    volume = np.cumsum(weights.sum(axis=1) + weights.sum(axis=2), axis=1)
    before, after = volume[:, :-1], volume[:, -1:] - volume[:, :-1]
    # Several cuts may sever no link at all. A small cost for each cut breaks the tie, in favour of
    # a wide gap between landmarks and of two sides of similar size.
    faint = 0.05 * np.exp(-np.diff(angles, axis=1))
    cost = (severed + faint) / np.maximum(before * after, 1e-9)
    best, rows = cost.argmin(axis=1), np.arange(len(angles))
    return (angles[rows, best] + angles[rows, best + 1]) / 2
