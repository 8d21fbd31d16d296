"""Work on slides side by side, in such a way that a bad one does not cost the rest of a cohort."""

import statistics
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError

from tqdm import tqdm

from gpu_restore.backends.protocol import Item, Result
from gpu_restore.errors import BackendError, DeviceMemoryError, GpuRestoreError
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance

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


def each_slide(
    work: Callable[[Item, Advance], Result],
    slides: Sequence[Item],
    shapes: Sequence[tuple[int, int]],
    executor: Executor,
    shown: tqdm,
) -> list[Result]:
    """`work` for every slide, on this process's threads. It reports to the bar that is `shown`.

    At least two slides are under way, so that one's cells are judged while the next one's pixels
    are read. There are more only if the workers would be idle, since a kill loses every unfinished
    slide. Even a large slide keeps only about four workers busy, because of its serial stages.
    """
    sizes = [height * width for height, width in shapes]
    tiles_each = max(1.0, statistics.median(sizes) / 2048**2)

    def drive(place: int) -> Result:
        try:
            return work(slides[place], lambda part: shown.update(part * sizes[place] / total))
        except BaseException:
            executor.stopping.set()
            raise

    total, at_once = sum(sizes), 1 + max(1, int(executor.workers / min(tiles_each, 4)))
    return executor.map(drive, range(len(slides)), at_once=at_once)


def shrinking_tile(work: Callable[[int], Result], tile: int) -> tuple[Result, int]:
    """The work, and its tile: halved for as long as the GPU runs out of memory."""
    while True:
        try:
            return work(tile), tile
        except DeviceMemoryError:
            tile //= 2
            if tile < _SMALLEST_RETRY:
                raise
