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
    columns = [c if np.isfinite(c.sum()) else np.where(np.isfinite(c), c, 0) for c in values.T]
    mix, weights = np.zeros(count), 0.5 + rng.random(len(columns))
    for column, weight in zip(columns, weights, strict=True):
        mix += column * (weight / (float(np.abs(column).max(initial=0)) or np.inf))
    order = np.argsort(mix)
    if count <= limit:
        return order
    return order[((np.arange(limit) + rng.random()) * (count / limit)).astype(np.intp)]
