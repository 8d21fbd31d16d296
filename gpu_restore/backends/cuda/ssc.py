"""Launches kernels/ssc.cu."""

import cupy
import numpy as np

from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol.ssc import LANDMARKS

PROBLEMS_PER_BLOCK = 4


def represent(points: np.ndarray, sparsity: float, ridge: float, steps: int) -> np.ndarray:
    count = len(points)
    result = cupy.empty((count, LANDMARKS, LANDMARKS), np.float64)
    launch(
        "ssc",
        "represent",
        (-(-count // PROBLEMS_PER_BLOCK),),
        (LANDMARKS, PROBLEMS_PER_BLOCK),
        cupy.asarray(np.ascontiguousarray(points)),
        np.int32(count),
        np.float64(sparsity),
        np.float64(ridge),
        np.int32(steps),
        result,
    )
    return cupy.asnumpy(result)
