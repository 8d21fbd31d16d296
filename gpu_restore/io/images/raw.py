"""Uncompressed pixels in a file, which can be read by any window."""

import math
import mmap
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import Axes
from gpu_restore.io.images.image import Image, damaged
from gpu_restore.window import Window

# Mapped pages count as the process's memory, so a window is copied in bands of this many bytes.
BAND = 32 << 20


class Raw(NamedTuple):
    """A C-ordered array at an offset of a file."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: Axes

    def copy(self, file: IO[bytes], channel: int, part: Window, out: np.ndarray) -> None:
        size = math.prod(self.shape) * self.dtype.itemsize
        skip = self.offset % mmap.ALLOCATIONGRANULARITY
        step = max(1, BAND // (math.prod(self.shape[self.axes.y + 1 :]) * self.dtype.itemsize))
        for top in range(0, len(out), step):
            mapped = mmap.mmap(
                file.fileno(), skip + size, offset=self.offset - skip, access=mmap.ACCESS_READ
            )
            array = self.axes.view(np.ndarray(self.shape, self.dtype, mapped, skip))
            out[top : top + step] = array[channel, *part.slices][top : top + step]


class Uncompressed(Image):
    """Pixels that lie in a file as one array."""

    def __init__(self, source: str, path: Path, raw: Raw) -> None:
        # Interleaved channels are read together, or each would walk the same pages again.
        shape, axes = raw.axes.pick(raw.shape), raw.axes
        depth = shape[0] if axes.c is not None and axes.c > axes.y else 1
        super().__init__(source, shape, raw.dtype, (depth, 1, 1))
        self.path, self.raw = path, raw

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        try:
            with self.path.open("rb", buffering=0) as file:
                for slot, channel in wanted.items():
                    self.raw.copy(file, channel, window, out[slot])
        except ValueError as error:
            raise damaged(self.source, "it is shorter than its pixels") from error
        except OSError as error:
            raise InputError(f"{self.source} cannot be read: {error}") from error
