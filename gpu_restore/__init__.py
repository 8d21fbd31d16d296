"""Multiplexed whole slides to normalized, phenotyped single cells, on CUDA or CPU."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_restore.errors import BackendError, GpuRestoreError, InputError, InputWarning
from gpu_restore.window import Window

if TYPE_CHECKING:
    from gpu_restore.api.commands import normalize, quantify, run
    from gpu_restore.api.downstream import compare, evaluate, export, view
    from gpu_restore.api.image_steps import measure, segment
    from gpu_restore.api.patterns import unmix
    from gpu_restore.api.results import Results
    from gpu_restore.api.table_steps import apply_thresholds, cluster, find_thresholds, name_cells
    from gpu_restore.io.images.lazy import LazyImage
    from gpu_restore.tools.bench import bench
    from gpu_restore.tools.demo import demo
    from gpu_restore.tools.doctor import doctor
    from gpu_restore.tools.simulate import simulate

# ONNX Runtime reports to its maker unless this is set before it loads. Every worker imports this
# package before any of its modules, so it holds there too.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

__version__ = "0.9.1"
__all__ = [
    "BackendError",
    "GpuRestoreError",
    "InputError",
    "InputWarning",
    "LazyImage",
    "Results",
    "Window",
    "apply_thresholds",
    "bench",
    "cluster",
    "compare",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "find_thresholds",
    "measure",
    "name_cells",
    "normalize",
    "quantify",
    "run",
    "segment",
    "simulate",
    "unmix",
    "view",
]

_MODULES = {
    **dict.fromkeys(["run", "quantify", "normalize"], "api.commands"),
    **dict.fromkeys(["segment", "measure"], "api.image_steps"),
    **dict.fromkeys(
        ["find_thresholds", "apply_thresholds", "cluster", "name_cells"], "api.table_steps"
    ),
    **dict.fromkeys(["compare", "export", "evaluate", "view"], "api.downstream"),
    **{"unmix": "api.patterns", "Results": "api.results", "LazyImage": "io.images.lazy"},
    **{name: f"tools.{name}" for name in ("bench", "demo", "doctor", "simulate")},
}


def __getattr__(name: str) -> Any:
    """Import a function on first use, so that `--help` loads no heavy library."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
