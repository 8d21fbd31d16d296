"""Label images and codes on the CPU; see `protocol.labels` for what each function does."""

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.numpy.device import to_device
from gpu_restore.backends.numpy.runs import Runs, find_runs
from gpu_restore.backends.protocol import Array


def compact(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    mask = to_device(mask)
    runs = find_runs(mask.view(f"u{mask.itemsize}"))
    places, labels = _without_repeats(runs.values)
    ids, numbers = np.unique(labels.view(mask.dtype), return_inverse=True)
    run_codes = np.append(0, 2 * numbers + 2).astype(np.uint32).take(places)
    codes = np.empty(mask.shape, np.uint32)
    _paint(runs._replace(values=run_codes), codes)
    return codes, ids


def final_labels(codes: Array, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return _translated(codes, ids, ids), _translated(codes, 0 * ids, ids)


def crop(
    codes: np.ndarray, parts: list[tuple[slice, slice]], count: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    found = []
    for part in parts:
        cropped, seen = to_device(codes[part]), np.zeros(2 * count + 2, bool)
        _mark(cropped.ravel(), seen)
        present = seen[2::2] | seen[3::2]
        found.append((renumber(cropped, np.cumsum(present)), present))
    return found


def renumber(codes: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return _translated(codes, 2 * numbers, 2 * numbers + 1)


def _translated(codes: Array, in_ring: np.ndarray, in_nucleus: np.ndarray) -> np.ndarray:
    """An image with a new value for each cell's ring, and one for its nucleus."""
    table = np.zeros(2 * len(in_ring) + 2, np.uint32)
    table[2::2], table[3::2] = in_ring, in_nucleus
    out = np.empty(codes.shape, np.uint32)
    _look_up(to_device(codes).ravel(), table, out.ravel())
    return out


@kernel
def _look_up(codes: np.ndarray, table: np.ndarray, out: np.ndarray) -> None:
    for i in range(codes.size):
        out[i] = table[codes[i]]


@kernel
def _mark(codes: np.ndarray, seen: np.ndarray) -> None:
    for i in range(codes.size):
        seen[codes[i]] = True


@kernel
def _without_repeats(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Neighbouring runs mostly have one label, so this leaves few to sort.

    Returns where each value is in the labels (counting from 1; 0 for no label), and the labels.
    """
    places, labels, count = np.empty(len(values), np.int64), np.empty_like(values), 0
    last = values.dtype.type(0)
    for i, value in enumerate(values):
        labels[count] = value
        count += (value != 0) & (value != last)
        places[i] = count * (value != 0)
        last = value if value else last
    return places, labels[:count]


@kernel
def _paint(runs: Runs, out: np.ndarray) -> None:
    """From the bottom up: a row is as the one below, but for the runs that end in it."""
    starts, columns, values = runs
    for y in range(len(out) - 1, -1, -1):
        row, below = out[y], out[min(y + 1, len(out) - 1)]
        for x in range(len(row)):
            row[x] = below[x]
        for run in range(starts[y], starts[y + 1]):
            row[columns[run]] = values[run]
