"""The vertical runs of a label image, found without a branch for each pixel."""

from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpu_restore.backends.compiled import kernel

_GATHER = np.uint64(0x0102040810204080)  # moves the low bits of eight bytes into the top byte


class Runs(NamedTuple):
    """Stretches of one value down a column, in the raster order of their last pixels."""

    starts: np.ndarray  # those that end in row y are numbered from starts[y] to starts[y + 1]
    columns: np.ndarray
    values: np.ndarray


@kernel
def find_runs(image: np.ndarray) -> Runs:
    height, width = image.shape
    count = width  # they are counted first, since lists with spare room cost page faults
    for y in range(height - 1):
        row, below = image[y], image[y + 1]
        for x in range(width):
            count += row[x] != below[x]
    columns, values = np.empty(count, np.uint32), np.empty(count, image.dtype)
    starts, run = np.zeros(height + 1, np.int64), 0
    is_end = np.zeros(-(-width // 64) * 64, np.uint8)
    words = is_end.view(np.uint64)
    for y in range(height):
        row, below, is_last = image[y], image[min(y + 1, height - 1)], y == height - 1
        for x in range(width):
            is_end[x] = (row[x] != below[x]) | is_last
        for first in range(0, words.size, 8):
            bits = np.uint64(0)  # one for each of 64 pixels
            for word in range(8):
                bits |= words[first + word] * _GATHER >> np.uint64(56) << np.uint64(8 * word)
            while bits:
                columns[run] = 8 * first + trailing_zeros(bits)  # type: ignore[call-arg]
                values[run] = row[columns[run]]
                bits &= bits - np.uint64(1)
                run += 1
        starts[y + 1] = run
    return Runs(starts, columns, values)
