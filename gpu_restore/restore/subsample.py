"""A subsample that depends on neither the order of rows and columns nor the markers' gains."""

import numpy as np

_COHORT_CELLS, _LEAST_PER_SAMPLE = 100_000, 50


def cells_per_sample(samples: int) -> int:
    """How many cells stand for each sample where a cohort is judged, or clustered, as one."""
    return max(_LEAST_PER_SAMPLE, _COHORT_CELLS // max(1, samples))


def representative(values: np.ndarray, limit: int) -> np.ndarray:
    """The rows of at most `limit` cells, evenly spaced along a mix of the markers.

    They come in the order of that mix, so `values[rows]` is the same for a shuffled table.
    """
    return evenly(order_by_mix(values), limit)


def order_by_mix(values: np.ndarray) -> np.ndarray:
    mix = np.zeros(len(values))
    for column in values.T:
        if not np.isfinite(total := np.abs(column).sum(dtype=float)):
            total = np.abs(column := np.where(np.isfinite(column), column, 0)).sum(dtype=float)
        mix += column * (1 / total) if total else 0
    return np.argsort(mix)


def evenly(order: np.ndarray, limit: int) -> np.ndarray:
    limit = min(limit, len(order))
    return order[((np.arange(limit) + 0.5) * (len(order) / max(limit, 1))).astype(np.intp)]
