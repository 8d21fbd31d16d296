"""A caller's arrays, which may lie on a GPU."""

from typing import Any

import numpy as np


def is_cupy(array: Any) -> bool:
    """Dense or sparse. Asked without importing CuPy, which most machines lack."""
    return hasattr(array, "get") and hasattr(array, "device") and not hasattr(array, "iloc")


def wait_for(array: Any) -> None:
    """Let the caller's kernels finish making an array.

    An array does not know which stream wrote it, so this waits for its whole GPU.
    """
    if is_cupy(array):
        array.device.synchronize()


def on_host(array: Any) -> np.ndarray:
    if hasattr(array, "compute"):  # Dask, on this thread: the pipeline has one for each core
        array = array.compute(scheduler="synchronous")
    if is_cupy(array):
        with array.device:  # a task's stream may be another GPU's
            array = array.get()
    return array.toarray() if hasattr(array, "toarray") else np.asarray(array)
