"""Choose a backend by name."""

import ctypes
import sys

from gpu_restore.backends.backend import Backend
from gpu_restore.errors import BackendError, InputError

BACKENDS = ("auto", "numpy", "cuda")


def get_backend(name: str = "auto") -> Backend:
    """`auto` is `cuda` where that can run, else `numpy`. `cuda` never falls back."""
    if name not in BACKENDS:
        raise InputError(f"There is no backend {name!r}; choose from {', '.join(BACKENDS)}.")
    if name == "numpy":
        return Backend("numpy")
    problem = cuda_problem()
    if problem and name == "cuda":
        raise BackendError(f"The cuda backend cannot run: {problem}. Or use --backend numpy.")
    return Backend("numpy" if problem else "cuda")


def cuda_problem() -> str | None:
    """Why the `cuda` backend cannot run here, and the way out; None if it can."""
    if not _has_driver():  # asked first, since it spares most machines the import of CuPy
        return "no NVIDIA GPU driver was found; run on a machine with a GPU"
    try:
        from gpu_restore.backends.cuda import device
    except ImportError as error:
        return (
            f"CuPy does not import ({error.__cause__ or error}); "
            "install gpu-restore[cuda12] or gpu-restore[cuda13] to match the driver"
        )
    return device.problem()


def _has_driver() -> bool:
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True
