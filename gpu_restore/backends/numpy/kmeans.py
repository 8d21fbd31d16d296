"""k-means by scikit-learn."""

from typing import Any

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.backends.protocol.kmeans import STARTS


def fit(
    points: np.ndarray, k: int, seed: int, starts: int = STARTS, each: Map = map
) -> tuple[np.ndarray, str]:
    from sklearn.cluster import KMeans
    from threadpoolctl import ThreadpoolController

    # The libraries' threads add up their sums in any order, which moves the centres' last bits.
    # So each start has one thread, and the starts run side by side.
    pools = ThreadpoolController()

    def fitted(start: int) -> Any:
        with pools.limit(limits=1, user_api="openmp"):
            return KMeans(n_clusters=k, n_init=1, random_state=seed * starts + start).fit(points)

    with pools.limit(limits=1):
        best = min(each(fitted, range(starts)), key=lambda model: model.inertia_)
    return best.cluster_centers_, "scikit-learn"
