"""Subcellular objects on the CPU."""

import numpy as np
from scipy import ndimage

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.protocol.objects import (
    BORDER,
    CLEAR,
    DNA,
    FRAME,
    INSIDE,
    REACH,
    SKELETON,
    TALLY,
)

_COLUMNS = len(TALLY)
_FAR = 1 << 29


@kernel
def outline(levels: np.ndarray, threshold: int, margin: int) -> np.ndarray:
    height, width = levels.shape
    area = (2 * REACH + 1) ** 2
    marks = np.zeros((height, width), np.uint8)
    columns = np.zeros(width, np.int64)
    for y in range(FRAME - REACH - 1, FRAME + REACH):
        for x in range(width):
            columns[x] += levels[y, x]
    for y in range(FRAME, height - FRAME):
        for x in range(width):
            columns[x] += np.int64(levels[y + REACH, x]) - levels[y - REACH - 1, x]
        total = 0
        for x in range(FRAME - REACH - 1, FRAME + REACH):
            total += columns[x]
        for x in range(FRAME, width - FRAME):
            total += columns[x + REACH] - columns[x - REACH - 1]
            excess = np.int64(levels[y, x]) * area - total
            if levels[y, x] > threshold and excess > 0:
                marks[y, x] = INSIDE | CLEAR if excess > margin * area else INSIDE
    return marks


def label(mask: np.ndarray) -> tuple[np.ndarray, int]:
    return ndimage.label(mask, np.ones((3, 3)), output=np.int32)


def _removable() -> np.ndarray:
    """For each half-step of the thinning, whether a pixel with these neighbours goes."""
    ring = (np.arange(256)[:, None] >> np.arange(8)) & 1 > 0  # anticlockwise from the east
    sides, corners = ring[:, ::2], ring[:, 1::2]
    before, after = sides | corners, corners | np.roll(sides, -1, axis=1)
    neighbours = np.minimum(before.sum(axis=1), after.sum(axis=1))
    simple = ((~sides & after).sum(axis=1) == 1) & (neighbours >= 2) & (neighbours <= 3)
    held = sides & (after | ~np.roll(corners, 1, axis=1))
    return simple & ~held[:, ::2].T


_REMOVABLE = np.ascontiguousarray(_removable())


def thin(mask: np.ndarray) -> np.ndarray:
    skeleton = mask.astype(np.uint8)
    _thin(skeleton.reshape(-1), np.flatnonzero(mask), mask.shape[1], _REMOVABLE)
    return skeleton.view(bool)


@kernel
def _thin(image: np.ndarray, pixels: np.ndarray, width: int, removable: np.ndarray) -> None:
    ring = (1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1)
    doomed = np.empty_like(pixels)
    left, before = len(pixels), -1
    while left != before:
        before = left
        for half in range(2):
            kept = gone = 0
            for p in pixels[:left]:
                code = 0
                for bit in range(8):
                    code |= image[p + ring[bit]] << bit
                if removable[half, code]:
                    doomed[gone] = p
                    gone += 1
                else:
                    pixels[kept] = p
                    kept += 1
            for p in doomed[:gone]:
                image[p] = 0
            left = kept


@kernel
def boxes(labels: np.ndarray, count: int) -> np.ndarray:
    height, width = labels.shape
    found = np.zeros((count, 4), np.int32)
    for y in range(height):
        for x in range(width):
            if labels[y, x]:
                i = labels[y, x] - 1
                if found[i, 0] == 0:
                    found[i, 0], found[i, 2] = y * width + x, x
                found[i, 1] = y
                found[i, 2] = min(found[i, 2], x)
                found[i, 3] = max(found[i, 3], x)
    return found


