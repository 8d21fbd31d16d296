"""A user's Dask cluster, or one worker for each local GPU. Only this module imports Dask."""

import asyncio
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from distributed import Client, KilledWorker
from distributed.client import FutureCancelledError
from distributed.comm import CommClosedError, connect, parse_address

from gpu_restore.backends import get_backend
from gpu_restore.errors import BackendError, InputWarning
from gpu_restore.executor.remote import Remote

_CONNECT_SECONDS = 10
_PATIENCE_SECONDS = 30  # after the last worker has gone; a restart takes a few
_LOOPBACK = "127.0.0.1"


class DaskWorkers(Remote):
    def __init__(self, scheduler: Any, backend: str) -> None:
        """`scheduler` is an address, a cluster or a `Client`; a user's client is left open."""
        self._client, self._is_ours = scheduler, not isinstance(scheduler, Client)
        if self._is_ours:
            try:
                _knock(scheduler)
                self._client = Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False)
            except (OSError, ValueError) as error:
                raise BackendError(
                    f"No Dask scheduler answers at {scheduler} ({str(error) or 'timed out'}); "
                    "check --scheduler, which is not the dashboard's address."
                ) from None
        self._gone_since: float | None = None
        if not self._ask(self._client.nthreads):
            message = "The Dask cluster has no worker yet; waiting for the first."
            warnings.warn(message, InputWarning, stacklevel=1)
        # The workers choose: a login node has no GPU, though its cluster has.
        self.backend = self.result(self.submit(partial(get_backend, backend)))

    def count(self) -> int:
        by_worker = self._ask(self._client.nthreads).values()
        self.threads_each = min(by_worker, default=1)
        self._gone_since = None if by_worker else self._gone_since or time.monotonic()
        if self._gone_since and time.monotonic() - self._gone_since > _PATIENCE_SECONDS:
            raise BackendError(
                f"The Dask cluster has had no worker for {_PATIENCE_SECONDS} s. See their logs, "
                "start some and run again; finished slides are kept."
            )
        return max(1, sum(by_worker))

    def submit(self, call: Callable) -> Any:
        return self._ask(partial(self._client.submit, call, pure=False))

    def result(self, future: Any) -> Any:
        try:
            return self._ask(future.result)
        except KilledWorker as error:
            raise ChildProcessError(
                f"Workers died on one task, last {error.last_worker.address}; "
                "see their logs, and give them more memory"
            ) from None

    def close(self) -> None:
        if self._is_ours:
            self._client.close()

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


def _knock(scheduler: Any) -> None:
    """A `Client` waits for ever at a port that is open and no scheduler's, like the dashboard."""

    async def greet() -> None:
        async with asyncio.timeout(_CONNECT_SECONDS):
            await (await connect(scheduler, _CONNECT_SECONDS)).close()

    if isinstance(scheduler, str) and parse_address(scheduler)[0] == "tcp":
        with ThreadPoolExecutor(1) as own:  # a notebook's thread has an event loop already
            own.submit(asyncio.run, greet()).result()


def one_worker_per_gpu(threads_each: int) -> Any:
    try:
        from dask_cuda import LocalCUDACluster
    except ModuleNotFoundError:
        raise BackendError(
            "Several GPUs need dask-cuda: install the cuda12 or cuda13 extra, "
            "or choose one GPU with CUDA_VISIBLE_DEVICES."
        ) from None
    # Even without a dashboard each process serves HTTP, by default to everyone.
    scheduler = {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    return LocalCUDACluster(
        threads_per_worker=threads_each, host=_LOOPBACK, scheduler_kwargs=scheduler
    )
