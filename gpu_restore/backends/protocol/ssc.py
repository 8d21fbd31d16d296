"""The solver of sparse subspace clustering."""

from typing import Protocol

import numpy as np

LANDMARKS = 32  # one warp; kernels/ssc.cu has the same number


class SscOps(Protocol):
    def represent(
        self, points: np.ndarray, sparsity: float, ridge: float, steps: int
    ) -> np.ndarray:
        """Write each point as a sparse, non-negative sum of the other points of its problem.

        `points` is float64 (problems, LANDMARKS, 2), of unit length. Column i of a problem's
        (LANDMARKS, LANDMARKS) result is the c >= 0 with c[i] = 0 that minimizes

            |points[i] - c @ points|^2 / 2 + sparsity * sum(c) + ridge * |c|^2 / 2,

        after `steps` steps of accelerated projected gradient. Host arrays in and out.
        """
