"""Sums over the pixels that share a code, by vertical runs.

Each row of a channel is added to a row of running column sums, which vectorises. Only where a
run ends is a column's sum handed to a code, so the labels are read once for all channels and the
inner loops have no branch.
"""

from collections.abc import Iterable

import numpy as np
from numba import njit

from gpu_restore.backends.compiled import CAN_CACHE
from gpu_restore.backends.numpy.device import to_device
from gpu_restore.backends.numpy.runs import count_runs, flagged, row_of_flags
from gpu_restore.backends.protocol import Array

_ROWS_IN_32_BITS = 1 << 15  # so many 16-bit pixels cannot overflow an int32


def code_sums(codes: Array, size: int, blocks: Iterable[Array]) -> tuple[np.ndarray, np.ndarray]:
    codes = to_device(codes)
    height, width = codes.shape
    moments = np.zeros((size, 6), np.int64)
    starts, run_x, run_code = _find_runs(codes, moments)
    totals = []
    for block in map(to_device, blocks):
        if block.dtype.kind == "f":
            planes = np.zeros((len(block), 2, size))
            for channel, (total, skipped) in zip(block, planes, strict=True):
                _add_runs(channel, starts, run_x, run_code, np.zeros(width), total)
                if not np.isfinite(total).all():
                    _add_finite(channel, codes, total, skipped)
        else:
            narrow = block.itemsize <= 2 and height <= _ROWS_IN_32_BITS
            columns = np.zeros(width, np.int32 if narrow else np.int64)
            planes = np.zeros((len(block), size), np.int64)
            for channel, total in zip(block, planes, strict=True):
                _add_runs(channel, starts, run_x, run_code, columns, total)
        totals.append(planes.reshape(-1, size))
    return moments, np.concatenate(totals).T.copy()


@njit(nogil=True, cache=CAN_CACHE)
def _find_runs(codes: np.ndarray, moments: np.ndarray) -> tuple[np.ndarray, ...]:
    """The vertical runs by their last row: where each row's list starts, columns and codes."""
    height, width = codes.shape
    starts = np.zeros(height + 1, np.int64)
    runs = count_runs(codes)
    run_x, run_code = np.empty(runs, np.uint32), np.empty(runs, np.uint32)
    ends, tops = row_of_flags(width), np.zeros(width, np.int64)
    for y in range(height):
        row, below, last = codes[y], codes[min(y + 1, height - 1)], y == height - 1
        for x in range(width):
            ends[x] = (row[x] != below[x]) | last
        starts[y + 1] = starts[y] + len(flagged(ends, run_x[starts[y] :]))
        for run in range(starts[y], starts[y + 1]):
            column = run_x[run]
            run_code[run] = row[column]
            if row[column]:
                _add_moments(moments[row[column]], int(column), tops[column], y + 1)
            tops[column] = y + 1
    return starts, run_x, run_code


@njit(nogil=True, cache=CAN_CACHE, inline="always")
def _add_moments(moments: np.ndarray, x: int, top: int, bottom: int) -> None:
    n = bottom - top
    sum_y = n * (top + bottom - 1) // 2
    moments[0] += n
    moments[1] += sum_y
    moments[2] += n * x
    moments[3] += n * top * (bottom - 1) + (n - 1) * n * (2 * n - 1) // 6
    moments[4] += sum_y * x
    moments[5] += n * x * x


@njit(nogil=True, cache=CAN_CACHE)
def _add_runs(
    channel: np.ndarray,
    starts: np.ndarray,
    run_x: np.ndarray,
    run_code: np.ndarray,
    columns: np.ndarray,
    total: np.ndarray,
) -> None:
    for y in range(channel.shape[0]):
        row = channel[y]
        for x in range(row.size):
            columns[x] += row[x]
        # Unsigned indices spare the test for a negative one.
        for run in range(np.uint64(starts[y]), np.uint64(starts[y + 1])):
            column = run_x[run]
            total[run_code[run]] += columns[column]
            columns[column] = 0


@njit(nogil=True, cache=CAN_CACHE)
def _add_finite(
    channel: np.ndarray, codes: np.ndarray, total: np.ndarray, skipped: np.ndarray
) -> None:
    """The slow way, for a channel that holds NaN or infinity."""
    total[:] = 0
    for y in range(codes.shape[0]):
        for x in range(codes.shape[1]):
            if np.isfinite(channel[y, x]):
                total[codes[y, x]] += channel[y, x]
            else:
                skipped[codes[y, x]] += 1
