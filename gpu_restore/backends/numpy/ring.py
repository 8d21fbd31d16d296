"""Growing a ring round each nucleus."""

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.numpy.labels import renumber
from gpu_restore.backends.protocol.segment import WIDEST_RING
from gpu_restore.window import Window

FAR = WIDEST_RING + 1


def ring(nuclei: np.ndarray, core: Window, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    codes = np.empty(core.shape, np.uint32)
    present = np.zeros(count + 1, np.bool_)
    _ring(nuclei, (core.y0, core.x0), width, np.empty(nuclei.shape, np.uint8), codes, present)
    return renumber(codes, np.cumsum(present[1:])), np.flatnonzero(present[1:])


@kernel
def _ring(
    nuclei: np.ndarray,
    corner: tuple[int, int],
    width: int,
    below: np.ndarray,
    codes: np.ndarray,
    present: np.ndarray,
) -> None:
    """The nearest nucleus pixel in each column, then among the columns.

    A candidate is distance² << 16 | (128 + dx) << 8 | (128 + dy), so the least is the nearest, and
    ties go left and up. `below` is room for each pixel's distance to the next nucleus below it.
    """
    (height, columns), size = nuclei.shape, codes.shape[1]
    (top, left), flat = corner, nuclei.reshape(-1)
    rows = np.full((3, columns + 2 * width), FAR * FAR << 16, np.int32)
    above, offers, best = rows[0, :columns], rows[1, width : width + columns], rows[2, :size]
    for x in range(columns):
        above[x] = below[height - 1, x] = FAR
    for y in range(height - 2, top - 1, -1):
        row, under, gaps = nuclei[y + 1], below[y + 1], below[y]
        for x in range(columns):
            gaps[x] = min(np.uint8(under[x] * (row[x] == 0) + 1), np.uint8(FAR))
    beyond = np.int32((width * width + 1) << 16)
    for y in range(top + len(codes)):
        row, gaps = nuclei[y], below[y]
        for x in range(columns):
            above[x] = min(np.int32(above[x] + 1), np.int32(FAR)) * (row[x] == 0)
        if y < top:
            continue
        for x in range(columns):
            up, down = above[x], np.int32(gaps[x])
            dy = -up if up <= down else down
            offers[x] = (dy * dy << 16) + 128 + dy
        for x in range(size):
            best[x] = beyond
        for k in range(2 * width + 1):
            shifted, extra = rows[1, left + k :], ((k - width) ** 2 << 16) + (128 + k - width << 8)
            for x in range(size):
                best[x] = min(best[x], np.int32(shifted[x] + extra))
        start, stride = np.int32(y * columns + left), np.int32(columns)
        for x in range(size):
            offer = best[x] if best[x] < beyond else np.int32(128 << 8 | 128)
            best[x] = start + x + ((offer & 255) - 128) * stride + (offer >> 8 & 255) - 128
        target, own = codes[y - top], row[left:]
        for x in range(size):
            label = flat[np.uint32(best[x])]
            target[x], present[np.uint32(label)] = label, True
        for x in range(size):
            target[x] = 2 * target[x] + (own[x] != 0)
