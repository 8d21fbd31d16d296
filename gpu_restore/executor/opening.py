"""Choose where a command's tasks run: on threads, on every GPU of this machine, or on a cluster."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from gpu_restore.backends import get_backend
from gpu_restore.errors import InputError
from gpu_restore.executor.executor import Runner, ThreadRunner


@contextmanager
def open_runner(
    backend: str = "auto", workers: int | None = None, scheduler: Any = None, local: bool = False
) -> Iterator[Runner]:
    """Workers for one command. `local` keeps them in this process, for arrays held in memory."""
    if workers is not None and not (isinstance(workers, Integral) and workers >= 1):
        raise InputError(f"--workers must be a whole number from 1 up, not {workers}.")
    if scheduler is not None and local:
        raise InputError("Data in memory cannot go to a cluster; save it, or drop the scheduler.")
    threads = workers or cpu_count()  # it knows a container's and a job's limits
    if scheduler is not None:
        from gpu_restore.executor.dask_cluster import connect

        with connect(scheduler, backend) as cluster:
            yield cluster
        return
    chosen = get_backend(backend)
    if chosen.device.count() > 1 and not local:
        from gpu_restore.executor.dask_cluster import one_worker_per_gpu

        with one_worker_per_gpu(chosen, threads) as cluster:
            yield cluster
        return
    with (
        # Our own threads use every core already, and those of BLAS would spin against them.
        threadpool_limits(1, "blas"),
        ThreadPoolExecutor(threads, thread_name_prefix="gpu_restore") as pool,
    ):
        yield ThreadRunner(chosen, threads, pool)
