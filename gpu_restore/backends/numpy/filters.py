"""The working image and its blurs.

Inner loops run from 0 over whole slices: that is the form that LLVM turns into vector code.
"""

import numpy as np
from numba import njit

from gpu_restore.backends.protocol.segment import BRIGHTEST, TAP_BITS
from gpu_restore.window import Window


def shrink(pixels: np.ndarray, area: Window, step: int, floor: float, gain: float) -> np.ndarray:
    out = np.empty((area.shape[0] // step, area.shape[1] // step), np.uint16)
    sums = np.empty(area.shape[1], np.int32)
    _shrink(pixels, -area.y0, -area.x0, step, np.float32(floor), np.float32(gain), sums, out)
    return out


def blur(image: np.ndarray, taps: np.ndarray) -> np.ndarray:
    height, width = image.shape
    out = np.empty_like(image)
    line = np.zeros(width + 2 * len(taps), np.uint16)
    _blur(image, taps, np.zeros(width, np.uint16), line, np.empty(width, np.int32), out)
    return out


@njit(nogil=True, cache=True)
def _shrink(
    pixels: np.ndarray,
    top: int,
    left: int,
    step: int,
    floor: np.float32,
    gain: np.float32,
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
                covered[x] += np.int32(value if value < brightest else brightest)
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


@njit(nogil=True, cache=True)
def _add_tap(sums: np.ndarray, before: np.ndarray, after: np.ndarray, tap: np.int32) -> None:
    for x in range(len(sums)):
        sums[x] += tap * np.uint16(before[x] + after[x])


@njit(nogil=True, cache=True)
def _blur(
    image: np.ndarray,
    taps: np.ndarray,
    zeros: np.ndarray,
    line: np.ndarray,
    sums: np.ndarray,
    out: np.ndarray,
) -> None:
    height, width = image.shape
    size, middle, half = len(taps), taps[0], 1 << (TAP_BITS - 1)
    centre = line[size:]
    for y in range(height):
        row, target = image[y], out[y]
        for x in range(width):
            sums[x] = half + middle * row[x]
        for k in range(1, size):
            above = image[y - k] if y >= k else zeros
            below = image[y + k] if y + k < height else zeros
            _add_tap(sums, above, below, taps[k])
        for x in range(width):
            centre[x] = sums[x] >> TAP_BITS
        for x in range(width):
            sums[x] = half + middle * centre[x]
        for k in range(1, size):
            _add_tap(sums, line[size - k :], line[size + k :], taps[k])
        for x in range(width):
            target[x] = sums[x] >> TAP_BITS
