"""Fit a marker's background from its uncontaminated side."""

import math
from typing import NamedTuple

import numpy as np


class Background(NamedTuple):
    level: float
    threshold: float


def fit_background(x: np.ndarray) -> Background:
    n = len(x)
    k = min(n, max(20, n // 20))
    while True:
        low, mid, high = (float(x[int(k * p)]) for p in (0.162, 0.512, 0.861))
        if high > mid > low:
            skew = min(max(math.log((high - mid) / (mid - low)), 0.01), 0.6)
        else:
            skew = 0.3
        width = (high - low) / (2 * math.sinh(skew))
        grown = int(np.searchsorted(x, mid + width * math.expm1(2 * skew), "right"))
        if width == 0:
            grown = min(n, 2 * k)
        if grown <= k:
            break
        k = grown
    threshold = max(mid + width * math.expm1(4 * skew), 1.3 * mid)
    return Background(mid, threshold if threshold > max(mid, 0) else abs(float(x[-1])) / 2 + 1e-9)