@kernel
def _hull_side(ends: np.ndarray, stack: np.ndarray) -> int:
    """The sum over rows of the first column inside the convex hull, given each row's first pixel.

    A pixel is a diamond through the middles of its sides, as in scikit-image, so the hull's
    corners lie on a grid of half pixels; row r is at height 2r + 1.
    """
    rows, top = len(ends), 0
    for y in range(2 * rows + 1):
        x = 2 * min(ends[max(y - 1, 0) // 2], ends[min(y // 2, rows - 1)]) - y % 2
        while top > 1:
            ay, ax = stack[top - 2, 0], stack[top - 2, 1]
            if (stack[top - 1, 1] - ax) * (y - ay) < (x - ax) * (stack[top - 1, 0] - ay):
                break
            top -= 1
        stack[top, 0], stack[top, 1] = y, x
        top += 1
    total = 0
    for i in range(top - 1):
        ay, ax = stack[i, 0], stack[i, 1]
        rise, run = stack[i + 1, 0] - ay, stack[i + 1, 1] - ax
        for y in range(ay | 1, ay + rise, 2):
            total -= -(ax * rise + run * (y - ay)) // (2 * rise)
    return total


@kernel
def _count(marks: np.ndarray, p: int, bit: int, a: int, b: int) -> int:
    """How many of the four pixels at p +- a and p +- b have a mark."""
    total = (marks[p - a] & bit) + (marks[p + a] & bit)
    return (total + (marks[p - b] & bit) + (marks[p + b] & bit)) // bit


@kernel
def _add_shape(row: np.ndarray, marks: np.ndarray, p: int, width: int) -> None:
    """What a pixel adds to the Euler number, the perimeter and the branch points."""
    # One for the pixel, less one for each separate contact with the pixels before it.
    if not marks[p - width] & INSIDE:
        west, east = marks[p - 1] | marks[p - width - 1], marks[p - width + 1]
        row[11] += 1 - (west & INSIDE) - (east & INSIDE)
    if marks[p] & BORDER:
        sides = _count(marks, p, BORDER, 1, width)
        corners = _count(marks, p, BORDER, width - 1, width + 1)
        row[12] += 2 <= sides <= 3 and corners <= 2
        row[13] += sides <= 1 and corners == sides + 2
        row[14] += sides == 1 and 1 <= corners <= 2
    if marks[p] & SKELETON:
        sides = _count(marks, p, SKELETON, 1, width)
        row[17] += sides + _count(marks, p, SKELETON, width - 1, width + 1) > 2


@kernel
def tally(
    labels: np.ndarray, marks: np.ndarray, levels: np.ndarray, boxes: np.ndarray
) -> np.ndarray:
    height, width = labels.shape
    ids, flat = labels.reshape(-1), marks.reshape(-1)
    sums = np.zeros((len(boxes), _COLUMNS), np.int64)
    firsts, lasts = np.empty(height, np.int64), np.empty(height, np.int64)
    stack = np.empty((2 * height + 1, 2), np.int64)
    for i in range(len(boxes)):
        row, own, y0, x0 = sums[i], ids[boxes[i, 0]], boxes[i, 0] // width, boxes[i, 2]
        rows = 0  # of the skeleton, which is connected and so skips none
        for y in range(boxes[i, 1] - y0 + 1):
            first, last = _FAR, -1
            for x in range(boxes[i, 3] - x0 + 1):
                p = (y0 + y) * width + x0 + x
                if ids[p] != own:
                    continue
                light = np.int64(levels[y0 + y, x0 + x])
                sample = (1, y, x, y * y, x * x, x * y, light, light * y, light * x)
                for column in range(9):
                    row[column] += sample[column]
                row[9] += flat[p] & CLEAR > 0
                row[10] += flat[p] & DNA > 0
                _add_shape(row, flat, p, width)
                if flat[p] & SKELETON:
                    row[15] += 1
                    row[16] += light
                    first, last = min(first, x), x
            if last >= 0:
                firsts[rows], lasts[rows] = first, -last  # the right side, mirrored
                rows += 1
        if rows:
            row[18] = rows - _hull_side(firsts[:rows], stack) - _hull_side(lasts[:rows], stack)
    return sums
