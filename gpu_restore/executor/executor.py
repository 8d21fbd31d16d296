"""Run functions as tasks: on threads here, on processes and clusters in the files beside it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from gpu_restore.backends import Backend
from gpu_restore.errors import BackendError, DeviceMemoryError
from gpu_restore.executor.heap import hand_back_freed_memory
from gpu_restore.executor.progress import Advance, ignore
from gpu_restore.executor.self_check import check_backend
from gpu_restore.threads import allowing

_SURELY_FREE = 1 << 30
Item = TypeVar("Item")
Result = TypeVar("Result")


class Runner(ABC):
    """Workers that any number of driver threads can share."""

    shares_memory = False  # whether tasks run in this process

    def __init__(self, backend: Backend, workers: int) -> None:
        self.backend = backend
        self.workers = workers
        self.stopping = threading.Event()  # set it to drop the tasks that have not begun
        self.device = self.call(_describe, backend)  # a device that fails its check fails here

    @property
    def map_backend(self) -> Backend:
        """The backend that the tasks of `map` may use."""
        return self.backend

    def require_access(self, folder: Path) -> None:
        if not self.call(Path.is_dir, folder):
            raise BackendError(
                f"The cluster's workers cannot see {folder.parents[1]}; "
                "write the results to a disk that all nodes share."
            )

    def map(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        advance: Advance = ignore,
        at_once: int | None = None,
    ) -> list[Result]:
        """`function` of every item, in order. `advance` hears of each share that finishes."""
        if not items:
            advance(1.0)
            return []
        spare = self.spare_threads(min(len(items), at_once or len(items)))
        calls = [partial(_task, self.map_backend, spare, function, item) for item in items]
        return self._run(calls, partial(advance, 1 / len(items)), at_once)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """One call, on a worker."""
        task = partial(_task, self.backend, self.spare_threads(1), function, *arguments)
        return self._run([task], lambda: None, 1)[0]

    def spare_threads(self, tasks: int) -> int:
        """How many threads each of so many tasks may use, so that together they use all."""
        return max(1, self.workers // tasks)

    def fitting(self, tasks: int, size: float) -> int:
        """How many of these tasks, of so many bytes each, may run at once. It makes room."""
        if size * min(tasks, self.workers) <= _SURELY_FREE:
            return self.workers
        hand_back_freed_memory()
        if tasks == 1:  # spares one large slide the slow import below
            return 1
        from distributed.system import MEMORY_LIMIT  # it knows a container's and a job's limits

        return int(max(1, min(self.workers, MEMORY_LIMIT // 2 // size)))

    @abstractmethod
    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list: ...

    def _feed(
        self, submit: Callable[..., Future], calls: Sequence, done: Callable, at_once: int | None
    ) -> list:
        """Give a local pool the calls, a few at a time. `done` gets each result as it comes."""
        futures: list[Future] = []
        running: set[Future] = set()

        def wait_until(most: int) -> None:
            while len(running) > most:
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    running.remove(future)
                    done(future.result())

        try:
            for call in calls:
                # A few more than the workers, so that none waits for this thread between tasks.
                wait_until(at_once - 1 if at_once else self.workers + self.workers // 4)
                if self.stopping.is_set():
                    raise CancelledError
                futures.append(submit(call))
                running.add(futures[-1])
            wait_until(0)
        finally:
            wait(running)  # after a failure, nothing may still be writing
        return [future.result() for future in futures]


class ThreadRunner(Runner):
    """It starts at once and opens no port."""

    shares_memory = True

    def __init__(self, backend: Backend, workers: int, pool: ThreadPoolExecutor) -> None:
        self._pool = pool
        super().__init__(backend, workers)

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        return self._feed(self._pool.submit, calls, lambda _: done(), at_once)


def _describe(backend: Backend) -> str:
    return backend.device.describe()


def _task(
    backend: Backend, threads: int, function: Callable[..., Result], *arguments: Any
) -> Result:
    try:
        check_backend(backend)
        with backend.device.task(), allowing(threads):
            return function(*arguments)
    except MemoryError as error:  # CuPy raises a subclass, and cuML the class itself
        reason = str(error)
    # Our own class, because the driver of a cluster may have no CuPy to unpickle theirs. Not
    # chained to theirs, whose traceback holds the very arrays that the next try needs room for.
    raise DeviceMemoryError(f"Out of memory on {backend.device.describe()}: {reason}")
