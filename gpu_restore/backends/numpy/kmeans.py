"""k-means by scikit-learn."""

import numpy as np

from gpu_restore.backends.protocol.kmeans import STARTS


def fit(points: np.ndarray, k: int, seed: int, starts: int = STARTS) -> tuple[np.ndarray, str]:
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_limits

    # Threads add up their partial sums in any order, which moves the centres' last bits.
    with threadpool_limits(1):
        model = KMeans(n_clusters=k, n_init=starts, random_state=seed).fit(points)
    return model.cluster_centers_, "scikit-learn"
