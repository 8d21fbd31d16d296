"""Give each cell near a threshold the type that it looks most like, over all markers at once.

This is a linear discriminant, fitted to one sample's own first names. Thresholds that are somewhat
off still show what each type looks like, and a marker that tells no types apart gets no weight.
"""

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.window import blocks

_BLOCK = 1 << 14  # cells
_NOISE = 0.3  # of the threshold's signal: differences below this say little
_SHRINKAGE = 0.2  # of the markers' correlations, which a small sample knows badly
_SPILT = 0.3  # of the part of a positive signal that a brighter neighbour might explain


def most_alike(
    signals: np.ndarray, own: np.ndarray, codes: np.ndarray, may_be: np.ndarray, each: Map
) -> np.ndarray:
    """`may_be` is types by cells. A cell's own type is always open to it."""
    kinds, parts = np.arange(len(may_be))[:, None], blocks(len(codes), _BLOCK)

    def features(some: slice) -> np.ndarray:
        signal = np.fmax(signals[some], 0)
        signal *= 1 - np.float32(_SPILT / 100) * (signal > 1) * (100 - own[some])
        return np.log(signal + _NOISE).astype(float)

    def sums(some: slice) -> np.ndarray:
        return np.vstack([codes[some] == kinds, (x := features(some)).T]) @ x

    sizes, summed = np.bincount(codes, minlength=len(kinds)), np.sum([*each(sums, parts)], axis=0)
    means = summed[: len(kinds)] / sizes.clip(1)[:, None]
    spread = (summed[len(kinds) :] - means.T * sizes @ means) / len(codes)
    spread = (1 - _SHRINKAGE) * spread + np.diag(_SHRINKAGE * np.diag(spread) + 1e-3)
    weights = np.linalg.solve(spread, means.T).T
    base = np.log(sizes.clip(1)) - (means * weights).sum(axis=1) / 2
    base[sizes == 0] = -np.inf

    def choose(some: slice) -> np.ndarray:
        is_own = codes[some] == kinds
        odds = weights @ features(some).T + base[:, None]
        return np.where(may_be[:, some] | is_own, odds, -np.inf).argmax(axis=0)

    return np.concatenate([*each(choose, parts)]).astype(codes.dtype)
