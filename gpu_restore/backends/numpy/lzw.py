"""TIFF's LZW, the codec of QPTIFF. Most of its strings are short, so each is kept in one word."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpu_restore.backends.compiled import kernel

SPARE = 4112  # bytes that must follow the input and the output: the longest string, and a word
_CLEAR, _END, _CODES = 256, 257, 4096
_ONE_BYTE, _SHORT = 1 << 56, 7  # a word holds a string of up to seven bytes, and then its length
_WORD = ir.IntType(64)
_inlined: Callable[..., Any] = intrinsic  # its functions lose their first parameter
U = np.uint64  # Numba makes a float of signed and unsigned numbers together


def decode(data: bytes, size: int) -> np.ndarray:
    """Up to `size` bytes; fewer if the data ends or is damaged before that."""
    packed, out = np.frombuffer(data + bytes(8), np.uint8).copy(), np.empty(size + SPARE, np.uint8)
    return out[: decode_into(packed, len(data), out, size)]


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
def decode_into(packed: np.ndarray, length: int, out: np.ndarray, size: int) -> Any:
    """As `decode`, for the first `length` bytes of `packed`. Gives the number of bytes made."""
    # A longer string's word has only its first byte. Its place has its start and its length.
    words, places = np.zeros(_CODES + 1, U), np.zeros(_CODES + 1, U)
    for byte in range(_CLEAR):
        words[byte] = byte | _ONE_BYTE
    source, target, bits = U(packed.ctypes.data), U(out.ctypes.data), U(8 * length)
    if length < 2 or _load(source, True) >> U(55) != _CLEAR:
        return 0
    bit, at, end = U(0), target, target + U(size)
    # The first code after a clear one adds no string, so it fills the unused row of `_END`.
    free, width, word, count = U(_END), U(9), U(0), U(_SHORT)
    while at < end and bit + width <= bits:
        widens = max((U(1) << width) - U(1), free + U(1))
        last = min(widens, free + (bits - bit) // width)
        while free < last:
            code = (_load(source + (bit >> U(3)), True) << (bit & U(7))) >> (U(64) - width)
            bit += width
            # Each code adds a string: the one before, and then its own first byte.
            own = words[code]
            if code < free and count < U(_SHORT) and own >= U(_ONE_BYTE) and at < end:
                words[free] = word + ((own & U(255)) << U(8) * count) + U(_ONE_BYTE)
                word, count = own, own >> U(56)
                _store(at, word)
            elif code == U(_CLEAR):
                free, width, count = U(_END), U(9), U(_SHORT)
                break
            elif code == U(_END) or code > free or at >= end:
                return np.int64(min(at, end) - target)
            else:  # a long string, or a code for the very string that it adds
                if count < U(_SHORT):
                    first = (word if code == free else own) & U(255)
                    words[free] = word + (first << U(8) * count) + U(_ONE_BYTE)
                else:
                    words[free] = word & U(255)
                    places[free] = (at - target - count) << U(16) | count + U(1)
                word, count = words[code], words[code] >> U(56)
                _store(at, word)
                if count == U(0):
                    count, start = places[code] & U(0xFFFF), target + (places[code] >> U(16))
                    for done in range(U(0), count, U(8)):
                        _store(at + done, _load(start + done, False))
            at, free = at + count, free + U(1)
        free = min(free, U(_CODES))
        if free + U(1) == U(1) << width and width < U(12):
            width += U(1)
    return np.int64(min(at, end) - target)
