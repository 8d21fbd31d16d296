"""Where a backend's arrays live."""

from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike

from gpu_restore.backends.protocol import Array


class DeviceOps(Protocol):
    xp: Any  # the array module: numpy or cupy

    def to_device(self, array: Array) -> Array:
        """A C-contiguous array of this backend; no copy if it already is one.

        A `host_buffer` is copied in the background, so never write to it afterwards.
        """

    def to_host(self, array: Array) -> np.ndarray:
        """A NumPy array. Waits for the work that this thread has queued."""

    def host_buffer(self, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        """Unset host memory to decode into, of the kind that reaches the device fastest.

        Take a new one for each block: they come from a pool, and return when it is safe.
        """

    def task(self) -> AbstractContextManager[None]:
        """Wraps a task, so that its work overlaps other threads' and is done when it ends."""

    def free_memory(self) -> int:
        """Bytes that this backend's arrays may still take."""

    def count(self) -> int:
        """How many devices there are."""

    def describe(self) -> str:
        """The processor or card, in words."""

    def versions(self) -> dict[str, str]:
        """The versions of what compiles and runs the kernels."""
