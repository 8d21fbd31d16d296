"""NumPy, CuPy, Dask, Zarr and xarray arrays as images."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.errors import InputError
from gpu_restore.host import is_cupy, on_host, wait_for
from gpu_restore.io.images.axes import Axes, find_frames, named_letters
from gpu_restore.io.images.image import DECODE_ERRORS, Image, damaged, without_fill
from gpu_restore.io.images.stack import stacked
from gpu_restore.window import Window, blocks

IN_MEMORY = "the array"  # stands where a file has its path
_BAND_BYTES = 1 << 20


def open_array(array: Any, planes: int | None) -> Image:
    if not hasattr(array, "shape") or not hasattr(array, "dtype"):
        raise InputError(f"A {type(array).__name__} is no image; give a path or an array.")
    dims = getattr(array, "dims", ())  # of xarray, as SpatialData holds its images
    frames = find_frames(named_letters(dims, array.shape), array.shape, IN_MEMORY, planes)
    image = stacked(IN_MEMORY, [ArrayImage(array.data if dims else array, a) for a in frames])
    image.describe(array["c"].values if "c" in dims else (), None)
    return image


class ArrayImage(Image):
    in_memory = True

    def __init__(self, array: Any, axes: Axes) -> None:
        self.array, self.axes = array, axes
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        grid = axes.pick(chunks) if chunks else (1, 1, 1)
        super().__init__(IN_MEMORY, axes.pick(array.shape), array.dtype, grid)
        wait_for(array)
        self.on_gpu = is_cupy(array) and array.device.id == 0

    def read_in_place(self, channels: Sequence[int], window: Window) -> Array:
        if not self.on_gpu:
            return self.read(channels, window)
        planes = self.axes.view(self.array)[:, *window.slices]
        if list(channels) == list(range(channels[0], channels[-1] + 1)):
            return without_fill(planes[channels[0] : channels[-1] + 1])
        return without_fill(np.stack([planes[c] for c in channels]))  # NumPy hands this to CuPy

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        # Neighbouring channels are asked for at once, since each request costs Dask milliseconds.
        is_run = max(wanted.values()) - min(wanted.values()) < len(wanted)
        depth = len(self.channels) if is_run else self.chunks[0]
        for group in {channel // depth for channel in wanted.values()}:
            slots = {slot: c for slot, c in wanted.items() if c // depth == group}
            first = min(slots.values())
            spans = (slice(first, max(slots.values()) + 1), *window.slices)
            try:
                block = self.array[self.axes.spread(spans, len(self.array.shape), slice(0, 1))]
            except DECODE_ERRORS as error:
                raise damaged(self.source, error) from error
            planes = self.axes._replace(frame=None).view(on_host(block))
            # A few rows at a time, so that interleaved channels are read from the cache.
            band = max(16, _BAND_BYTES // max(1, abs(planes.strides[2]) * window.shape[1]))
            for rows, (slot, channel) in product(blocks(window.shape[0], band), slots.items()):
                out[slot, rows] = planes[channel - first, rows]

    def fingerprint(self) -> str:
        # An array can change without a trace, so no two openings count as the same.
        return self.token
