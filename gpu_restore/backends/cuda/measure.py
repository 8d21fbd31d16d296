"""Sums over the pixels that share a code: one launch for each block of channels."""

from collections.abc import Iterable

import cupy
import numpy as np

from gpu_restore.backends.cuda.device import to_device, to_host
from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol import Array

_WARP, _ROWS = 32, 8  # a thread block, as in measure.cu


def code_sums(codes: Array, size: int, blocks: Iterable[Array]) -> tuple[np.ndarray, np.ndarray]:
    codes = to_device(codes)
    height, width = codes.shape
    shape = (-(-height // _ROWS) * -(-width // _WARP),), (_WARP, _ROWS)
    tile = codes, np.int32(height), np.int32(width)
    moments = cupy.zeros((size, 6), np.int64)
    launch("measure", "add_moments", *shape, *tile, moments)
    totals = []
    # Nothing in this loop waits for the device, so the next block is decoded while this one is
    # copied and summed. Its device memory is reused in stream order, so it may go at once.
    for block in map(to_device, blocks):
        if block.dtype.kind == "f":
            sums = cupy.zeros((size, 2 * len(block)), np.float64)
        else:
            sums = cupy.zeros((size, len(block)), np.int64)
        launch(
            "measure", f"add_{block.dtype.name}", *shape, *tile, block, np.int32(len(block)), sums
        )
        totals.append(sums)
    return to_host(moments), to_host(cupy.concatenate(totals, axis=1))
