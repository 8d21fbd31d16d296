"""Worker processes for cohorts of many small slides.

Some tenths of a second for each slide are Python's own work, which threads can only take in turns.
"""

import math
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import BrokenExecutor, CancelledError, Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor, process_executor

from gpu_restore.backends import Backend
from gpu_restore.executor.heap import keep_freed_memory
from gpu_restore.io.results.records import SlideRecord
from gpu_restore.executor.executor import Result, Runner
from gpu_restore.threads import blocks

# With fewer slides, starting the processes takes longer than they save. A few cores save less.
FEWEST_SLIDES, FEWEST_ON_FEW_CORES, _FEW_CORES = 20, 64, 3
# A larger slide gains more from a GPU, or from all threads, than Python's share of it costs.
_FEW_PIXELS, _FEW_PIXELS_PER_WORKER, _FEW_CELLS = 4096**2, 1024**2, 200_000
_PROCESS_BYTES = 500e6  # its libraries and a slide
_BATCHES = 4  # for each worker: what the tasks share is sent once with each batch
_ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")}
# Opening a GPU in every process would take longer than all that it could do there.
_ON_CPU = Backend("numpy")


class Processes(Runner):
    """They start when they are first given work. Single calls go to `otherwise`.

    So does all work once a process has died, as for want of memory; threads need less.
    """

    def __init__(self, otherwise: Runner) -> None:
        self.otherwise = otherwise
        self.backend, self.workers = otherwise.backend, otherwise.workers
        self.device, self.stopping = otherwise.device, otherwise.stopping
        self._pool: Any = None
        self._is_closed = False
        self._lock = threading.Lock()

    @property
    def map_backend(self) -> Backend:
        return _ON_CPU

    def small(self, shapes: Mapping[str, tuple[int, int]]) -> set[str]:
        """Those of some slides that are best measured by `alone`."""
        most = min(_FEW_PIXELS, self.workers * _FEW_PIXELS_PER_WORKER)
        names = {name for name, (height, width) in shapes.items() if height * width <= most}
        return names if self._are_worth_starting(len(names)) else set()

    def runner_for(self, records: Sequence[SlideRecord]) -> Runner:
        """For tasks that need nothing but the results folder and the images' files."""
        small = sum(record.cells < _FEW_CELLS for record in records)
        return self if self._are_worth_starting(small) else self.otherwise

    def alone(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(runner, *arguments)` in one process, with a runner that stays in it."""
        with suppress(BrokenExecutor):
            return self._submit(_call_alone, function, *arguments).result()
        self.close()
        return function(self.otherwise, *arguments)

    def close(self) -> None:
        with self._lock:
            if self._pool and not self._is_closed:
                self._pool.shutdown(kill_workers=True)
                self._lifeline.close()
            self._is_closed = True

    def _are_worth_starting(self, slides: int) -> bool:
        fewest = FEWEST_SLIDES if self.workers > _FEW_CORES else FEWEST_ON_FEW_CORES
        return slides >= fewest and self.otherwise.shares_memory and self.workers > 1

    def _submit(self, *task: Any) -> Future:
        if self.stopping.is_set():
            raise CancelledError
        with self._lock:
            if self._is_closed:
                raise BrokenExecutor
            if not self._pool:
                theirs, self._lifeline = Pipe(duplex=False)
                # Unlike the standard library's, these do not run the user's script again.
                self._pool = ProcessPoolExecutor(
                    self.fitting(self.workers, _PROCESS_BYTES),
                    initializer=_start_worker,
                    initargs=(theirs,),
                    env=_ONE_THREAD,
                )
            return self._pool.submit(*task)

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        if len(calls) == 1 or (at_once or self.workers) < self.workers:
            return self.otherwise._run(calls, done, at_once)
        size = -(-len(calls) // (_BATCHES * self.workers))
        batches = [calls[some] for some in blocks(len(calls), size)]
        with suppress(BrokenExecutor):
            submit = partial(self._submit, _call_all)
            found = self._feed(submit, batches, lambda batch: [done() for _ in batch], None)
            return [result for batch in found for result in batch]
        self.close()
        return self.otherwise._run(calls, lambda: None, at_once)


class _OnThisThread(Runner):
    shares_memory = True

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        return _call_all(calls)


def _start_worker(lifeline: Connection) -> None:
    """If the command is killed, its end of `lifeline` closes, and this process ends too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers itself
    keep_freed_memory()
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf  # or it takes that memory for a leak

    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()


def _call_alone(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(_OnThisThread(_ON_CPU, 1), *arguments)


def _call_all(calls: Sequence[Callable]) -> list:
    return [call() for call in calls]
