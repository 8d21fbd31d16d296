"""Workers in other processes: a user's Dask cluster, or one worker per local GPU."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError

from gpu_restore.backends import Backend, get_backend
from gpu_restore.errors import BackendError, InputWarning
from gpu_restore.executor.heap import keep_freed_memory
from gpu_restore.executor.executor import Runner

_CONNECT_SECONDS = 10
_PATIENCE_SECONDS = 30  # after the last worker has gone; a restart takes a few
_MOST_TOGETHER = 8
_LOOPBACK = "127.0.0.1"


class _Distributed(Runner):
    def __init__(self, client: Client, backend: str) -> None:
        self._client, self._last_seen = client, time.monotonic()
        if not self._ask(client.nthreads):
            message = "The Dask cluster has no worker yet; waiting for the first."
            warnings.warn(message, InputWarning, stacklevel=1)
        # The workers choose: a login node has no GPU, though its cluster has.
        chosen = self._ask(client.submit(get_backend, backend, pure=False).result)
        super().__init__(chosen, self._threads())

    def _ask(self, question: Callable) -> Any:
        """The answer, or a clear message in place of the many errors of a lost connection."""
        try:
            if self._client.status == "running":
                return question()
        except (CommClosedError, FutureCancelledError):
            pass
        except Exception:
            if self._client.status == "running":
                raise
        raise BackendError(
            "The Dask scheduler is gone. Start it and run again; finished slides are kept."
        )

    def _threads(self) -> int:
        by_worker = self._ask(self._client.nthreads).values()
        self._in_one_process = min(by_worker, default=1)
        if threads := sum(by_worker):
            self._last_seen = time.monotonic()
        elif time.monotonic() - self._last_seen > _PATIENCE_SECONDS:
            raise BackendError(
                f"The Dask cluster has had no worker for {_PATIENCE_SECONDS} s. See their logs, "
                "start some and run again; finished slides are kept."
            )
        return max(1, threads)

    def spare_threads(self, tasks: int) -> int:
        return min(self._in_one_process, super().spare_threads(tasks))

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        # Tasks go out a few at a time, so the scheduler's graph stays small for any slide.
        # `at_once` guards one process's memory; a cluster's workers have their own.
        self._last_seen = time.monotonic()
        if len(calls) > 1:
            self.workers = self._threads()
        results: list = [None] * len(calls)
        finished: SimpleQueue = SimpleQueue()
        running: dict[Any, int] = {}
        sent = 0
        try:
            while running or sent < len(calls):
                if self.stopping.is_set():
                    raise CancelledError
                while sent < len(calls) and len(running) < 2 * self.workers:
                    # Neighbours share a task, which spares the scheduler and lets them share
                    # chunks; fewer towards the end, so that the workers finish together.
                    share = (len(calls) - sent) // (2 * self.workers)
                    together = min(max(1, share), _MOST_TOGETHER)
                    some = calls[sent : sent + together]
                    future = self._ask(partial(self._client.submit, _call, some, pure=False))
                    running[future] = sent
                    future.add_done_callback(finished.put)
                    sent += together
                try:
                    future = finished.get(timeout=1)
                except Empty:
                    self.workers = self._threads()  # the cluster may have grown, or died
                    continue
                try:
                    values = self._ask(future.result)
                except KilledWorker as error:
                    raise ChildProcessError(
                        f"Workers died on one task, last {error.last_worker.address}; "
                        "see their logs, and give them more memory"
                    ) from None
                for index, value in enumerate(values, running.pop(future)):
                    results[index] = value
                    done()
        finally:
            for future in running:
                future.release()
        return results


@contextmanager
def connect(scheduler: Any, backend: str) -> Iterator[Runner]:
    """`scheduler` is an address, a cluster or a `Client`; a user's client is left open."""
    with ExitStack() as stack:
        client = scheduler
        if not isinstance(client, Client):
            try:
                client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise BackendError(
                    f"No Dask scheduler answers at {scheduler} ({error}); check --scheduler."
                ) from None
            stack.callback(client.close)
        yield _Distributed(client, backend)


@contextmanager
def one_worker_per_gpu(backend: Backend, threads: int) -> Iterator[Runner]:
    try:
        from dask_cuda import LocalCUDACluster
    except ModuleNotFoundError:
        raise BackendError(
            "Several GPUs need dask-cuda: install the cuda12 or cuda13 extra, "
            "or choose one GPU with CUDA_VISIBLE_DEVICES."
        ) from None
    with (
        LocalCUDACluster(
            threads_per_worker=max(1, threads // backend.device.count()),
            host=_LOOPBACK,
            # Even without a dashboard each process serves HTTP, by default to everyone.
            scheduler_kwargs={"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"},
        ) as cluster,
        connect(cluster, backend.name) as workers,
    ):
        yield workers


def _call(functions: Sequence[Callable]) -> list:
    keep_freed_memory()
    return [function() for function in functions]
