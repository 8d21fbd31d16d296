"""k-means by cuML where it is installed, and on the host where it is not.

cuML adds floats in whatever order its threads finish, so a seed alone does not make it repeat.
Here it gets its starts, and whole numbers whose sums are exact in any order; and the best start is
chosen on the host.
"""

import cupy
import numpy as np

from gpu_restore.backends.numpy import kmeans as on_host
from gpu_restore.backends.protocol import Map
from gpu_restore.backends.protocol.kmeans import STARTS

_EXACT = 2**24  # float32 holds every whole number up to this


def fit(
    points: np.ndarray, k: int, seed: int, starts: int = STARTS, each: Map = map
) -> tuple[np.ndarray, str]:
    try:
        from cuml.cluster import KMeans
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("cuml"):  # installed, but broken
            raise
        return on_host.fit(points, k, seed, starts, each)
    middle = points.mean(axis=0, dtype=np.float64)
    # Rounding can add a half for each point, hence the margin.
    step = np.abs(points - middle).sum(axis=0).max() / max(_EXACT - len(points), 1) or 1.0
    whole = np.rint((points - middle) / step).astype(np.float32)

    cupy.get_default_memory_pool().free_all_blocks()  # cuML allocates outside the pool
    # With next to no tolerance it stops when the centres do, and not by a sum of floats.
    options = {"n_clusters": k, "n_init": 1, "tol": 1e-12, "output_type": "numpy"}
    seeds = range(seed * starts, (seed + 1) * starts)
    fits = [
        KMeans(init=first, random_state=seed, **options).fit(whole).cluster_centers_
        for first in each(lambda own: on_host.first_centres(whole, k, own), seeds)
    ]
    return on_host.closest_fit(whole, fits) * step + middle, "cuml"
