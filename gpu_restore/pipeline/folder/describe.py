"""What every `run.json` says of the command that wrote it."""

import platform
from dataclasses import fields
from datetime import UTC, datetime
from importlib.metadata import distributions
from typing import Any

import numpy as np

from gpu_restore.executor.executor import Executor
from gpu_restore.inputs.naming import is_path
from gpu_restore.inputs.options import Command
from gpu_restore.io.paths import public

_SOURCES = (
    *("images", "tables", "sheet", "mask", "nuclear_mask", "markers", "pairs", "gates"),
    *("cell_types", "metadata", "regions", "ignore_regions"),
)
_PACKAGES = [
    *("gpu-restore", "numpy", "numba", "scipy", "scikit-image"),
    *("pandas", "pyarrow", "tensorstore", "onnxruntime", "tifffile", "imagecodecs", "dask"),
    # The GPU libraries have a name for each CUDA release, and a plain one under conda.
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "dask-cuda"),
    *(library + release for library in ("cuml", "cucim") for release in ("", "-cu12", "-cu13")),
]


def versions() -> dict[str, str]:
    """Those of Python, and of the installed packages that shape a result."""
    found = {name: next(iter(distributions(name=name)), None) for name in _PACKAGES}
    installed = {name: package.version for name, package in found.items() if package}
    return {"python": platform.python_version(), **installed}


def describe_run(command: str, options: Command, executor: Executor) -> dict[str, Any]:
    settings = {each.name: getattr(options, each.name) for each in fields(options)}
    return {
        "command": command,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": {name: _plain(value, name in _SOURCES) for name, value in settings.items()},
        "versions": versions(),
        "backend": executor.backend.name,
        "device": executor.call(executor.backend.describe),
        "workers": int(executor.workers),
    }


def _plain(value: Any, is_source: bool) -> Any:
    """A setting as JSON: an object by its type, an input by where it is."""
    if isinstance(value, np.generic):
        return value.item()
    if is_path(value):
        return public(str(value)) if is_source else str(value)
    if isinstance(value, list | tuple):
        return [_plain(item, is_source) for item in value]
    return value if isinstance(value, int | float | None) else f"<{type(value).__name__}>"
