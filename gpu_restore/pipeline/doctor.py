"""What is installed, what it would run on, and whether that works."""

import platform
from importlib.metadata import distributions

from gpu_restore.backends import get_backend
from gpu_restore.backends.cuda.sources import source_names
from gpu_restore.backends.select import cuda_problem
from gpu_restore.errors import BackendError
from gpu_restore.pipeline.self_check import check_backend

_PACKAGES = [
    *("gpu-restore", "numpy", "numba", "scipy", "scikit-learn", "scikit-image"),
    *("pandas", "pyarrow", "tensorstore", "onnxruntime", "tifffile", "imagecodecs", "dask"),
    # The GPU libraries have a name for each CUDA release, and a plain one under conda.
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "dask-cuda"),
    *(library + release for library in ("cuml", "cucim") for release in ("", "-cu12", "-cu13")),
]


def versions() -> dict[str, str]:
    """The versions of Python and of the installed packages that shape a result."""
    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        if package := next(iter(distributions(name=name)), None):
            found[name] = package.version
    return found


def doctor() -> dict:
    """Describe this installation, and check its GPU against the CPU if it has one.

    `backend` is the one that `auto` picks. `ok` is False only if that one fails its check;
    `cuda` says why there is no GPU to use, if there is none.
    """
    problem = cuda_problem()
    backend = get_backend("numpy" if problem else "cuda")
    ok, verdict = True, "not needed on the CPU" if problem else "passed"
    try:
        check_backend(backend)
    except BackendError as error:
        ok, verdict = False, str(error)
    except MemoryError:
        ok, verdict = False, "The GPU has no free memory; see what nvidia-smi lists as using it."
    return {
        "ok": ok,
        "backend": backend.name,
        "device": backend.device.describe(),
        "devices": backend.device.count(),
        "cuda": problem or "available",
        "self_check": verdict,
        "kernels": source_names(),
        "versions": versions() | backend.device.versions(),
    }
