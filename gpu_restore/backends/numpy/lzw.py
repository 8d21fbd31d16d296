"""TIFF's LZW, the codec of QPTIFF. Most of its strings are short, so each is kept in one word."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpu_restore.backends.numpy.jit import kernel

SPARE = 4112  # bytes that must follow the input and the output: the longest string, and a word
_CLEAR, _END, _CODES = 256, 257, 4096
_WORD = ir.IntType(64)
_inlined: Callable[..., Any] = intrinsic  # its functions lose their first parameter
U = np.uint64  # Numba makes a float of signed and unsigned numbers together


def decode(data: bytes, size: int) -> np.ndarray:
    """Up to `size` bytes; fewer if the data ends or is damaged before that."""
    packed, out = np.frombuffer(data + bytes(8), np.uint8).copy(), np.empty(size + SPARE, np.uint8)
    return out[: decode_into(packed, len(data), out, size)]


def decode_into(packed: np.ndarray, length: int, out: np.ndarray, size: int) -> int:
    """As `decode`, for the first `length` bytes of `packed`. Gives the number of bytes made."""
    return _decode(packed, length, out, size, np.empty((_CODES + 1, 2), U))


@_inlined
def _load(_: Any, address: Any, is_big_endian: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        word = builder.load(builder.inttoptr(given[0], _WORD.as_pointer()), align=1)
        return builder.select(given[1], builder.bswap(word), word)

    return types.uint64(types.uint64, types.boolean), generate


@_inlined
def _store(_: Any, address: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        builder.store(given[1], builder.inttoptr(given[0], _WORD.as_pointer()), align=1)

    return types.void(types.uint64, types.uint64), generate


@kernel
def _decode(packed: Any, length: Any, out: Any, size: Any, strings: Any) -> int:
    """A row of `strings` has a code's first 8 bytes; then its place in `out`, and its length."""
    for byte in range(_CLEAR):
        strings[byte, 0], strings[byte, 1] = byte, 1
    source, target, bits = U(packed.ctypes.data), U(out.ctypes.data), U(8 * length)
    bit = at = word_before = count_before = U(0)
    # The first code after a clear one adds no string, so it fills the unused row of `_END`.
    free, width = U(_END), U(9)
    if length < 2 or _load(source, True) >> U(55) != _CLEAR:
        return 0
    while at < U(size) and bit + width <= bits:
        code = (_load(source + (bit >> U(3)), True) << (bit & U(7))) >> (U(64) - width)
        bit += width
        if code == U(_CLEAR):
            free, width = U(_END), U(9)
            continue
        if code == U(_END) or code > free:
            break
        # The new string is the one before, and this one's first byte. This one may be the new one.
        first = (word_before if code == free else strings[code, 0]) & U(255)
        strings[free, 0] = word_before | (
            first << U(8) * count_before if count_before < 8 else U(0)
        )
        strings[free, 1] = (at - count_before) << U(16) | count_before + U(1)
        word_before, place = strings[code, 0], strings[code, 1]
        count_before = place & U(0xFFFF)
        _store(target + at, word_before)
        done = U(8)
        while done < count_before:
            _store(target + at + done, _load(target + (place >> U(16)) + done, False))
            done += U(8)
        at += count_before
        if free < U(_CODES):
            free += U(1)
            if free + U(1) == U(1) << width and width < U(12):
                width += U(1)
    return np.int64(min(at, U(size)))  # type: ignore[return-value]
