"""Label images and codes on the GPU; see `protocol.labels` for what each function does."""

import cupy
import numpy as np

from gpu_restore.backends.cuda.device import to_device, to_host
from gpu_restore.backends.protocol import Array


def compact(mask: Array) -> tuple[Array, np.ndarray]:
    mask = to_device(mask)
    # Every cell has a pixel that differs from the one before it, and those are few to sort.
    flat = mask.ravel()
    ids = cupy.unique(cupy.concatenate([flat[:1], flat[1:][flat[1:] != flat[:-1]]]))
    ids = ids[ids != 0]
    return (2 * cupy.searchsorted(ids, mask, side="right")).astype(np.uint32), to_host(ids)


def final_labels(codes: Array, ids: np.ndarray) -> tuple[Array, Array]:
    codes = to_device(codes)
    cells = to_device(np.append(0, ids).astype(np.uint32))[codes >> 1]
    return cells, cells * (codes & 1)


def crop(codes: Array, part: tuple[slice, slice], count: int) -> tuple[Array, np.ndarray]:
    seen = cupy.zeros(count + 1, np.bool_)
    seen[codes[part] >> 1] = True
    present = to_host(seen)[1:]
    return renumber(codes[part], np.cumsum(present)), present


def renumber(codes: Array, numbers: np.ndarray) -> Array:
    codes = to_device(codes)
    return to_device(np.append(0, 2 * numbers).astype(np.uint32))[codes >> 1] | (codes & 1)
