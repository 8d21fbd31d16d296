"""Formats that can only be decoded whole: that is done once, at the first read."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gpu_restore.io.images.image import Image, as_damage, damaged
from gpu_restore.limits import CHUNK_BYTES, require_at_most
from gpu_restore.window import Window


class Whole(Image):
    """`decode` gives the (channels, rows, columns) of the file at `path`."""

    def __init__(
        self,
        source: str,
        path: Path,
        shape: Sequence[int],
        dtype: DTypeLike,
        decode: Callable[[], np.ndarray],
    ) -> None:
        super().__init__(source, shape, dtype, (1, 1, 1))
        size = shape[0] * shape[1] * shape[2] * self.dtype.itemsize
        require_at_most(size, CHUNK_BYTES, "bytes that must be in memory at once", source)
        self.path, self.decode = path, decode

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        pixels = self.cache.get(self.token, self._decoded)
        for slot, channel in wanted.items():
            out[slot] = pixels[channel][window.slices]

    def _decoded(self) -> np.ndarray:
        with as_damage(self.source):
            pixels = self.decode()
        if pixels.shape != (len(self.channels), *self.shape):
            raise damaged(self.source, "its pixels do not have the shape that it declares")
        return pixels
