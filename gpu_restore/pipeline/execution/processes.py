"""Worker processes for cohorts of many slides.

Some tenths of a second for each slide are Python's own work, which threads can only take in turns.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ProcessPoolExecutor
from typing import Any

from gpu_restore.backends import Backend
from gpu_restore.pipeline.execution.runner import Result, Runner
from gpu_restore.pipeline.execution.worker_start import start_worker
from gpu_restore.threads import blocks

# With fewer slides, starting the processes takes longer than they save. A few cores save less.
FEWEST_SLIDES, FEWEST_ON_FEW_CORES, _FEW_CORES = 20, 64, 3
# A larger slide gains more from a GPU, or from all threads, than Python's share of it costs.
_FEW_PIXELS, _FEW_PIXELS_PER_WORKER = 4096**2, 1024**2
_PROCESS_BYTES = 500e6  # its libraries and a slide
_BATCHES = 4  # for each worker: what the tasks share is sent once with each batch
# Opening a GPU in every process would take longer than all that it could do there.
_ON_CPU = Backend("numpy")


class Processes(Runner):
    """They start when they are first given work. Single calls go to `otherwise`."""

    def __init__(self, otherwise: Runner) -> None:
        self.otherwise = otherwise
        self.backend, self.workers = otherwise.backend, otherwise.workers
        self.device, self.stopping = otherwise.device, otherwise.stopping
        self._pool: ProcessPoolExecutor | None = None
        self._lock = threading.Lock()

    @property
    def map_backend(self) -> Backend:
        return _ON_CPU

    def small(self, shapes: Mapping[str, tuple[int, int]]) -> set[str]:
        """Those of some slides that are best measured by `alone`."""
        most = min(_FEW_PIXELS, self.workers * _FEW_PIXELS_PER_WORKER)
        names = {name for name, (height, width) in shapes.items() if height * width <= most}
        return names if self._are_worth_starting(len(names)) else set()

    def runner_for(self, slides: int) -> Runner:
        """For tasks that need nothing but the results folder and the images' files."""
        return self if self._are_worth_starting(slides) else self.otherwise

    def alone(self, function: Callable[..., Result], *arguments: Any) -> Result:
        """`function(runner, *arguments)` in one process, with a runner that stays in it."""
        return self._submit(_call_alone, function, *arguments).result()

    def close(self) -> None:
        if self._pool:
            self._lifeline.close()
            self._pool.shutdown()

    def _are_worth_starting(self, slides: int) -> bool:
        fewest = FEWEST_SLIDES if self.workers > _FEW_CORES else FEWEST_ON_FEW_CORES
        return slides >= fewest and self.otherwise.shares_memory and self.workers > 1

    def _submit(self, *task: Any) -> Future:
        if self.stopping.is_set():
            raise CancelledError
        with self._lock:
            if not self._pool:
                from joblib.externals.loky.backend import get_context

                context = get_context("loky")  # "spawn" would run the user's script again
                theirs, self._lifeline = context.Pipe(duplex=False)
                count = self.fitting(self.workers, _PROCESS_BYTES)
                self._pool = ProcessPoolExecutor(count, context, start_worker, (theirs,))
        return self._pool.submit(*task)

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        if len(calls) == 1 or (at_once or self.workers) < self.workers:
            return self.otherwise._run(calls, done, at_once)
        size = -(-len(calls) // (_BATCHES * self.workers))
        found = []
        for batch in [self._submit(_call_all, calls[some]) for some in blocks(len(calls), size)]:
            for result in batch.result():
                found.append(result)
                done()
        return found


class _OnThisThread(Runner):
    shares_memory = True

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        return _call_all(calls)


def _call_alone(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(_OnThisThread(_ON_CPU, 1), *arguments)


def _call_all(calls: Sequence[Callable]) -> list:
    return [call() for call in calls]
