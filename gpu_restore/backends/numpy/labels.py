"""Label images and codes on the CPU; see `protocol.labels` for what each function does."""

import numpy as np
from numba import njit

from gpu_restore.backends.compiled import CAN_CACHE
from gpu_restore.backends.numpy.device import to_device
from gpu_restore.backends.numpy.runs import count_runs, flagged, row_of_flags
from gpu_restore.backends.protocol import Array


def compact(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mask = to_device(mask)
    unsigned = mask.view(f"u{mask.itemsize}")
    starts, columns, places, labels = _tops(unsigned)
    ids, locals_ = np.unique(labels.view(mask.dtype), return_inverse=True)
    top_codes = (2 * locals_ + 2).astype(np.uint32).take(places[: starts[-1]])
    codes = np.empty(mask.shape, np.uint32)  # here, since NumPy asks for huge pages and Numba not
    _fill_down(unsigned, starts, columns, top_codes, codes)
    return codes, ids


def final_labels(codes: Array, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    codes = to_device(codes)
    table = np.zeros(2 * len(ids) + 2, np.uint32)
    table[2::2] = table[3::2] = ids
    cells, nuclei = np.empty_like(codes), np.empty_like(codes)
    _look_up(codes.ravel(), table, cells.ravel(), nuclei.ravel())
    return cells, nuclei


def crop(
    codes: np.ndarray, parts: list[tuple[slice, slice]], count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    return [_afresh(to_device(codes[part]), count) for part in parts]


def _afresh(cropped: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    seen = np.zeros(2 * count + 2, bool)
    _mark(cropped.ravel(), seen)
    present = seen[2::2] | seen[3::2]
    return renumber(cropped, np.cumsum(present)), present


def renumber(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    table = np.zeros((len(numbers) + 1, 2), np.uint32)
    table[1:] = 2 * numbers[:, None] + [0, 1]
    out = np.empty(codes.shape, np.uint32)
    _translate(codes.ravel(), table.ravel(), out.ravel())
    return out


@njit(nogil=True, cache=CAN_CACHE)
def _mark(codes: np.ndarray, seen: np.ndarray) -> None:
    for i in range(codes.size):
        seen[codes[i]] = True


@njit(nogil=True, cache=CAN_CACHE)
def _translate(codes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(codes.size):
        out[i] = table[codes[i]]


@njit(nogil=True, cache=CAN_CACHE)
def _tops(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """The top pixels of the cells' vertical runs, in raster order.

    Returns where each row's tops start, their columns, the places of their labels, and those
    labels. Neighbours share a place, so there are few labels to sort, however large the ids are.
    """
    height, width = mask.shape
    starts = np.zeros(height + 1, np.int64)
    runs = count_runs(mask)
    columns, places = np.empty(runs, np.uint32), np.empty(runs, np.uint32)
    labels, count = np.empty(runs + 1, mask.dtype), 0
    labels[0] = 0
    flags, above = row_of_flags(width), np.zeros(width, mask.dtype)
    for y in range(height):
        row = mask[y]
        for x in range(width):
            flags[x] = (row[x] != above[x]) & (row[x] != 0)
        starts[y + 1] = starts[y] + len(flagged(flags, columns[starts[y] :]))
        for top in range(starts[y], starts[y + 1]):
            label = row[columns[top]]
            count += label != labels[count]
            labels[count], places[top] = label, count - 1
        above = row
    return starts, columns, places, labels[1 : count + 1]


@njit(nogil=True, cache=CAN_CACHE)
def _fill_down(
    mask: np.ndarray,
    starts: np.ndarray,
    columns: np.ndarray,
    top_codes: np.ndarray,
    codes: np.ndarray,
) -> None:
    """Each top's code runs down its column until the next top, or the end of the label."""
    running = np.zeros(mask.shape[1], np.uint32)
    for y in range(mask.shape[0]):
        for top in range(starts[y], starts[y + 1]):
            running[columns[top]] = top_codes[top]
        row, out = mask[y], codes[y]
        for x in range(row.size):
            out[x] = running[x] * (row[x] != 0)


@njit(nogil=True, cache=CAN_CACHE)
def _look_up(codes: np.ndarray, table: np.ndarray, cells: np.ndarray, nuclei: np.ndarray) -> None:
    for i in range(codes.size):
        cells[i] = table[codes[i]]
    for i in range(codes.size):  # apart, so that it is vectorized
        nuclei[i] = cells[i] * np.uint32(codes[i] & 1)
