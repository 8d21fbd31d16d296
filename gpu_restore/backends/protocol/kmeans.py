"""The k-means fit, which each backend leaves to a library."""

from typing import Protocol

import numpy as np

STARTS = 4  # seeded starts; the one with the least inertia wins


class KMeansOps(Protocol):
    def fit(
        self, points: np.ndarray, k: int, seed: int, starts: int = STARTS
    ) -> tuple[np.ndarray, str]:
        """`k` centres of finite float32 points, on the host, and the library that found them."""
