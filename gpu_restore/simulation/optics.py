"""From cells to pixels. Every pixel depends on its place in the slide, never on the window."""

import math

import numpy as np

from gpu_restore.backends.compiled import kernel

BLUR = 2  # how far light spreads, in pixels
_OFFSET = 20.0  # the camera's dark level
_READ_VARIANCE = 9.0


def reach(outlines: np.ndarray) -> np.ndarray:
    """How far from its centre a cell can have a pixel."""
    radius, stretch, _, _, third, fourth, cytoplasm = outlines.T
    return radius * np.maximum(stretch, 1 / stretch) * (1 + abs(third) + abs(fourth)) + cytoplasm


@kernel
def paint(
    cells: np.ndarray,
    centres: np.ndarray,
    outlines: np.ndarray,
    reaches: np.ndarray,
    y0: int,
    x0: int,
    owner: np.ndarray,
    depth: np.ndarray,
) -> None:
    """Give each pixel to the cell whose nucleus is nearest, so that crowded cells flatten.

    `owner` gets 1 + the cell's index and `depth` the distance outside the nucleus's edge.
    """
    for i in cells:
        y, x, far = centres[i, 0], centres[i, 1], reaches[i]
        radius, stretch, cos, sin = outlines[i, 0], outlines[i, 1], outlines[i, 2], outlines[i, 3]
        for row in range(max(int(y - far), y0), min(int(y + far) + 1, y0 + owner.shape[0])):
            for column in range(max(int(x - far), x0), min(int(x + far) + 1, x0 + owner.shape[1])):
                dy, dx = row - y + 1e-6, column - x
                u, v = (dx * cos + dy * sin) / stretch, (dy * cos - dx * sin) * stretch
                round_distance = math.sqrt(u * u + v * v)
                u, v = u / round_distance, v / round_distance
                # cos(3 angle) and sin(4 angle) dent the ellipse.
                dents = outlines[i, 4] * u * (4 * u * u - 3)
                dents += outlines[i, 5] * 4 * u * v * (u * u - v * v)
                outside = math.sqrt(dy * dy + dx * dx) * (1 - radius * (1 + dents) / round_distance)
                if outside < outlines[i, 6] and outside < depth[row - y0, column - x0]:
                    depth[row - y0, column - x0] = outside
                    owner[row - y0, column - x0] = i + 1


@kernel
def expose(
    owner: np.ndarray,
    haze: np.ndarray,
    pattern: np.ndarray,
    background: np.ndarray,
    signal: np.ndarray,
    y0: int,
    x0: int,
    key: int,
    out: np.ndarray,
) -> None:
    """One channel: light, spread by the optics, then shot noise and read noise.

    The three images have BLUR more pixels than `out` on every side; the levels go by `owner`.
    """
    height, width = out.shape
    light = np.empty((8, width + 2 * BLUR), np.float32)  # the last rows, in turn
    column = np.empty(width + 2 * BLUR, np.float32)
    far, near, own = np.float32(0.03), np.float32(0.22), np.float32(0.5)
    for y in range(height + 2 * BLUR):
        e = light[y % 8]
        for x in range(len(e)):
            e[x] = background[owner[y, x]] * haze[y, x] + signal[owner[y, x]] * pattern[y, x]
        if y < 2 * BLUR:
            continue
        a, b, c, d = light[(y - 4) % 8], light[(y - 3) % 8], light[(y - 2) % 8], light[(y - 1) % 8]
        for x in range(len(e)):
            column[x] = far * (a[x] + e[x]) + near * (b[x] + d[x]) + own * c[x]
        start = np.uint64(key) + (np.uint64(y0 + y) << np.uint64(32)) + np.uint64(x0)
        row = out[y - 2 * BLUR]
        for x in range(width):
            mean = far * (column[x] + column[x + 4]) + near * (column[x + 1] + column[x + 3])
            mean += own * column[x + 2]
            # A hash of the position; the sum of four of its bytes is close to normal.
            bits = (start + np.uint64(x)) * np.uint64(0x9E3779B97F4A7C15)
            bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
            bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
            word = np.int64(bits >> np.uint64(32))
            total = (word & 255) + (word >> 8 & 255) + (word >> 16 & 255) + (word >> 24)
            deviation = math.sqrt(mean + np.float32(_READ_VARIANCE)) * np.float32(1 / 147.8)
            value = mean + np.float32(_OFFSET + 0.5) + np.float32(np.int32(total - 510)) * deviation
            row[x] = np.int32(min(max(value, np.float32(0)), np.float32(65535)))
