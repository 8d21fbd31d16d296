"""Find where the vertical runs of a label image change, without a branch for each pixel."""

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_restore.backends.compiled import CAN_CACHE

_GATHER = np.uint64(0x0102040810204080)  # moves the low bits of eight bytes into the top byte


@njit(nogil=True, cache=CAN_CACHE)
def count_runs(image: np.ndarray) -> int:
    """The number of vertical runs of one value. Lists with spare room cost page faults."""
    count = image.shape[1]
    for y in range(1, image.shape[0]):
        row, above = image[y], image[y - 1]
        for x in range(row.size):
            count += row[x] != above[x]
    return count


@njit(nogil=True, cache=CAN_CACHE)
def row_of_flags(width: int) -> np.ndarray:
    return np.zeros(-(-width // 64) * 64, np.uint8)


@njit(nogil=True, cache=CAN_CACHE)
def flagged(flags: np.ndarray, out: np.ndarray) -> np.ndarray:
    """The positions of the ones in a `row_of_flags`, written to the start of `out`."""
    words, count = flags.view(np.uint64), 0
    for first in range(0, words.size, 8):
        bits = np.uint64(0)
        for word in range(8):
            bits |= words[first + word] * _GATHER >> np.uint64(56) << np.uint64(8 * word)
        while bits:
            out[count] = 8 * first + trailing_zeros(bits)  # type: ignore[call-arg]
            bits &= bits - np.uint64(1)
            count += 1
    return out[:count]
