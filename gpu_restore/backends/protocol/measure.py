"""Sums over the pixels that share a code."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from gpu_restore.backends.protocol import Array


class MeasureOps(Protocol):
    def code_sums(
        self, codes: Array, size: int, blocks: Iterable[Array]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The moments of each code from 1 to `size - 1`, and its totals in every channel.

        `codes` is uint32 (h, w). `blocks` are at least one (c, h, w) array, all of integers up
        to 32 bits wide or all of float32 or float64. Either may be on the host or the device.

        Moments are int64 (size, 6): the sums of 1, y, x, y*y, x*y and x*x, counted from the
        tile's corner. Totals are a row for each code: int64 with a column for each channel, or
        float64 with two, the sum of its finite pixels and the number of its other pixels.
        """
