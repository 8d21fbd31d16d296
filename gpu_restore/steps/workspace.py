"""Where a task leaves arrays for a later one, so that they never pass through the scheduler.

An array's name is a tuple of words and numbers, such as `("sums", *window)`. Codes come back as
arrays of the workspace's `backend`.
"""

import uuid
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.executor.executor import Executor

_CODES_IN_MEMORY = 64 << 20  # bytes of one slide's, on the CPU


@dataclass(frozen=True)
class OnDisk:
    """Files in a work folder, which every worker of a cluster can reach."""

    folder: Path
    prefix: str = field(default_factory=lambda: uuid.uuid4().hex)
    backend: Backend = field(default=Backend("numpy"))

    def save(self, name: tuple, array: np.ndarray) -> None:
        np.save(self._path(name), array)

    def load(self, name: tuple) -> np.ndarray:
        """Read-only. It holds a file open, so copy a part that is to be kept."""
        return np.load(self._path(name), mmap_mode="r")

    def save_codes(self, name: tuple, codes: np.ndarray) -> None:
        self._path(name).write_bytes(pa.compress(codes.data.cast("B"), "lz4_raw"))

    def load_codes(self, name: tuple, shape: tuple[int, int]) -> np.ndarray:
        plain = pa.decompress(self._path(name).read_bytes(), 4 * shape[0] * shape[1], "lz4_raw")
        return np.frombuffer(plain, np.uint32).reshape(shape)

    def _path(self, name: tuple) -> Path:
        return self.folder / f"{'-'.join(map(str, (self.prefix, *name)))}.npy"


@dataclass(frozen=True)
class InMemory:
    """For tasks in this process. With `cuda` the codes stay on the GPU."""

    backend: Backend
    arrays: dict[tuple, Array] = field(default_factory=dict)

    def save(self, name: tuple, array: Array) -> None:
        self.arrays[name] = array

    def load(self, name: tuple) -> Array:
        return self.arrays[name]

    def save_codes(self, name: tuple, codes: Array) -> None:
        self.save(name, codes)

    def load_codes(self, name: tuple, shape: tuple[int, int]) -> Array:
        return self.load(name)


Workspace = OnDisk | InMemory


def workspace_for(shape: tuple[int, int], executor: Executor, folder: Path) -> Workspace:
    """Memory, if the codes of a slide of that shape take little of it."""
    backend = executor.backend
    if not executor.is_cluster:
        room = backend.device.free_memory() // 8 if backend.name == "cuda" else _CODES_IN_MEMORY
        if 4 * shape[0] * shape[1] <= room:
            return InMemory(backend)
    return OnDisk(folder)
