"""Where a backend's arrays live."""

from typing import Any, Protocol

import numpy as np

from gpu_restore.backends.protocol import Array


class DeviceOps(Protocol):
    xp: Any  # the array module: numpy or cupy

    def to_device(self, array: Array) -> Array:
        """A C-contiguous array of this backend; no copy if it already is one."""

    def to_host(self, array: Array) -> np.ndarray: ...

    def describe(self) -> str:
        """The processor or card, in words."""
