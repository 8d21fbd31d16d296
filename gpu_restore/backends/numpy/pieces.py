"""The connected pieces of labels, by joining their runs along rows."""

import numpy as np

from gpu_restore.backends.compiled import inline, kernel

_START, _END, _PARENT, _AREA = range(4)  # of a run; places are flat indices


def keep_largest(labels: np.ndarray, count: int, least: int) -> np.ndarray:
    # Room for the most runs that there can be; only the pages that are used cost anything.
    runs = np.empty((np.count_nonzero(labels), 4), np.int32)
    return _keep(labels.ravel(), runs[: _find_runs(labels, runs)], count, least)


@inline
def _root(runs: np.ndarray, run: int) -> int:
    while runs[run, _PARENT] != run:
        run = runs[run, _PARENT]
    return run


@kernel
def _find_runs(labels: np.ndarray, runs: np.ndarray) -> int:
    """Each run's root is the first run of its piece."""
    height, width = labels.shape
    edges = np.empty(width + 2, np.int32)
    count = above = 0
    for y in range(height):
        row, changes, row_start = labels[y], np.uint64(1), count
        edges[0], after = 0, row[1:]
        for x in range(width - 1):
            edges[changes] = x + 1
            changes += np.uint64(after[x] != row[x])
        edges[changes] = width
        for k in range(changes):
            left, label = edges[k], row[edges[k]]
            if label == 0:
                continue
            start, end = y * width + left, y * width + edges[k + 1]
            runs[count, _START], runs[count, _END] = start, end
            runs[count, _PARENT], runs[count, _AREA] = count, 0
            while above < row_start and runs[above, _END] + width <= start:
                above += 1
            other = above
            while other < row_start and runs[other, _START] + width < end:
                if labels[y - 1, runs[other, _START] - (y - 1) * width] == label:
                    a, b = _root(runs, other), _root(runs, count)
                    runs[max(a, b), _PARENT] = min(a, b)
                other += 1
            count += 1
        above = row_start
    return count


@kernel
def _keep(labels: np.ndarray, runs: np.ndarray, count: int, least: int) -> np.ndarray:
    largest, firsts = np.full(count + 1, -1, np.int32), np.zeros(count + 1, np.int32)
    for run in range(len(runs)):
        runs[run, _PARENT] = root = _root(runs, run)
        runs[root, _AREA] += runs[run, _END] - runs[run, _START]
    for run in range(len(runs)):
        label = labels[runs[run, _START]]
        if runs[run, _AREA] > (least - 1 if largest[label] < 0 else runs[largest[label], _AREA]):
            largest[label], firsts[label] = run, runs[run, _START]
    for run in range(len(runs)):
        if runs[run, _PARENT] != largest[labels[runs[run, _START]]]:
            for place in range(runs[run, _START], runs[run, _END]):
                labels[place] = 0
    return firsts[1:]
