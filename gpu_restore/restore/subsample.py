"""A subsample that depends on neither the order of the rows nor the markers' gains."""

import numpy as np

_COHORT_CELLS, _LEAST_PER_SAMPLE = 100_000, 50


def cells_per_sample(samples: int) -> int:
    """How many cells stand for each sample where a cohort is judged, or clustered, as one."""
    return max(_LEAST_PER_SAMPLE, _COHORT_CELLS // max(1, samples))


def representative(values: np.ndarray, limit: int) -> np.ndarray:
    """The rows of at most `limit` cells, evenly spaced along a random mix of the markers.

    They come in the order of that mix, so `values[rows]` is the same for a shuffled table.
    """
    count = len(values)
    rng = np.random.default_rng(0)
    mix = np.zeros(count)
    for column in values.T:
        if not np.isfinite(largest := max(column.max(initial=0), -column.min(initial=0))):
            column = np.where(np.isfinite(column), column, 0)
            largest = np.abs(column).max()
        mix += column * ((0.5 + rng.random()) / (float(largest) or np.inf))
    order = np.argsort(mix)
    if count <= limit:
        return order
    return order[((np.arange(limit) + rng.random()) * (count / limit)).astype(np.intp)]
