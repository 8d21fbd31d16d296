"""A stored image that slices and converts like an array, and reads only what is asked for."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike

from gpu_restore.io.images.image import Image
from gpu_restore.markers.names import lookup
from gpu_restore.window import Window


class LazyImage(NDArrayOperatorsMixin):
    """Pixels as (channels, rows, columns), or labels as (rows, columns).

    Index it with numbers, slices and `...`; a channel also by its name, or by a list.
    `np.asarray` reads all of it, and so do arithmetic and comparisons.
    """

    def __init__(self, image: Image, is_plane: bool = False) -> None:
        self.stored = image
        self.shape = image.shape if is_plane else (len(image.channels), *image.shape)
        self.ndim, self.dtype = len(self.shape), image.dtype
        self.channels, self.pixel_size = image.channels, image.pixel_size

    def __repr__(self) -> str:
        return f"LazyImage({self.stored.source!r}, shape={self.shape}, dtype={self.dtype})"

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        if copy is False:
            raise ValueError("A stored image cannot become an array without a copy.")
        return np.asarray(self[...], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, LazyImage) for each in options.get("out", ())):
            return NotImplemented  # it is never written to
        arrays = (np.asarray(each) if isinstance(each, LazyImage) else each for each in inputs)
        return getattr(ufunc, method)(*arrays, **options)

    def read(self, channels: Sequence[int], window: Window) -> np.ndarray:
        """Those channels of a window, as (channels, rows, columns). Labels are channel 0."""
        return self.stored.read(channels, window)

    def __getitem__(self, index: Any) -> np.ndarray:
        parts = list(index) if isinstance(index, tuple) else [index]
        at = next((i for i, part in enumerate(parts) if part is ...), len(parts))
        parts[at : at + 1] = []
        if len(parts) > self.ndim:
            raise IndexError(f"{len(parts)} indices for an image of shape {self.shape}")
        if any(part is None for part in parts):
            raise IndexError("A stored image takes no new axis; index its `np.asarray`.")
        parts[at:at] = [slice(None)] * (self.ndim - len(parts))
        channel, rows, columns = [0, *parts][-3:]
        channels = np.arange(len(self.channels))[self._numbered(channel)]
        (y0, y1, within_y), (x0, x1, within_x) = map(_span, (rows, columns), self.shape[-2:])
        block = self.read(np.atleast_1d(channels).tolist(), Window(y0, y1, x0, x1))
        return block[slice(None) if channels.ndim else 0, within_y, within_x]

    def _numbered(self, channel: Any) -> Any:
        if isinstance(channel, list):
            return [self._numbered(each) for each in channel]
        if isinstance(channel, str):
            return self.channels.index(
                lookup(channel, self.channels, self.stored.source, "channel")
            )
        return channel


def _span(part: int | slice, length: int) -> tuple[int, int, int | slice]:
    """The stretch of an axis to read, and the index that then picks from it."""
    if not isinstance(part, slice | Integral):
        raise IndexError("Rows and columns of a stored image take numbers and slices only.")
    picked = range(length)[part]
    if isinstance(picked, int):
        return picked, picked + 1, 0
    if not picked:
        return 0, 0, slice(None)
    first, last = sorted((picked[0], picked[-1]))
    return first, last + 1, slice(None, None, picked.step)
