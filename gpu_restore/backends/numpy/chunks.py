"""TIFF's chunks on the CPU, with one copy after the codec; see `protocol.chunks`."""

from typing import Any

import numpy as np

from gpu_restore.backends.numpy import lzw
from gpu_restore.backends.protocol.chunks import LENGTH, Encoding, Read

CODECS: tuple[str, ...] = ("deflate", "lzw")


def room() -> int:
    return 16 << 20


def is_worth(encoding: Encoding, count: int, wanted: int) -> bool:
    # The reader keeps chunks that a window only touches, for the next window.
    return count * encoding.rows * encoding.columns <= 1.5 * wanted


def decode(encoding: Encoding, table: np.ndarray, read: Read, out: np.ndarray) -> bool:
    from imagecodecs import DeflateError, deflate_decode, delta_decode

    codec, rows, columns, is_swapped, has_steps = encoding
    packed, size = np.empty(table[:, LENGTH].sum() + lzw.SPARE, np.uint8), rows * columns
    read(packed, 0)
    plain = np.empty(size * out.itemsize + lzw.SPARE, np.uint8)
    out = out.view(f"u{out.itemsize}")
    pixels = plain.view(out.dtype)[:size].reshape(rows, columns)
    for start, length, needed, channel, y, x in table.tolist():
        if not length:
            plain[:] = 0
        elif codec == "lzw":
            if lzw.decode_into(packed[start:], length, plain, needed) < needed:
                return False
        else:
            stream: Any = packed[start : start + length]
            try:
                made = deflate_decode(stream, out=plain.data[: -lzw.SPARE])
            except DeflateError:
                return False
            if len(made) < needed:
                return False
        if is_swapped:
            pixels.byteswap(inplace=True)
        target = out[channel, max(y, 0) : y + rows, max(x, 0) : x + columns]
        own = pixels[max(-y, 0) :][: len(target)]
        if has_steps:
            delta_decode(own, axis=1, out=own)
        target[...] = own[:, max(-x, 0) :][:, : target.shape[1]]
    return True
