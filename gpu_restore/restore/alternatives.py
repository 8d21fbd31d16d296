"""The paper's other ways to split a pair's cells. Like SSC, each turns angles into one split."""

import numpy as np

LANDMARKS = 128
_STEPS = 60


def nmf(angles: np.ndarray) -> np.ndarray:
    """Factor the cells into two non-negative parts; a cell belongs to its larger part.

    In the plane the two axes are a trivial answer, so the parts start inside the data and
    multiplicative updates widen them only as far as the cells ask.
    """
    cells = np.stack([np.cos(angles), np.sin(angles)], axis=-1).clip(1e-6)
    parts = cells.reshape(len(cells), 2, -1, 2).mean(axis=2)
    amounts = cells @ parts.mT
    for _ in range(_STEPS):
        amounts *= (cells @ parts.mT) / (amounts @ (parts @ parts.mT))
        parts *= (amounts.mT @ cells) / ((amounts.mT @ amounts) @ parts)
    return np.arctan2(parts[..., 1], parts[..., 0]).mean(axis=1)


def gmm(angles: np.ndarray) -> np.ndarray:
    """Fit two Gaussians with one variance; the split is where they are equally likely."""
    upper = np.broadcast_to(np.arange(LANDMARKS) >= LANDMARKS // 2, angles.shape).astype(float)
    for _ in range(_STEPS):
        share = upper.mean(axis=1, keepdims=True).clip(1e-6, 1 - 1e-6)
        high = (upper * angles).mean(axis=1, keepdims=True) / share
        low = ((1 - upper) * angles).mean(axis=1, keepdims=True) / (1 - share)
        squares = upper * (angles - high) ** 2 + (1 - upper) * (angles - low) ** 2
        slope = np.maximum(high - low, 1e-6) / (squares.mean(axis=1, keepdims=True) + 1e-6)
        split = (low + high) / 2 - np.log(share / (1 - share)) / slope
        upper = (1 + np.tanh(slope * (angles - split) / 2)) / 2
    return split[:, 0].clip(0, np.pi / 2)
