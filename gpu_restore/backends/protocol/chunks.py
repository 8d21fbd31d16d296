"""Decode many compressed chunks of an image straight into a window's planes."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from gpu_restore.backends.protocol import Array

# The columns of a table of chunks, which is int64; `kernels/chunks.cuh` says what each holds.
START, LENGTH, NEEDED, CHANNEL, Y, X = range(6)
# Fills a buffer with the chunks' bytes from that place on, and with zeros beyond their end.
Read = Callable[[np.ndarray, int], None]


class Encoding(NamedTuple):
    codec: str  # "deflate", "lzw" or "blosc"
    rows: int  # of one chunk
    columns: int
    is_swapped: bool = False  # the bytes of a pixel
    has_steps: bool = False  # each pixel is stored as its step from the one before


class ChunkOps(Protocol):
    CODECS: tuple[str, ...]

    def room(self) -> int:
        """How many bytes of pixels to decode in the next call; none while the device is full."""

    def is_worth(self, encoding: Encoding, count: int, wanted: int) -> bool:
        """Whether to decode so many chunks here for `wanted` pixels, and not in the reader."""

    def decode(self, encoding: Encoding, table: np.ndarray, read: Read, out: Array) -> bool:
        """Fill `out`, (channels, rows, columns) of up to 4 bytes each. False if a chunk is odd.

        The chunks lie end to end. What is wrong with an odd one is left for the reader to say.
        """
