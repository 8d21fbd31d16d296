"""Multiplexed whole slides to normalized, phenotyped single cells, on CUDA or CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gpu_restore.errors import BackendError, GpuRestoreError, InputError, InputWarning

if TYPE_CHECKING:
    from gpu_restore.io.results import Results
    from gpu_restore.pipeline.bench import bench
    from gpu_restore.pipeline.commands import normalize, quantify, run
    from gpu_restore.pipeline.demo import demo
    from gpu_restore.pipeline.doctor import doctor
    from gpu_restore.pipeline.evaluate import evaluate
    from gpu_restore.pipeline.export import export
    from gpu_restore.pipeline.simulate import simulate
    from gpu_restore.pipeline.unmix import unmix

__version__ = "0.2.0"
__all__ = [
    "BackendError",
    "GpuRestoreError",
    "InputError",
    "InputWarning",
    "Results",
    "bench",
    "demo",
    "doctor",
    "evaluate",
    "export",
    "normalize",
    "quantify",
    "run",
    "simulate",
    "unmix",
]


def __getattr__(name: str) -> Any:
    """Import a command on first use, so that `--help` loads no heavy library."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Results":
        module = "io.results"
    elif name in ("run", "quantify", "normalize"):
        module = "pipeline.commands"
    else:
        module = f"pipeline.{name}"
    return getattr(import_module(f"{__name__}.{module}"), name)


def __dir__() -> list[str]:
    return __all__
