"""The hot primitives, once for the CPU (`numpy`) and once for the GPU (`cuda`)."""

from gpu_restore.backends.backend import Backend
from gpu_restore.backends.select import BACKENDS, get_backend

__all__ = ["BACKENDS", "Backend", "get_backend"]
