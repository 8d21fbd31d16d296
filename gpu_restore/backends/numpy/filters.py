"""The working image and its blurs.

Inner loops run from 0 over whole slices: that is the form that LLVM turns into vector code.
"""

import numpy as np

from gpu_restore.backends.numpy.jit import inline, kernel
from gpu_restore.backends.numpy.rays import nearest
from gpu_restore.backends.protocol.segment import BRIGHTEST, DEBRIS, DIRECTIONS, ONE, RAYS, TAP_BITS
from gpu_restore.window import Window


def shrink(
    pixels: np.ndarray, area: Window, step: int, floor: float, gain: float, ceiling: float
) -> np.ndarray:
    out = np.empty((area.shape[0] // step, area.shape[1] // step), np.uint16)
    sums = np.empty(area.shape[1], np.int32)
    low, scale = np.float32(floor), np.float32(gain)
    limit = min((np.float32(ceiling) - low) * scale, np.float32(BRIGHTEST))
    _shrink(pixels, -area.y0, -area.x0, step, low, scale, limit, sums, out)
    return out


def despeckle(image: np.ndarray, radius: int) -> np.ndarray:
    out = image.copy()
    _despeckle(image, np.flatnonzero(image >= DEBRIS), radius, out)
    return out


def blur(image: np.ndarray, taps: np.ndarray) -> np.ndarray:
    # Taps are taken four at a time, each for a pair of pixels: the middle one pairs with itself.
    pairs = np.zeros(-(-len(taps) // 4) * 4, np.int32)
    pairs[: len(taps)] = taps
    pairs[0] //= 2
    (height, width), size = image.shape, len(pairs)
    padded = np.empty((height + 2 * size, width), np.uint16)
    padded[:size], padded[size:-size], padded[-size:] = 0, image, 0
    _blur(padded, pairs, np.zeros(width + 2 * size, np.uint16), np.zeros(width, np.int32))
    return padded[:height]


@kernel
def _shrink(
    pixels: np.ndarray,
    top: int,
    left: int,
    step: int,
    floor: np.float32,
    gain: np.float32,
    limit: np.float32,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    zero, brightest = np.float32(0), np.float32(BRIGHTEST)
    covered = sums[left:]
    for y in range(out.shape[0]):
        for x in range(len(sums)):
            sums[x] = 0
        for source in range(max(y * step - top, 0), min((y + 1) * step - top, len(pixels))):
            row = pixels[source]
            for x in range(len(row)):
                value = (np.float32(row[x]) - floor) * gain
                value = value if value > zero else zero  # NaN too
                covered[x] += np.int32(value if value < limit else brightest)
        target = out[y]
        if step == 1:
            for x in range(len(target)):
                target[x] = sums[x]
            continue
        for x in range(len(target)):
            total = 0
            for k in range(step):
                total += sums[np.uint32(x * step + k)]
            target[x] = np.uint32(total) // np.uint32(step * step)


@kernel
def _despeckle(image: np.ndarray, places: np.ndarray, radius: int, out: np.ndarray) -> None:
    height, width = image.shape
    for place in places:
        row, column = place // width, place % width
        for y in range(max(row - 1, 0), min(row + 2, height)):
            for x in range(max(column - 1, 0), min(column + 2, width)):
                value = np.int64(image[y, x])
                for ray in range(0, RAYS // 2, RAYS // 8):
                    dy, dx = radius * DIRECTIONS[ray, 0], radius * DIRECTIONS[ray, 1]
                    ahead = nearest(image, y * ONE + dy, x * ONE + dx)
                    value = min(value, max(ahead, nearest(image, y * ONE - dy, x * ONE - dx)))
                out[y, x] = value


@inline
def _add_taps(sums: np.ndarray, taps: np.ndarray, before: tuple, after: tuple) -> None:
    t0, t1, t2, t3 = taps[0], taps[1], taps[2], taps[3]
    for x in range(len(sums)):
        sums[x] += (
            t0 * np.uint16(before[0][x] + after[0][x])
            + t1 * np.uint16(before[1][x] + after[1][x])
            + t2 * np.uint16(before[2][x] + after[2][x])
            + t3 * np.uint16(before[3][x] + after[3][x])
        )


@inline
def _flush(sums: np.ndarray, out: np.ndarray) -> None:
    for x in range(len(sums)):
        out[x] = np.int32(sums[x] + (1 << TAP_BITS - 1)) >> TAP_BITS
        sums[x] = 0


@kernel
def _blur(image: np.ndarray, taps: np.ndarray, line: np.ndarray, sums: np.ndarray) -> None:
    """Each row of the result replaces a row of the padded image that is no longer needed."""
    size = len(taps)
    for y in range(len(image) - 2 * size):
        for k in range(0, size, 4):
            a, b = y + size - k, y + size + k
            before = image[a], image[a - 1], image[a - 2], image[a - 3]
            after = image[b], image[b + 1], image[b + 2], image[b + 3]
            _add_taps(sums, taps[k:], before, after)
        _flush(sums, line[size:])
        for k in range(0, size, 4):
            a, b = size - k, size + k
            before = line[a:], line[a - 1 :], line[a - 2 :], line[a - 3 :]
            after = line[b:], line[b + 1 :], line[b + 2 :], line[b + 3 :]
            _add_taps(sums, taps[k:], before, after)
        _flush(sums, image[y])
