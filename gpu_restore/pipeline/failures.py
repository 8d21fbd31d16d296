"""One bad slide must not cost the rest of a cohort."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from typing import TypeVar

from gpu_restore.errors import BackendError, GpuRestoreError

Result = TypeVar("Result")


def attempt(work: Callable[[], Result]) -> tuple[Result | None, str]:
    """The result, or why there is none. Only faults that doom every slide are raised."""
    try:
        return work(), ""
    except (BackendError, CancelledError):
        raise
    except GpuRestoreError as error:
        return None, str(error)
    except Exception as error:  # a full disk, a dead worker, a user's own segmenter
        return None, f"{type(error).__name__}: {error}"
