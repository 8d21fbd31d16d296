"""Accelerated projected gradient for a batch of small non-negative elastic nets."""

import math

import numpy as np

from gpu_restore.backends.compiled import kernel


@kernel
def represent(points: np.ndarray, sparsity: float, ridge: float, steps: int) -> np.ndarray:
    count, size, _ = points.shape
    result = np.zeros((count, size, size))
    miss_x, miss_y = np.empty(size), np.empty(size)
    for problem in range(count):
        x, y = points[problem, :, 0].copy(), points[problem, :, 1].copy()
        next_x, next_y, scratch = -x, -y, np.zeros((size, size))
        xx = xy = yy = 0.0
        for j in range(size):
            xx += x[j] * x[j]
            xy += x[j] * y[j]
            yy += y[j] * y[j]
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
    return result
