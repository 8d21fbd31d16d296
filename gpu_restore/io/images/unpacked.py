"""Chunks too large to keep in memory: each is decoded once, into a nameless temporary file."""

from __future__ import annotations

import math
import tempfile
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import Axes
from gpu_restore.io.images.raw import Raw
from gpu_restore.window import Window, tiles

if TYPE_CHECKING:
    from gpu_restore.io.images.chunked import Chunked

_one_at_a_time = threading.Lock()


class Decoding(NamedTuple):
    """A chunk's decoded bytes, piece by piece, and the array that they make."""

    decode: Callable[[], Iterable[Any]]
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: Axes
    needs_much_memory: bool = False


def copy_unpacked(image: Chunked, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
    file, depth = image.cache.get("unpacked", _File), image.grid[0]
    for slot, channel in wanted.items():
        first = channel - channel % depth
        channels = range(first, min(first + depth, len(image.channels)))
        for area in tiles(image.shape, image.grid[1:], window):
            part = area.clip(window)
            chunk = image.cache.get(
                (image.token, first, area), partial(file.add, image, channels, area)
            )
            chunk.copy(channel - first, *part.within(area), out[slot][part.within(window)])


class _File:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        self._lock, self._end = threading.Lock(), 0

    def __del__(self) -> None:
        self._file.close()

    def add(self, image: Chunked, channels: range, area: Window) -> Raw:
        decoding = image.decoding(channels, area)
        with _one_at_a_time if decoding.needs_much_memory else nullcontext():
            return Raw(self._file, self._write(decoding, image.source), *decoding[1:4])

    def _write(self, decoding: Decoding, source: str) -> int:
        size, done = math.prod(decoding.shape) * decoding.dtype.itemsize, 0
        with self._lock:
            start, self._end = self._end, self._end + size
        for piece in decoding.decode():
            data = np.frombuffer(piece, np.uint8)[: size - done]
            try:
                with self._lock:
                    self._file.seek(start + done)
                    done += self._file.write(data.data)
                    self._file.flush()
            except OSError as error:
                raise InputError(
                    f"{source} is not tiled, and unpacking it in {tempfile.gettempdir()} failed: "
                    f"{error.strerror}. Set TMPDIR to a larger disk, or save the image with tiles."
                ) from error
        if done != size:
            raise ValueError(f"{done} bytes where {size} belong")
        return start
