"""k-means by cuML where it is installed, and by scikit-learn where it is not."""

import cupy
import numpy as np

from gpu_restore.backends.numpy import kmeans as on_host
from gpu_restore.backends.protocol.kmeans import STARTS


def fit(points: np.ndarray, k: int, seed: int, starts: int = STARTS) -> tuple[np.ndarray, str]:
    try:
        from cuml.cluster import KMeans
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("cuml"):  # installed, but broken
            raise
        return on_host.fit(points, k, seed, starts)
    cupy.get_default_memory_pool().free_all_blocks()  # cuML allocates outside the pool
    model = KMeans(n_clusters=k, n_init=starts, random_state=seed, output_type="numpy")
    return model.fit(points).cluster_centers_, "cuml"
