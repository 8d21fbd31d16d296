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


def crop(
    codes: Array, parts: list[tuple[slice, slice]], count: int
) -> list[tuple[Array, np.ndarray]]:
    """All parts at once, since each call from Python takes longer than the GPU's work on it."""
    places = codes >> 1  # in a table with a row for each part
    for row, part in enumerate(parts):
        own = places[part]
        own += row * (count + 1)
    seen = cupy.zeros(len(parts) * (count + 1), np.bool_)
    seen[places] = True
    present = to_host(seen).reshape(len(parts), -1)[:, 1:]
    table = np.pad(2 * present.cumsum(axis=1, dtype=np.uint32), ((0, 0), (1, 0)))
    afresh = to_device(table.ravel())[places] | (codes & 1)
    return [(afresh[part], own) for part, own in zip(parts, present, strict=True)]


def renumber(codes: Array, numbers: np.ndarray) -> Array:
    codes = to_device(codes)
    return to_device(np.append(0, 2 * numbers).astype(np.uint32))[codes >> 1] | (codes & 1)
