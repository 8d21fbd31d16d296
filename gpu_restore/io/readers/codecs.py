"""The usual compressions, decoded on the calling thread with the GIL released."""

import itertools
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import imagecodecs
import numpy as np

NAMES = ("raw", "blosc", "zstd", "gzip", "zlib")
PIECE = 8 << 20  # bytes held at a time while streaming

_BLOSC_HEADER = struct.Struct("<4BIII")  # version, version, flags, item size, 3 sizes
_BLOSC_STORED = 2  # the flag of a buffer that did not compress

Read = Callable[[int, int], bytes]  # (start, length) -> that much of an encoded chunk


def decode(codec: str, data: bytes, out: np.ndarray) -> None:
    """Fill the C-contiguous `out` exactly, or raise."""
    target = out.reshape(-1).view(np.uint8).data
    if codec == "blosc":
        check_blosc(data, len(data))
        size = len(imagecodecs.blosc_decode(data, numthreads=1, out=target))
    elif codec == "zstd":
        size = len(imagecodecs.zstd_decode(data, out=target))
    elif codec == "gzip":
        size = len(imagecodecs.gzip_decode(data, out=target))
    elif codec == "zlib":
        size = len(imagecodecs.deflate_decode(data, out=target))
    else:
        size = len(data)
        target[:size] = data
    if size != len(target):
        raise ValueError(f"{size} bytes where {len(target)} belong")


def check_blosc(start: bytes, size: int) -> None:
    """Blosc trusts its header, and would read past the end of a chunk that was cut short."""
    if len(start) < _BLOSC_HEADER.size or _BLOSC_HEADER.unpack_from(start)[-1] > size:
        raise ValueError("it is cut short")


def stream(codec: str, read: Read, size: int) -> Iterator[Any]:
    """The decoded bytes of a chunk of `size` encoded ones, never many of either at a time."""
    if codec == "blosc":
        return _blosc_blocks(read, size)
    if codec == "zstd":
        return _zstd_pieces(read, size)
    pieces = _pieces(read, 0, size)
    return pieces if codec == "raw" else _inflate(pieces)


def _pieces(read: Read, start: int, end: int) -> Iterator[bytes]:
    return (read(at, min(PIECE, end - at)) for at in range(start, end, PIECE))


def _inflate(pieces: Iterator[bytes]) -> Iterator[bytes]:
    inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # a zlib or a gzip header
    for data in pieces:
        while not inflater.eof and (piece := inflater.decompress(data, PIECE)):
            yield piece
            data = inflater.unconsumed_tail
    if not inflater.eof:
        raise ValueError("it is cut short")


class _Reader:
    """As much of a file as Arrow needs."""

    closed = False

    def __init__(self, read: Read, size: int) -> None:
        self._read, self._size, self._at = read, size, 0

    def read(self, length: int) -> bytes:
        start, self._at = self._at, min(self._at + length, self._size)
        return self._read(start, self._at - start) if self._at > start else b""

    def close(self) -> None:
        self.closed = True


def _zstd_pieces(read: Read, size: int) -> Iterator[bytes]:
    import pyarrow as pa  # the only streaming zstd among our dependencies

    encoded = pa.BufferedInputStream(pa.PythonFile(_Reader(read, size), mode="r"), PIECE)
    try:
        with pa.CompressedInputStream(encoded, "zstd") as file:
            while piece := file.read(PIECE):
                yield piece
    except OSError as error:
        raise ValueError(error) from error


def _blosc_blocks(read: Read, size: int) -> Iterator[Any]:
    """Blosc's blocks are independent: a few under a new header are a buffer of their own."""
    head = _BLOSC_HEADER.size
    header = read(0, min(head, size))
    check_blosc(header, size)
    *kind, total, block, end = _BLOSC_HEADER.unpack(header)
    if kind[2] & _BLOSC_STORED:
        yield from _pieces(read, head, end)
        return
    if not 0 < block <= total:
        raise ValueError("its header is wrong")
    count = -(-total // block)
    starts = np.frombuffer(read(head, 4 * count), "<u4").tolist()
    ends = dict(itertools.pairwise([*sorted(starts), end]))  # threads store blocks in any order
    # A short last block is valid only after a whole one.
    firsts = range(0, total // block, max(1, PIECE // block))
    for first, last in itertools.pairwise([*firsts, count]):
        low, high = min(starts[first:last]), max(ends[start] for start in starts[first:last])
        if high > end:
            raise ValueError("its header is wrong")
        base = head + 4 * (last - first)
        out = np.empty(min(last * block, total) - first * block, np.uint8)
        header = _BLOSC_HEADER.pack(*kind, len(out), block, base + high - low)
        table = (np.array(starts[first:last]) - low + base).astype("<u4").tobytes()
        decode("blosc", header + table + read(low, high - low), out)
        yield out
