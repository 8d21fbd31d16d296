"""Drive slides side by side, so that one bad slide does not cost the rest of a cohort."""

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from gpu_restore.errors import BackendError, DeviceMemoryError, GpuRestoreError
from gpu_restore.executor.progress import Advance, bar
from gpu_restore.executor.executor import Runner

Item = TypeVar("Item")
Result = TypeVar("Result")
_SMALLEST_RETRY = 128


def attempt(work: Callable[..., Result], *arguments: object) -> tuple[Result | None, str]:
    """The result, or why there is none. Only faults that doom every slide are raised."""
    try:
        return work(*arguments), ""
    except (BackendError, CancelledError):
        raise
    except GpuRestoreError as error:
        return None, error.with_flags
    except Exception as error:  # a full disk, a dead worker, a user's own segmenter
        return None, f"{type(error).__name__}: {error}"


def attempt_each(
    work: Callable[[Item, Advance], Result],
    slides: Sequence[Item],
    shapes: Sequence[tuple[int, int]],
    runner: Runner,
    title: str,
    progress: bool,
) -> list[tuple[Result | None, str]]:
    """As `drive_each`, with the outcomes that `attempt` gives."""
    return drive_each(partial(attempt, work), slides, shapes, runner, title, progress)


def drive_each(
    work: Callable[[Item, Advance], Result],
    slides: Sequence[Item],
    shapes: Sequence[tuple[int, int]],
    runner: Runner,
    title: str,
    progress: bool,
) -> list[Result]:
    """`work` runs for every slide on a thread of the driver, and hands tasks to `runner`."""
    sizes = [height * width for height, width in shapes]
    # Enough slides at a time to keep all workers busy, but few, so that each finishes soon.
    tiles_each = max(1.0, statistics.median(sizes) / 2048**2)
    at_once = 1 + max(1, int(runner.workers / tiles_each))
    with bar(title, sum(sizes), progress) as shown, ThreadPoolExecutor(at_once) as drivers:

        def drive(slide: Item, size: int) -> Result:
            return work(slide, lambda share: shown.update(share * size))

        try:
            outcomes = list(drivers.map(drive, slides, sizes))
        except BaseException:
            runner.stopping.set()
            raise
        shown.update(shown.total - shown.n)
    return outcomes


def shrinking_tile(work: Callable[[int], Result], tile: int) -> tuple[Result, int]:
    """The work, and its tile: halved for as long as the GPU runs out of memory."""
    while True:
        try:
            return work(tile), tile
        except DeviceMemoryError:
            tile //= 2
            if tile < _SMALLEST_RETRY:
                raise
