"""Drawing nuclei at the slide's resolution, and growing a ring round each."""

import numpy as np
from numba import njit

from gpu_restore.backends.protocol.segment import DIRECTIONS, LABEL_BITS, ONE, RAYS, TURN
from gpu_restore.window import Window

LABEL = (1 << LABEL_BITS) - 1
DEEPEST = (1 << (32 - LABEL_BITS)) - 1
FAR = 1 << 14  # further than any ring is wide


def draw(shapes: np.ndarray, polar: np.ndarray, area: Window, step: int) -> np.ndarray:
    out = np.zeros(area.shape, np.uint32)
    _draw(shapes, polar, area.y0, area.x0, step, np.empty(TURN + 1, np.int32), out)
    return out


def ring(nuclei: np.ndarray, core: Window, width: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    codes = np.empty(core.shape, np.uint32)
    present = np.zeros(2 * count + 2, np.bool_)
    rows = np.full((4, nuclei.shape[1] + 2 * width), FAR, np.int32)
    _ring(nuclei, core.y0, core.x0, width, rows, codes, present)
    kept = np.flatnonzero(present[2::2] | present[3::2])
    table = np.zeros((count + 1, 2), np.uint32)
    table[kept + 1] = np.arange(2, 2 * len(kept) + 2).reshape(-1, 2)
    _renumber(codes.ravel(), table.ravel())
    return codes, kept


@njit(nogil=True, cache=True, error_model="numpy")
def _draw(
    shapes: np.ndarray,
    polar: np.ndarray,
    top: int,
    left: int,
    step: int,
    radii: np.ndarray,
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
        for dy in range(max(up, -y), min(down + 1, height - y)):
            for dx in range(max(back, -x), min(forth + 1, width - x)):
                entry = polar[np.uint64(abs(dy)), np.uint64(abs(dx))]
                angle = entry & 255 if dx >= 0 else TURN // 2 - (entry & 255)
                depth = radii[np.uint64(angle if dy >= 0 else TURN - angle)] - (entry >> 8)
                claim = (min(depth >> 2, DEEPEST) << LABEL_BITS | index + 1) & ~(depth >> 63)
                row, column = np.uint64(y + dy), np.uint64(x + dx)
                out[row, column] = max(out[row, column], np.uint32(claim))


@njit(nogil=True, cache=True)
def _offer(
    distances: np.ndarray, labels: np.ndarray, theirs: np.ndarray, offered: np.ndarray, extra: int
) -> None:
    for x in range(len(distances)):
        distance, old, label, new = np.int32(theirs[x] + extra), distances[x], labels[x], offered[x]
        labels[x] = new if distance < old else label
        distances[x] = min(distance, old)


@njit(nogil=True, cache=True)
def _ring(
    nuclei: np.ndarray,
    top: int,
    left: int,
    width: int,
    rows: np.ndarray,
    codes: np.ndarray,
    present: np.ndarray,
) -> None:
    """The nearest nucleus pixel in each column, then among the columns; ties go up and left."""
    columns, size = nuclei.shape[1], codes.shape[1]
    beyond = width * width + 1
    for x in range(rows.shape[1]):
        rows[0, x] = beyond
    gaps, owners = rows[0, width : width + columns], rows[1, width : width + columns]
    distances, labels = rows[2, :size], rows[3, :size]
    for y in range(len(codes)):
        for x in range(columns):
            gaps[x] = beyond
        for source in range(max(y + top - width, 0), min(y + top + width + 1, len(nuclei))):
            row, gap = nuclei[source], np.int32((source - y - top) ** 2)
            for x in range(columns):
                label, old, owner = np.int32(row[x] & LABEL), gaps[x], owners[x]
                nearer = (label != 0) & (gap < old)
                owners[x] = label if nearer else owner
                gaps[x] = gap if nearer else old
        for x in range(size):
            distances[x], labels[x] = beyond, 0
        for k in range(2 * width + 1):
            _offer(distances, labels, rows[0, left + k :], rows[1, left + k :], (k - width) ** 2)
        target = codes[y]
        for x in range(size):
            target[x] = 2 * labels[x] + (distances[x] == 0)
        for x in range(size):
            present[target[x]] = True


@njit(nogil=True, cache=True)
def _renumber(codes: np.ndarray, table: np.ndarray) -> None:
    for i in range(len(codes)):
        codes[i] = table[codes[i]]
