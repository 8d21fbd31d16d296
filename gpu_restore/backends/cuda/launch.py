"""Compile the CUDA C++ in `kernels/` on first use, and launch it on the current stream."""

from functools import cache
from typing import Any

import cupy

from gpu_restore.backends.cuda.sources import OPTIONS, source_text
from gpu_restore.errors import BackendError


def launch(
    source: str, kernel: str, grid: tuple[int, ...], block: tuple[int, ...], *args: Any
) -> None:
    """Queue `kernel` of `kernels/<source>.cu`.

    Arguments are C-contiguous device arrays, None for a null pointer, and NumPy scalars of
    exactly the parameter's type.
    """
    if 0 in grid:  # CuPy would run one block
        return
    if any(isinstance(arg, cupy.ndarray) and not arg.flags.c_contiguous for arg in args):
        raise ValueError(f"{kernel} was given a strided array, but sees only its address.")
    _kernel(source, kernel)(grid, block, args)


@cache
def _kernel(source: str, kernel: str) -> Any:
    # CuPy compiles a source once for each device, and keeps the binary on disk.
    try:
        return cupy.RawModule(code=source_text(source), options=OPTIONS).get_function(kernel)
    except cupy.cuda.compiler.CompileException as error:
        raise BackendError(
            f"{source}.cu does not compile for this GPU ({str(error).strip().splitlines()[0]}). "
            "Install the CUDA extra that matches the driver (cuda12 for cards before sm_75), "
            "or use --backend numpy."
        ) from error
