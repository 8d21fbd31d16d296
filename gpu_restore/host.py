"""A caller's array as NumPy's."""

from typing import Any

import numpy as np


def on_host(array: Any) -> np.ndarray:
    if hasattr(array, "compute"):  # Dask, on this thread: the pipeline has one for each core
        array = array.compute(scheduler="synchronous")
    if hasattr(array, "get") and hasattr(array, "device"):  # CuPy, dense or sparse
        with array.device:  # a task's stream may be another GPU's
            array = array.get()
    return array.toarray() if hasattr(array, "toarray") else np.asarray(array)
