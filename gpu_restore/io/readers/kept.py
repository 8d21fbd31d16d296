"""Decoded chunks that a neighbouring tile will want too: in memory, or on disk if large."""

import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import IO, Any

import numpy as np

from gpu_restore.errors import InputError

# Holds four rows of 1024 px chunks across 16,384 px: all that two rows of tiles share.
MEMORY = 128 << 20
# Temporary files go when they hold more than this, except for the last few slides and masks.
DISK = 4 << 30
ALWAYS_ON_DISK = 6  # two slides at a time, each with masks of cells and of nuclei


class Recent:
    """Values up to a total weight, the least recently used dropped. Each is made only once."""

    def __init__(self, limit: int, weigh: Callable[[Any], int]) -> None:
        self._limit, self._weigh, self._total = limit, weigh, 0
        self._values: OrderedDict[Hashable, Any] = OrderedDict()
        self._making: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        with making:
            try:
                with self._lock:
                    if key in self._values:
                        self._values.move_to_end(key)
                        return self._values[key]
                value = make()
                self._add(key, value)
                return value
            finally:
                with self._lock:
                    self._making.pop(key, None)

    def _add(self, key: Hashable, value: Any) -> None:
        with self._lock:
            if key not in self._values:
                self._values[key] = value
                self._total += self._weigh(value)
            while self._total > self._limit:
                self._total -= self._weigh(self._values.popitem(last=False)[1])


class Spill:
    """One source's decoded chunks in a nameless temporary file, which goes when this does."""

    def __init__(self, expected: int) -> None:
        self.expected = expected  # bytes, if the whole source is unpacked
        self.file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        self.chunks = Recent(1, lambda value: 0)
        self._end = 0
        self._lock = threading.Lock()

    def fileno(self) -> int:
        return self.file.fileno()

    def add(self, pieces: Iterable[Any], size: int, source: str) -> int:
        """Store the first `size` bytes of the pieces, and give their offset."""
        with self._lock:
            start = self._end
            self._end += size
        done = 0
        for piece in pieces:
            data = np.frombuffer(piece, np.uint8)[: size - done]
            try:
                with self._lock:
                    self.file.seek(start + done)
                    self.file.write(data.data)
                    self.file.flush()
            except OSError as error:
                raise InputError(
                    f"{source} is not tiled, and unpacking it in {tempfile.gettempdir()} failed: "
                    f"{error.strerror}. Set TMPDIR to a larger disk, or save the image with tiles."
                ) from error
            done += len(data)
        if done != size:
            raise ValueError(f"{done} bytes where {size} belong")
        return start


# An absent chunk weighs something too, or blank slides would fill the table with keys.
in_memory = Recent(MEMORY, lambda chunk: 1024 + (0 if chunk is None else chunk.nbytes))
on_disk = Recent(DISK, lambda spill: min(spill.expected, DISK // ALWAYS_ON_DISK))
