"""The k-means fit."""

from typing import Protocol

import numpy as np

from gpu_restore.backends.protocol import Map

STARTS = 4  # seeded starts; the one with the least inertia wins


class KMeansOps(Protocol):
    def fit(
        self, points: np.ndarray, k: int, seed: int, starts: int = STARTS, each: Map = map
    ) -> tuple[np.ndarray, str]:
        """`k` centres of finite float32 points, on the host, and the library that found them."""
