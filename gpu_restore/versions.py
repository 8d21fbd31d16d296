"""The installed packages that shape a result."""

import platform
from importlib.metadata import distributions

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
