"""A subsample that depends on neither the order of the rows nor the markers' gains."""

import numpy as np

from gpu_restore.threads import blocks, each

_BLOCK = 1 << 15
_COHORT_CELLS, _LEAST_PER_SAMPLE = 100_000, 50


def cells_per_sample(samples: int) -> int:
    """How many cells stand for each sample where a cohort is judged, or clustered, as one."""
    return max(_LEAST_PER_SAMPLE, _COHORT_CELLS // max(1, samples))


def representative(values: np.ndarray, limit: int, seed: int = 0) -> np.ndarray:
    """The rows of at most `limit` cells, evenly spaced along a random mix of the markers.

    They come in the order of that mix, so `values[rows]` is the same for a shuffled table.
    """
    count = len(values)
    rng = np.random.default_rng(seed)
    mix, weights = np.zeros(count), 0.5 + rng.random(values.shape[1:])

    def finite(block: np.ndarray) -> np.ndarray:
        known = np.isfinite(block)
        return np.asarray(block if known.all() else np.where(known, block, 0), float)

    def largest_in(rows: slice) -> np.ndarray:
        block = finite(values[rows])
        return np.maximum(block.max(axis=0), -block.min(axis=0))

    def add_up(rows: slice) -> None:
        for column, weight in zip(finite(values[rows]).T, weights, strict=True):
            mix[rows] += column * weight

    parts = blocks(count, _BLOCK)
    largest = np.max(each(largest_in, parts, _BLOCK * len(weights)), axis=0, initial=0)
    weights /= np.where(largest > 0, largest, np.inf)
    each(add_up, parts, _BLOCK * len(weights))
    order = np.argsort(mix)
    if count <= limit:
        return order
    return order[((np.arange(limit) + rng.random()) * (count / limit)).astype(np.intp)]
