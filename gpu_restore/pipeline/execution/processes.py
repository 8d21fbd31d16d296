"""Worker processes for cohorts of many small slides.

Such a slide's thresholds and report are mostly Python's own work, which threads take in turns.
"""

import signal
from collections.abc import Callable, Sequence

from gpu_restore.backends import Backend
from gpu_restore.heap import keep_freed_memory
from gpu_restore.io.records import SlideRecord
from gpu_restore.pipeline.execution.runner import Runner, ThreadRunner
from gpu_restore.threads import blocks

FEWEST_SLIDES = 64  # with fewer, starting the processes takes longer than they save
_SMALL = 20_000  # cells
_BATCHES = 4  # for each worker: what the tasks share is sent once with each batch
_IDLE_SECONDS = 10


def runner_for(records: Sequence[SlideRecord], runner: Runner) -> Runner:
    """For tasks that need nothing but the results folder and the images' files."""
    is_many = sum(record.cells < _SMALL for record in records) >= FEWEST_SLIDES
    on_threads = isinstance(runner, ThreadRunner) and runner.workers > 1
    return _ProcessRunner(runner) if is_many and on_threads else runner


class _ProcessRunner(Runner):
    def __init__(self, threads: Runner) -> None:
        self._threads = threads
        super().__init__(threads.backend, threads.workers)

    @property
    def map_backend(self) -> Backend:
        """Opening a GPU in every process would take longer than all that it could do there."""
        return Backend("numpy")

    def _run(self, calls: Sequence[Callable], done: Callable, at_once: int | None) -> list:
        if len(calls) == 1 or (at_once or self.workers) < self.workers:
            return self._threads._run(calls, done, at_once)
        from joblib import Parallel, delayed, parallel_config

        size = -(-len(calls) // (_BATCHES * self.workers))
        batches = (delayed(_call_all)(calls[some]) for some in blocks(len(calls), size))
        settings = {"initializer": _start_worker, "idle_worker_timeout": _IDLE_SECONDS}
        found = []
        with parallel_config("loky", inner_max_num_threads=1, max_nbytes=None, **settings):
            for batch in Parallel(self.workers, batch_size=1, return_as="generator")(batches):
                for result in batch:
                    found.append(result)
                    done()
        return found


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers itself
    keep_freed_memory()


def _call_all(calls: Sequence[Callable]) -> list:
    return [call() for call in calls]
