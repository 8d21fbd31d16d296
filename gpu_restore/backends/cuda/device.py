"""Device memory, pinned host memory and streams. CuPy pools both kinds of memory."""

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import cupy
import cupyx
import numpy as np
from numpy.typing import DTypeLike

from gpu_restore.backends.protocol import Array

xp = cupy

_WORTH_PINNING = 1 << 20  # bytes; a download into ordinary memory is copied twice

# By device. CuPy reuses freed memory only on the stream that took it, so tasks reuse streams.
_idle_streams: defaultdict[int, list] = defaultdict(list)
_allocators: list = []  # one for each running task, with the caller's at the bottom
_allocators_lock = threading.Lock()


def to_device(array: Array) -> Array:
    # CuPy queues the copy and holds on to a pinned source until it is done. Any other source
    # is first copied to a pinned buffer of CuPy's own.
    return cupy.asarray(array, order="C")


def to_host(array: Array) -> np.ndarray:
    if isinstance(array, cupy.ndarray) and array.nbytes >= _WORTH_PINNING:
        return array.get(out=host_buffer(array.shape, array.dtype))
    return cupy.asnumpy(array)


def host_buffer(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    return cupyx.empty_pinned(shape, dtype)


@contextmanager
def task() -> Iterator[None]:
    idle = _idle_streams[cupy.cuda.runtime.getDevice()]
    try:
        stream = idle.pop()
    except IndexError:
        # A blocking stream waits for the default one, where a caller may still be making the
        # arrays that it gave us. It does not wait for the streams of other tasks.
        stream = cupy.cuda.Stream(non_blocking=False)
    try:
        with _pooled(), stream:
            yield
    finally:
        stream.synchronize()
        idle.append(stream)


@contextmanager
def _pooled() -> Iterator[None]:
    """Importing cuML or cuDF, as dask-cuda's workers do, swaps the pool for plain cudaMalloc.

    CuPy's `using_allocator` would make that import fail.
    """
    with _allocators_lock:
        _allocators.append(cupy.cuda.get_allocator())
        cupy.cuda.set_allocator(cupy.get_default_memory_pool().malloc)
    try:
        yield
    finally:
        with _allocators_lock:
            cupy.cuda.set_allocator(_allocators.pop())


def free_memory() -> int:
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free


def count() -> int:
    return cupy.cuda.runtime.getDeviceCount()


def describe() -> str:
    return _describe(cupy.cuda.runtime.getDevice())


@cache
def _describe(device: int) -> str:
    card = cupy.cuda.runtime.getDeviceProperties(device)
    memory = card["totalGlobalMem"] / 2**30
    return f"{card['name'].decode()}, sm_{card['major']}{card['minor']}, {memory:.0f} GiB"


def versions() -> dict[str, str]:
    def dotted(number: int) -> str:
        return f"{number // 1000}.{number % 1000 // 10}"

    return {
        "cupy": cupy.__version__,
        "cuda_driver": dotted(cupy.cuda.runtime.driverGetVersion()),
        "cuda_runtime": dotted(cupy.cuda.runtime.runtimeGetVersion()),
        "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
    }


def problem() -> str | None:
    """What keeps CuPy from running kernels, and the way out. Opens no context on a device."""
    try:
        count()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        return f"CuPy finds no usable GPU ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
    try:
        cupy.cuda.nvrtc.getVersion()
    except RuntimeError:
        return "CuPy finds no NVRTC compiler; install gpu-restore[cuda12] or gpu-restore[cuda13]"
    return None
