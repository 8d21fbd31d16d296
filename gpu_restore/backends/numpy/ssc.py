"""Accelerated projected gradient for a batch of small non-negative elastic nets."""

import math

import numpy as np
from numba import njit

from gpu_restore.backends.compiled import CAN_CACHE


def represent(points: np.ndarray, sparsity: float, ridge: float, steps: int) -> np.ndarray:
    count, size, _ = points.shape
    result = np.zeros((count, size, size))
    xs, ys = np.ascontiguousarray(points[:, :, 0]), np.ascontiguousarray(points[:, :, 1])
    _solve(xs, ys, sparsity, ridge, steps, result, np.empty((size + 4, size)))
    return result


@njit(nogil=True, cache=CAN_CACHE, error_model="numpy")
def _solve(
    xs: np.ndarray,
    ys: np.ndarray,
    sparsity: float,
    ridge: float,
    steps: int,
    result: np.ndarray,
    scratch: np.ndarray,
) -> None:
    size = xs.shape[1]
    miss_x, miss_y = scratch[size], scratch[size + 1]
    next_x, next_y = scratch[size + 2], scratch[size + 3]
    for problem in range(len(xs)):
        x, y = xs[problem], ys[problem]
        xx = xy = yy = 0.0
        for j in range(size):
            xx += x[j] * x[j]
            xy += x[j] * y[j]
            yy += y[j] * y[j]
            next_x[j], next_y[j] = -x[j], -y[j]
            for i in range(size):
                scratch[j, i] = 0.0
        # The Gram matrix has rank 2, so its largest eigenvalue is that of a 2 x 2 matrix.
        rate = 1 / ((xx + yy) / 2 + math.hypot((xx - yy) / 2, xy) + ridge)
        root = math.sqrt(ridge * rate)
        momentum = (1 - root) / (1 + root)
        for _ in range(steps):
            for i in range(size):
                miss_x[i], miss_y[i] = next_x[i], next_y[i]
                next_x[i], next_y[i] = -x[i], -y[i]
            for j in range(size):
                weights, ahead, xj, yj = result[problem, j], scratch[j], x[j], y[j]
                # The inner loop runs over independent targets, so it vectorizes.
                for i in range(size):
                    slope = xj * miss_x[i] + yj * miss_y[i] + ridge * ahead[i] + sparsity
                    weight = ahead[i] - rate * slope
                    weight = weight if (weight > 0) & (i != j) else 0.0
                    pushed = weight + momentum * (weight - weights[i])
                    weights[i], ahead[i] = weight, pushed
                    next_x[i] += pushed * xj
                    next_y[i] += pushed * yj
