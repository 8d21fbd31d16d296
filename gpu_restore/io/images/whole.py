"""Formats that can only be decoded whole: they are, once, when their pixels are first wanted."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gpu_restore.errors import InputError
from gpu_restore.io.paths import file_fingerprint
from gpu_restore.io.images.image import DECODE_ERRORS, Image, damaged
from gpu_restore.limits import CHUNK_BYTES, require_at_most
from gpu_restore.window import Window

_one_at_a_time = threading.Lock()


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
        with _one_at_a_time:
            pixels = _decoded(self)
        for slot, channel in wanted.items():
            out[slot] = pixels[channel][window.slices]

    def fingerprint(self) -> str:
        return file_fingerprint(self.path)


@lru_cache(6)  # two slides at a time, each with masks of cells and of nuclei
def _decoded(image: Whole) -> np.ndarray:
    try:
        pixels = image.decode()
    except InputError:
        raise
    except (*DECODE_ERRORS, OSError) as error:
        raise damaged(image.source, error) from None
    if pixels.shape != (len(image.channels), *image.shape):
        raise damaged(image.source, "its pixels do not have the shape that it declares")
    return pixels
