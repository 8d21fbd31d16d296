"""Compressed chunks to and from the GPU; see `protocol.chunks`."""

from collections.abc import Iterator
from functools import cache

import cupy
import numpy as np

from gpu_restore.backends.cuda.device import free_memory, host_buffer, to_device, to_host
from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.chunks import LENGTH, Encoding, Read

CODECS: tuple[str, ...] = ("deflate", "lzw", "blosc")
_WARP = 32
_PIECE = 8 << 20  # bytes of pinned memory that a thread reads into
_FEWEST = 16  # the device takes as long for one chunk as a host thread does for about so many
_CHUNKS_PER_PROCESSOR = 96  # twice as many as it works on at once
_under_way: list[int] = []  # the number of chunks in each launch that is being waited for


def room() -> int:
    most_chunks, most_bytes = _capacity(cupy.cuda.runtime.getDevice())
    return most_bytes if sum(_under_way) < most_chunks else 0


@cache
def _capacity(device: int) -> tuple[int, int]:
    """A call holds about three times its pixels, and every thread may be in one."""
    processors = cupy.cuda.runtime.getDeviceProperties(device)["multiProcessorCount"]
    return processors * _CHUNKS_PER_PROCESSOR, min(free_memory() // 128, 512 << 20)


def is_worth(encoding: Encoding, count: int, wanted: int) -> bool:
    return count >= _FEWEST and count * encoding.rows * encoding.columns <= 4 * wanted


def decode(encoding: Encoding, table: np.ndarray, read: Read, out: Array) -> bool:
    codec, rows, columns, is_swapped, has_steps = encoding
    count, each = len(table), rows * columns * out.itemsize
    packed = _upload(read, int(table[:, LENGTH].sum()) // 4 * 4 + 4, count * each)
    chunks, plain = to_device(table), cupy.empty(count * each, np.uint8)
    failed, shuffled = cupy.zeros(1, np.int32), cupy.zeros(count, np.int32)
    given = packed, chunks, plain, np.int32(each), failed
    if codec == "deflate":
        launch("inflate", "decode_deflate", (count,), (256,), *given)
    elif codec == "lzw":
        launch("lzw", "decode_lzw", (count,), (256,), *given)
    else:
        pixel = np.int32(out.itemsize)
        launch("blosc", "decode_blosc", (count, 4), (_WARP, 4), *given, pixel, shuffled)
    _under_way.append(count)
    try:
        if to_host(failed)[0]:
            return False
    finally:
        _under_way.remove(count)
    launch(
        *("place", f"place_uint{8 * out.itemsize}", (count * -(-rows // 8),), (_WARP, 8)),
        *(plain, chunks, shuffled, np.int32(rows), np.int32(columns)),
        *(np.bool_(is_swapped), np.bool_(has_steps), out.view(f"u{out.itemsize}")),
        *map(np.int32, out.shape[1:]),
    )
    return True


def _upload(read: Read, size: int, usual: int) -> Array:
    """Through one small buffer. Taking the `usual` size lets the pool reuse the last call's."""
    packed, buffer = cupy.empty(max(size, usual), np.uint8), host_buffer((_PIECE,), np.uint8)
    for start in range(0, size, _PIECE):
        read(piece := buffer[: size - start], start)
        packed[start : start + len(piece)].set(piece)
        cupy.cuda.get_current_stream().synchronize()
    return packed


def encode_labels(labels: Array, chunks: tuple[int, int]) -> Iterator[tuple[int, int, np.ndarray]]:
    """The row, the column and the Blosc frame of each chunk of uint32 labels that is not blank."""
    down, across = (-(-side // step) for side, step in zip(labels.shape, chunks, strict=True))
    rows = down * across * chunks[0]
    sizes, is_filled = cupy.empty(rows, np.int32), cupy.zeros(down * across, np.int32)
    kernel = "blosc", "encode_labels", (-(-rows // 128),), (128,)
    given = to_device(labels), *map(np.int32, (*labels.shape, *chunks)), sizes
    launch(*kernel, *given, None, None, is_filled)
    ends = cupy.cumsum(sizes, dtype=np.int64)
    edges = [0, *to_host(ends[chunks[0] - 1 :: chunks[0]]).tolist()]
    frames = cupy.empty(edges[-1], np.uint8)
    launch(*kernel, *given, ends, frames, None)
    on_host = to_host(frames)
    for number in np.flatnonzero(to_host(is_filled)).tolist():
        yield number // across, number % across, on_host[edges[number] : edges[number + 1]]
