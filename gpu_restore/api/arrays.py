"""Arrays come back as they went in: CuPy's for CuPy's, and otherwise NumPy's."""

from typing import Any

from gpu_restore.backends import get_backend
from gpu_restore.backends.protocol import Array
from gpu_restore.host import is_cupy


def like(given: Any, result: Array) -> Array:
    """`result` on the GPU that holds `given`, if one does. It is not copied if it is there."""
    if not is_cupy(given):
        return result
    with given.device:
        return get_backend("cuda").device.to_device(result)
