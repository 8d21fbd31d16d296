"""Launches kernels/ssc.cu."""

import cupy
import numpy as np

from gpu_restore.backends.cuda.device import to_device
from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol.ssc import LANDMARKS

PROBLEMS_PER_BLOCK = 4


def represent(points: np.ndarray, sparsity: float, ridge: float, steps: int) -> np.ndarray:
    count = len(points)
    result = cupy.empty((count, LANDMARKS, LANDMARKS), np.float64)
    grid, block = (-(-count // PROBLEMS_PER_BLOCK),), (LANDMARKS, PROBLEMS_PER_BLOCK)
    settings = np.float64(sparsity), np.float64(ridge), np.int32(steps)
    launch("ssc", "represent", grid, block, to_device(points), np.int32(count), *settings, result)
    return cupy.asnumpy(result)
