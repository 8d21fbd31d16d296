"""Between label images and codes.

A tile's cells are numbered 1, 2, ... as locals. A pixel's code is twice its cell's local, plus
one in the nucleus; 0 is outside every cell.
"""

import numpy as np
from numba import njit
from numpy.typing import DTypeLike

from gpu_restore.backends.numpy.device import to_device
from gpu_restore.backends.protocol import Array
from gpu_restore.errors import InputError


def compact(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A tile of a user's mask as codes, and the sorted ids of its locals."""
    mask = to_device(mask)
    unsigned = mask.view(f"u{mask.itemsize}")
    ids, locals_ = np.unique(_new_labels(unsigned).view(mask.dtype), return_inverse=True)
    if ids.size and ids[0] < 0:
        raise InputError(
            f"The mask holds the label {ids[0]}. Save it with 0 outside cells and positive ids."
        )
    codes = np.empty(mask.shape, np.uint32)
    _spread(unsigned, (2 * locals_ + 2).astype(np.uint32), codes)
    return codes, ids


def final_labels(
    codes: Array, ids: np.ndarray, out_dtype: DTypeLike
) -> tuple[np.ndarray, np.ndarray]:
    """The label images of cells and of nuclei, where local `i` becomes `ids[i - 1]`."""
    codes = to_device(codes)
    table = np.zeros(len(ids) + 1, out_dtype)
    table[1:] = ids
    cells, nuclei = np.empty(codes.shape, out_dtype), np.empty(codes.shape, out_dtype)
    _look_up(codes.ravel(), table, cells.ravel(), nuclei.ravel())
    return cells, nuclei


@njit(nogil=True, cache=True)
def _new_labels(mask: np.ndarray) -> np.ndarray:
    """In raster order, the labels that continue neither from the left nor from above.

    They are a few for each cell, so sorting them costs little however large the ids are.
    """
    found = np.empty(mask.size, mask.dtype)
    number = 0
    for y in range(mask.shape[0]):
        left = mask.dtype.type(0)
        for x in range(mask.shape[1]):
            label = mask[y, x]
            if label != left and label != 0 and (y == 0 or label != mask[y - 1, x]):
                found[number] = label
                number += 1
            left = label
    return found[:number]


@njit(nogil=True, cache=True)
def _spread(mask: np.ndarray, new_codes: np.ndarray, codes: np.ndarray) -> None:
    """Walk as `_new_labels` does, taking the next code wherever it found a label."""
    number = 0
    for y in range(mask.shape[0]):
        left, code = mask.dtype.type(0), np.uint32(0)
        for x in range(mask.shape[1]):
            label = mask[y, x]
            if label != left:
                left = label
                if label == 0:
                    code = np.uint32(0)
                elif y > 0 and label == mask[y - 1, x]:
                    code = codes[y - 1, x]
                else:
                    code = new_codes[number]
                    number += 1
            codes[y, x] = code


@njit(nogil=True, cache=True)
def _look_up(codes: np.ndarray, table: np.ndarray, cells: np.ndarray, nuclei: np.ndarray) -> None:
    for i in range(codes.size):
        cells[i] = table[np.uint32(codes[i] >> 1)]
    for i in range(codes.size):
        nuclei[i] = cells[i] if codes[i] & 1 else 0
