"""The one way to run work in parallel. Stages are handed an `Executor`, and call its methods."""

from __future__ import annotations

import math
import multiprocessing
import operator
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import psutil

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Item, Map, Result
from gpu_restore.errors import DeviceMemoryError
from gpu_restore.executor.progress import Advance, ignore
from gpu_restore.executor.remote import Processes, Remote
from gpu_restore.executor.self_check import check_backend

_WORTH_THREADS = 20_000  # cells; with fewer, threads mostly wait for Python's lock
_SIDE_BY_SIDE = 2000, 100_000  # cells in a sample; several larger ones would take much memory
_MOST_AHEAD = 6  # results that wait in memory
# With fewer small slides, starting the processes takes longer than they save.
FEWEST_SLIDES, FEWEST_ON_FEW_CORES, _FEW_CORES = 20, 64, 3
_PROCESS_BYTES = 500e6  # its libraries and a slide
_BYTES_PER_THREAD = 330e6  # for slides' values, so that memory does not grow with the cohort
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


class Executor:
    """A pool of threads, and perhaps `remote` workers in other processes.

    A task may call `map` itself. Its thread then works through those items, and idle threads join
    in. So slides, their tiles and their markers share the same `workers` threads. An executor that
    is sent to a remote worker arrives as that process's own threads.
    """

    def __init__(self, backend: Backend, workers: int, remote: Remote | None = None) -> None:
        self.backend, self.workers, self.remote = backend, workers, remote
        self.stopping = threading.Event()  # once set, no task begins
        # With remote workers these threads only wait, and a spare one keeps a task in the queue.
        self._threads = workers + bool(remote)
        self._pool = ThreadPoolExecutor(self._threads, "gpu_restore")
        # The thread that made the executor runs no tasks, so that it is free to notice Ctrl-C.
        self._owner: int | None = threading.get_ident()
        self._on_processes: Executor | None = None

    def __reduce__(self) -> tuple:
        if not self.remote:  # a scheduler passes on the copy that it was sent
            return _in_worker, (self.backend, self.workers)
        return _in_worker, (self.remote.backend, self.remote.threads_each)

    def map(
        self,
        function: Callable[[Item], Result],
        items: Iterable[Item],
        advance: Advance = ignore,
        at_once: int | None = None,
    ) -> list[Result]:
        """`function` of every item, in order, on this process's threads."""
        waiting = deque(enumerate(items))
        results: list = [None] * len(waiting)
        errors: list[BaseException] = []

        def work() -> None:
            while not errors:
                try:
                    index, item = waiting.popleft()
                except IndexError:
                    return
                try:
                    results[index] = self._task(function, item)
                    advance(1 / len(results))
                except BaseException as error:
                    errors.append(error)

        helps = threading.get_ident() != self._owner
        threads = min(len(results), self._threads, at_once or len(results))
        helpers: list[Future] = []
        try:
            helpers.extend(self.offer(work) for _ in range(threads - helps))
            work() if helps else wait(helpers)
        except (KeyboardInterrupt, SystemExit):  # a script's handler of SIGTERM raises the latter
            self.stopping.set()
            raise
        finally:
            _withdraw(helpers)
        if errors:
            raise next((e for e in errors if not isinstance(e, CancelledError)), errors[0])
        if not results:
            advance(1.0)
        return results

    def map_for(self, cells: int) -> Map:
        """`map` for the parts of one sample, or the built-in one if it is too small to gain."""
        return self.map if cells >= _WORTH_THREADS else map

    def map_across(self, cells: int, samples: int) -> Map:
        """`ahead` for the samples of one slide, if they are neither too small nor too large."""
        is_worth = samples > 1 and _SIDE_BY_SIDE[0] <= cells / samples <= _SIDE_BY_SIDE[1]
        return self.ahead if is_worth else map

    def ahead(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """As `map`, for large results that are used one by one while the next few are made."""
        if self.workers == 1:
            yield from map(function, items)
            return
        coming: deque[tuple[Item, Future]] = deque()

        def first() -> Result:
            for place, (item, future) in enumerate(list(coming)):
                if not coming[0][1].done() and future.cancel():  # no other thread has begun it
                    coming[place] = item, Future()
                    coming[place][1].set_result(function(item))
            return coming.popleft()[1].result()

        try:
            for item in items:
                coming.append((item, self.offer(partial(self._task, function, item))))
                if len(coming) > min(self.workers, _MOST_AHEAD):
                    yield first()
            while coming:
                yield first()
        finally:
            _withdraw([future for _, future in coming])

    def distribute(
        self,
        function: Callable[[Item], Result],
        items: Sequence[Item],
        advance: Advance = ignore,
        memory: float = 0,
    ) -> list[Result]:
        """As `map`, but on the remote workers if there are any, so all must pickle.

        A task holds about `memory` bytes, and no more run at once than fit in the threads' share.
        """
        at_once = None
        if memory and not self.is_cluster:
            at_once = _fitting(memory, _BYTES_PER_THREAD * max(self.workers, 4))
        if self.remote and items:
            with suppress(BrokenExecutor):  # a process has died, perhaps for want of memory
                task = partial(self._task, function)
                return self.remote.map(task, items, advance, at_once, self.stopping)
        return self.map(function, items, advance, at_once)

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`distribute` for one call."""
        return self.distribute(operator.call, [partial(function, *arguments)])[0]

    @property
    def is_cluster(self) -> bool:
        return bool(self.remote) and not isinstance(self.remote, Processes)

    def for_small_slides(self, count: int) -> Executor:
        """One with a process for each worker if there are many such slides, and else this one.

        Python's overhead for each slide holds its global lock, so threads would take turns.
        """
        fewest = FEWEST_SLIDES if self.workers > _FEW_CORES else FEWEST_ON_FEW_CORES
        in_a_pool = multiprocessing.current_process().daemon  # which may start no others
        if count < fewest or self.remote or self.workers == 1 or in_a_pool:
            return self
        if not self._on_processes:
            workers = min(self.workers, _fitting(_PROCESS_BYTES))
            self._on_processes = Executor(self.backend, workers, Processes(workers))
            self._on_processes.stopping = self.stopping
        return self._on_processes

    def close(self) -> None:
        if self._on_processes:
            self._on_processes.close()
        if self.remote:
            self.remote.close()
        self._pool.shutdown()

    def offer(self, call: Callable[[], Any]) -> Future:
        """Have the next idle thread do this."""
        held = [call]  # a cancelled task stays in the pool's queue, so it must let go of its arrays
        future = self._pool.submit(lambda: held[0]())
        future.add_done_callback(lambda _: held.clear())
        return future

    def _task(self, function: Callable[[Item], Result], item: Item) -> Result:
        if self.stopping.is_set():
            raise CancelledError
        try:
            check_backend(self.backend)
            with self.backend.device.task():
                return function(item)
        except MemoryError as error:  # CuPy raises a subclass, and cuML the class itself
            reason = str(error)
        # Our own class, because a cluster's driver may have no CuPy to unpickle theirs. It is not
        # chained to theirs, whose traceback holds the arrays that the next try needs room for.
        raise DeviceMemoryError(f"Out of memory on {self.backend.device.describe()}: {reason}")


@cache
def _in_worker(backend: Backend, threads: int) -> Executor:
    executor = Executor(backend, threads)
    executor._owner = None
    return executor


def _withdraw(futures: list[Future]) -> None:
    """Cancel those that have not begun, and wait for the others: they may still be writing."""
    wait([future for future in futures if not future.cancel()])


def _fitting(size: float, most: float = math.inf) -> int:
    """How many tasks fit in `most` bytes, and in half of what machine, container and job allow."""
    limits = [psutil.virtual_memory().total, 2 * most]
    with suppress(AttributeError):  # only Linux has the limit that SLURM sets
        limits.append(psutil.Process().rlimit(psutil.RLIMIT_RSS)[1])
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return max(1, int(min(limit for limit in limits if limit > 0) / 2 / size))
