"""Workers in other processes, and how tasks are fed to them."""

import os
import signal
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ProcessPoolExecutor
from functools import partial
from multiprocessing.connection import Connection, Pipe
from queue import Empty, SimpleQueue
from typing import Any

from joblib.externals.loky.backend import get_context
from threadpoolctl import threadpool_limits

from gpu_restore.backends import Backend
from gpu_restore.executor.heap import keep_freed_memory
from gpu_restore.executor.progress import Advance

_MOST_TOGETHER = 8  # items in one task


class Remote(ABC):
    backend = Backend("numpy")  # the workers' own
    threads_each = 1

    @abstractmethod
    def count(self) -> int:
        """How many tasks can run at once, now."""

    @abstractmethod
    def submit(self, call: Callable[[], list]) -> Any:
        """Start a task, and return its future."""

    @abstractmethod
    def close(self) -> None: ...

    def result(self, future: Any) -> list:
        return future.result()

    def cancel(self, future: Any) -> None:
        future.cancel()

    def map(
        self,
        function: Callable,
        items: Sequence,
        advance: Advance,
        at_once: int | None,
        stopping: threading.Event,
    ) -> list:
        """Tasks go out a few at a time, so a scheduler's queue stays short for any slide."""
        results: list = [None] * len(items)
        finished: SimpleQueue = SimpleQueue()
        running: dict[Any, int] = {}
        errors: list[Exception] = []
        sent, workers = 0, self.count() if len(items) > 1 else 1
        try:
            while running or sent < len(items):
                if stopping.is_set():
                    raise CancelledError
                while sent < len(items) and len(running) < min(2 * workers, at_once or len(items)):
                    # Neighbours share a task, and so their chunks. Towards the end there are
                    # fewer in each, so that the workers finish together.
                    together = min(max(1, (len(items) - sent) // (2 * workers)), _MOST_TOGETHER)
                    future = self.submit(partial(_run, function, items[sent : sent + together]))
                    running[future] = sent
                    future.add_done_callback(finished.put)
                    sent += together
                try:
                    future = finished.get(timeout=1)
                except Empty:
                    workers = self.count()  # a cluster may have grown, or died
                    continue
                first = running.pop(future)
                try:
                    for index, value in enumerate(self.result(future), first):
                        results[index] = value
                        advance(1 / len(items))
                except Exception as error:
                    errors.append(error)
                    sent = len(items)  # send no more, but wait for those that may be writing
        finally:
            for future in running:
                self.cancel(future)
        if errors:
            raise errors[0]
        return results


class Processes(Remote):
    """On this machine. They use no GPU, since opening it in each would cost more than it saves."""

    def __init__(self, workers: int) -> None:
        self._workers, (theirs, self._lifeline) = workers, Pipe(duplex=False)
        # Unlike the standard library's own, loky's processes do not run the user's script again.
        self._pool = ProcessPoolExecutor(workers, get_context("loky"), _start_worker, (theirs,))
        self._results = self._pool._result_queue._writer  # type: ignore[attr-defined]

    def count(self) -> int:
        return self._workers

    def submit(self, call: Callable[[], list]) -> Any:
        return self._pool.submit(call)

    def cancel(self, future: Any) -> None:
        """Python 3.11's pool fails on a cancelled future when its processes end."""

    def close(self) -> None:
        self._lifeline.close()
        # Else the pool waits for ever for the rest of a result that a process was sending.
        self._results.close()
        self._pool.shutdown()


def _start_worker(lifeline: Connection) -> None:
    """When the command ends or is killed, its end of `lifeline` closes, and this process ends."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    # For the libraries that are not loaded yet, Arrow among them.
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")})

    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _run(function: Callable, items: Sequence) -> list:
    keep_freed_memory()
    return [function(item) for item in items]
