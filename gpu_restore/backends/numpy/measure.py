"""Sums over the pixels that share a code, by vertical runs.

Each row of a channel is added to a row of running column sums, which vectorises. Only where a
run ends is a column's sum handed to a code, so the labels are read once for all channels and the
inner loops have no branch.
"""

from collections.abc import Iterable

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.numpy.device import to_device
from gpu_restore.backends.numpy.runs import Runs, find_runs
from gpu_restore.backends.protocol import Array

_ROWS_IN_32_BITS = 1 << 15  # so many 16-bit pixels cannot overflow an int32


def code_sums(codes: Array, size: int, blocks: Iterable[Array]) -> tuple[np.ndarray, np.ndarray]:
    codes = to_device(codes)
    height, width = codes.shape
    runs = find_runs(codes)
    totals = []
    for block in map(to_device, blocks):
        if block.dtype.kind == "f":
            planes = np.zeros((len(block), 2, size))
            for channel, (total, skipped) in zip(block, planes, strict=True):
                _add_runs(channel, runs, np.zeros(width), total)
                if not np.isfinite(total).all():
                    _add_finite(channel, codes, total, skipped)
        else:
            narrow = block.itemsize <= 2 and height <= _ROWS_IN_32_BITS
            columns = np.zeros(width, np.int32 if narrow else np.int64)
            planes = np.zeros((len(block), size), np.int64)
            for channel, total in zip(block, planes, strict=True):
                _add_runs(channel, runs, columns, total)
        totals.append(planes.reshape(-1, size))
    return _moments(runs, size, width), np.concatenate(totals).T.copy()


@kernel
def _moments(runs: Runs, size: int, width: int) -> np.ndarray:
    starts, run_x, run_code = runs
    moments, tops = np.zeros((size, 6), np.int64), np.zeros(width, np.int64)
    for y in range(len(starts) - 1):
        for run in range(starts[y], starts[y + 1]):
            x, code = np.int64(run_x[run]), run_code[run]
            top, tops[x] = tops[x], y + 1
            if code:
                n = y + 1 - top
                sum_y = n * (top + y) // 2
                moments[code, 0] += n
                moments[code, 1] += sum_y
                moments[code, 2] += n * x
                moments[code, 3] += n * top * y + (n - 1) * n * (2 * n - 1) // 6
                moments[code, 4] += sum_y * x
                moments[code, 5] += n * x * x
    return moments


@kernel
def _add_runs(channel: np.ndarray, runs: Runs, columns: np.ndarray, total: np.ndarray) -> None:
    starts, run_x, run_code = runs
    for y in range(channel.shape[0]):
        row = channel[y]
        for x in range(row.size):
            columns[x] += row[x]
        # Unsigned indices spare the test for a negative one.
        for run in range(np.uint64(starts[y]), np.uint64(starts[y + 1])):
            column = run_x[run]
            total[run_code[run]] += columns[column]
            columns[column] = 0


@kernel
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
