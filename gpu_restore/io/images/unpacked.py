"""Chunks too large to keep in memory: each is decoded once, into a nameless temporary file."""

import math
import tempfile
import threading
from collections.abc import Iterable

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import Axes
from gpu_restore.io.images.raw import Raw


class Unpacked:
    """The file of one slide's chunks. Threads may add to it side by side."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        self._lock, self._end = threading.Lock(), 0

    def __del__(self) -> None:
        self.file.close()

    def add(
        self, bands: Iterable[np.ndarray], shape: tuple[int, int, int], dtype: np.dtype, source: str
    ) -> Raw:
        """Store (channels, rows, columns) that come some rows at a time, and say where they lie."""
        (_, height, width), top = shape, 0
        with self._lock:
            start, self._end = self._end, self._end + math.prod(shape) * dtype.itemsize
        for band in bands:
            band = band[:, : height - top, :width]  # a tile may reach beyond the image
            for channel, rows in enumerate(band):
                self._write(rows, start + (channel * height + top) * width * dtype.itemsize, source)
            top += band.shape[1]
        if top != height:
            raise ValueError(f"{top} rows where {height} belong")
        return Raw(start, shape, dtype, Axes(0, 1, 2))

    def _write(self, rows: np.ndarray, offset: int, source: str) -> None:
        data = np.ascontiguousarray(rows).data
        try:
            with self._lock:
                self.file.seek(offset)
                self.file.write(data)
                self.file.flush()
        except OSError as error:
            raise InputError(
                f"{source} is not tiled, and unpacking it in {tempfile.gettempdir()} failed: "
                f"{error.strerror}. Set TMPDIR to a larger disk, or save the image with tiles."
            ) from error
