"""Host memory."""

import os
import platform

import numpy as np

from gpu_restore.backends.protocol import Array

xp = np


def to_device(array: Array) -> np.ndarray:
    return np.ascontiguousarray(array)


def to_host(array: Array) -> np.ndarray:
    return np.asarray(array)


def describe() -> str:
    return f"{platform.machine()} CPU, {os.cpu_count()} cores"
