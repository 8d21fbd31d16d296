"""A subsample that depends on neither the order of the rows nor the markers' gains."""

import numpy as np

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
    mix = np.zeros(count)
    for column, weight in zip(values.T, 0.5 + rng.random(values.shape[1:]), strict=True):
        column = np.nan_to_num(column.astype(np.float64), copy=False, posinf=0, neginf=0)
        largest = np.abs(column).max(initial=0)
        if largest > 0:
            mix += column * (weight / largest)
    order = np.argsort(mix)
    if count <= limit:
        return order
    return order[((np.arange(limit) + rng.random()) * (count / limit)).astype(np.intp)]
