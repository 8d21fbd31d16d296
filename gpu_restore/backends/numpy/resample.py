"""The working image.

Inner loops run from 0 over whole slices: that is the form that LLVM turns into vector code.
"""

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.protocol.segment import BRIGHTEST, ONE, SQUARE, Taps


def resample(
    pixels: np.ndarray,
    down: Taps,
    across: Taps,
    floor: float,
    gain: float,
    ceiling: float,
    curve: np.ndarray,
) -> np.ndarray:
    levels = np.float32(floor), np.float32(gain), np.float32(ceiling)
    by_tap = Taps(*(np.ascontiguousarray(table.T, np.uint32) for table in across))
    out = np.empty((len(down.shares) // 2, len(across.shares) // 2, 4), np.uint8)
    _resample(pixels, down, by_tap, levels, curve, out.reshape(len(out), -1))
    return out


@kernel
def _resample(
    pixels: np.ndarray, down: Taps, by_tap: Taps, levels: tuple, curve: np.ndarray, out: np.ndarray
) -> None:
    (rows, row_shares), (columns, column_shares) = down, by_tap
    floor, gain, ceiling = levels
    line, sums = np.empty(pixels.shape[1], np.int32), np.empty(columns.shape[1], np.int32)
    zero, brightest = np.float32(0), np.float32(BRIGHTEST)
    for y in range(len(rows)):
        for x in range(len(line)):
            line[x] = 0
        for k in range(rows.shape[1]):
            row, share = pixels[rows[y, k]], row_shares[y, k]
            for x in range(len(line) if share else 0):
                value = np.float32(row[x])
                level = (value - floor) * gain if value < ceiling else zero  # NaN too
                line[x] += share * np.int32(min(max(level, zero), brightest))
        for x in range(len(sums)):
            sums[x] = ONE * ONE // 2
        for k in range(len(columns)):
            sources, shares = columns[k], column_shares[k]
            for x in range(len(sums)):
                sums[x] += shares[x] * line[sources[x]]
        target = out[y // 2, 2 * (y % 2) :]
        for x in range(len(sums) // 2):
            target[4 * x] = curve[np.uint32(sums[2 * x] >> 16)]
            target[4 * x + 1] = curve[np.uint32(sums[2 * x + 1] >> 16)]


def extremes(image: np.ndarray) -> np.ndarray:
    out = np.empty((2, image.shape[0] * 2 // SQUARE, image.shape[1] * 2 // SQUARE), np.int32)
    out[0], out[1] = np.iinfo(np.int32).max, 0
    _extremes(image.reshape(len(image), -1).view(np.uint64), out)
    return out


@kernel
def _extremes(image: np.ndarray, out: np.ndarray) -> None:
    """Each number of `image` holds 2 x 4 pixels, which are added up within it."""
    even, gather = np.uint64(0x00FF00FF00FF00FF), np.uint64(0x0001000100010001)
    eight, across = np.uint64(8), SQUARE // 4
    for y in range(len(image) // 2):
        upper, lower = image[2 * y], image[2 * y + 1]
        least, most = out[0, y // across], out[1, y // across]
        for x in range(len(upper)):
            a, b = upper[x], lower[x]
            quarters = (a & even) + (a >> eight & even) + (b & even) + (b >> eight & even)
            total, square = np.int32(quarters * gather >> np.uint64(48)), np.uint32(x // across)
            least[square], most[square] = min(least[square], total), max(most[square], total)
