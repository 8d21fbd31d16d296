"""Choose where a command's tasks run: on threads, on every GPU of this machine, or on a cluster."""

import math
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from numbers import Integral
from typing import Any

import pyarrow as pa
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from gpu_restore.backends import get_backend
from gpu_restore.errors import InputError
from gpu_restore.executor.executor import Executor
from gpu_restore.io.images.image import Image

_OPENING_SECONDS = 2.5  # CuPy's import, the device's context and its self-check
_SAVED_PER_PIXEL, _SAVED_PER_BYTE = 100e-9, 1.5e-9  # CPU seconds of segmenting, and of decoding
_lock, _limits, _commands = threading.Lock(), ExitStack(), list[int]()


@contextmanager
def open_executor(
    backend: str = "auto",
    workers: int | None = None,
    scheduler: Any = None,
    local: bool = False,
    images: Sequence[Image] = (),
) -> Iterator[Executor]:
    """`local` keeps the tasks in this process, for arrays that are held in its memory.

    `auto` takes the GPU only if that is faster for the `images`. It never is for tables.
    """
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"--workers must be a whole number from 1 up, not {workers}.")
    if scheduler is not None and local:
        raise InputError("Data in memory cannot go to a cluster; save it, or drop the scheduler.")
    threads = int(workers or cpu_count())  # it knows a container's and a job's limits
    if backend == "auto" and scheduler is None and not _gains_from_gpu(images, threads):
        backend = "numpy"
    with ExitStack() as stack:
        stack.enter_context(_libraries_limited(threads))
        gpus = 1 if local or scheduler is not None else get_backend(backend).device.count()
        if scheduler is None and gpus < 2:
            executor = Executor(get_backend(backend), threads)
        else:
            from gpu_restore.executor.dask_cluster import DaskWorkers, one_worker_per_gpu

            if scheduler is None:
                scheduler = stack.enter_context(one_worker_per_gpu(max(1, threads // gpus)))
            cluster = DaskWorkers(scheduler, backend)
            executor = Executor(cluster.backend, cluster.count(), cluster)
        yield stack.enter_context(closing(executor))


@contextmanager
def _libraries_limited(threads: int) -> Iterator[None]:
    """The limits are the whole process's, so of commands that overlap, the last one lifts them."""
    with _lock:
        _commands.append(threads)
        # Our threads use every core already, and those of BLAS would spin against them.
        _limits.enter_context(threadpool_limits(1, "blas"))
        _limits.callback(pa.set_cpu_count, pa.cpu_count())
        pa.set_cpu_count(threads)  # the image readers give TensorStore the same number
    try:
        yield
    finally:
        with _lock:
            _commands.remove(threads)
            if not _commands:
                _limits.close()


def _gains_from_gpu(images: Sequence[Image], threads: int) -> bool:
    saved = sum(
        math.prod(image.shape)
        * (_SAVED_PER_PIXEL + _SAVED_PER_BYTE * len(image.channels) * image.dtype.itemsize)
        for image in images
    )
    return saved / threads > _OPENING_SECONDS or any(image.on_gpu for image in images)
