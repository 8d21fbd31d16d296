"""Drawing nuclei at the slide's resolution, and growing a ring round each."""

import numpy as np

from gpu_restore.backends.numpy.jit import kernel
from gpu_restore.backends.protocol.segment import (
    DIRECTIONS,
    GOLDEN,
    LABEL_BITS,
    ONE,
    RAYS,
    TURN,
    WIDEST_RING,
)
from gpu_restore.window import Window

LABEL = (1 << LABEL_BITS) - 1
FAR = WIDEST_RING + 1


def draw(shapes: np.ndarray, polar: np.ndarray, area: Window, step: int) -> np.ndarray:
    out = np.zeros(area.shape, np.uint32)
    boxes = np.zeros((len(shapes), 6), np.int32)
    _draw(shapes, polar, area.y0, area.x0, step, np.empty(TURN + 1, np.int32), boxes, out)
    paces = np.arange(2 * len(polar) + 2 * step)
    _prune(boxes, (paces * GOLDEN & 255) * paces >> 8, out)
    return out


def ring(nuclei: np.ndarray, core: Window, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    codes = np.empty(core.shape, np.uint32)
    present = np.zeros(count + 1, np.bool_)
    below = np.empty(nuclei.shape, np.uint8)
    rows = np.full((3, nuclei.shape[1] + 2 * width), FAR * FAR << 16, np.int32)
    _ring(nuclei, nuclei.ravel(), core.y0, core.x0, width, below, rows, codes, present)
    kept = np.flatnonzero(present[1:])
    table = np.zeros((count + 1, 2), np.uint32)
    table[kept + 1] = np.arange(2, 2 * len(kept) + 2).reshape(-1, 2)
    _renumber(codes.ravel(), table.ravel())
    return codes, kept


@kernel
def _draw(
    shapes: np.ndarray,
    polar: np.ndarray,
    top: int,
    left: int,
    step: int,
    radii: np.ndarray,
    boxes: np.ndarray,
    out: np.ndarray,
) -> None:
    height, width = out.shape
    span = TURN // RAYS
    for index in range(len(shapes)):
        if shapes[index, 0] == 0:
            continue
        y = ((shapes[index, 0] + ONE // 2) * step >> 8) - top
        x = ((shapes[index, 1] + ONE // 2) * step >> 8) - left
        up = down = back = forth = 0
        for ray in range(RAYS):
            first, second = shapes[index, 2 + ray], shapes[index, 2 + (ray + 1) % RAYS]
            for k in range(span):
                radii[ray * span + k] = (first * (span - k) + second * k) * step // (16 * span)
            dy = first * step * DIRECTIONS[ray, 0] + (1 << 15) >> 16
            dx = first * step * DIRECTIONS[ray, 1] + (1 << 15) >> 16
            up, down, back, forth = min(up, dy), max(down, dy), min(back, dx), max(forth, dx)
        radii[TURN] = radii[0]
        y0, y1 = max(y + up, 0), min(y + down + 1, height)
        x0, x1 = max(x + back, 0), min(x + forth + 1, width)
        box = boxes[index]
        box[0], box[1], box[2], box[3], box[4], box[5] = y, x, y0, y1, x0, x1
        for dy in range(y0 - y, y1 - y):
            for dx in range(x0 - x, x1 - x):
                entry = polar[np.uint64(abs(dy)), np.uint64(abs(dx))]
                angle = entry & 255 if dx >= 0 else TURN // 2 - (entry & 255)
                room = radii[np.uint64(angle if dy >= 0 else TURN - angle)] - (entry >> 8 & 0xFFFF)
                claim = (entry >> 24 << LABEL_BITS | index + 1) & ~(room >> 63)
                row, column = np.uint64(y + dy), np.uint64(x + dx)
                out[row, column] = max(out[row, column], np.uint32(claim))


@kernel
def _prune(boxes: np.ndarray, forks: np.ndarray, out: np.ndarray) -> None:
    """Work outwards from each middle, a quadrant at a time.

    A pixel's path goes sideways if `dx > forks[dy + dx]`, and else up or down.
    """
    for index in range(len(boxes)):
        box, label = boxes[index], index + 1
        y0, y1, x0, x1 = box[2], box[3], box[4], box[5]
        if y0 >= y1 or x0 >= x1:
            continue
        y, x = min(max(box[0], y0), y1 - 1), min(max(box[1], x0), x1 - 1)
        for quadrant in range(4):
            down, right = (quadrant & 2) - 1, 2 * (quadrant & 1) - 1
            for dy in range(y1 - y if down > 0 else y - y0 + 1):
                row, inner = out[y + down * dy], out[y + down * max(dy - 1, 0)]
                beside = True
                for dx in range(x1 - x if right > 0 else x - x0 + 1):
                    column = np.uint64(x + right * dx)
                    own = row[column] & LABEL == label
                    sideways = dx > forks[np.uint64(dy + dx)]
                    linked = (sideways & beside) | (~sideways & (inner[column] & LABEL == label))
                    if own > linked:
                        row[column] = 0
                    beside = own & linked


@kernel
def _ring(
    nuclei: np.ndarray,
    flat: np.ndarray,
    top: int,
    left: int,
    width: int,
    below: np.ndarray,
    rows: np.ndarray,
    codes: np.ndarray,
    present: np.ndarray,
) -> None:
    """The nearest nucleus pixel in each column, then among the columns.

    A candidate is distance² << 16 | (128 + dx) << 8 | (128 + dy), so the least is the nearest, and
    ties go left and up.
    """
    (height, columns), size = nuclei.shape, codes.shape[1]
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
            label = flat[np.uint32(best[x])] & LABEL
            target[x], present[np.uint32(label)] = label, True
        for x in range(size):
            target[x] = 2 * target[x] + (own[x] != 0)


@kernel
def _renumber(codes: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = table[codes[i]]
