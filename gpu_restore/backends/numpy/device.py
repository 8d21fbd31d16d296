"""Host memory."""

import os
import platform
from contextlib import AbstractContextManager, nullcontext
from importlib.metadata import version

import numpy as np
import psutil
from numpy.typing import DTypeLike

from gpu_restore.backends.protocol import Array
from gpu_restore.host import on_host

xp = np
to_host = on_host  # a user may hand CuPy arrays to the CPU backend


def to_device(array: Array) -> np.ndarray:
    return np.ascontiguousarray(to_host(array))


def host_buffer(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return np.empty(shape, dtype)


def task() -> AbstractContextManager[None]:
    return nullcontext()


def free_memory() -> int:
    return psutil.virtual_memory().available


def count() -> int:
    return 1


def describe() -> str:
    return f"{platform.machine()} CPU, {os.cpu_count()} cores"


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("numba", "llvmlite")}
