"""Tell the zeros of lost cells from the ordinary zeros of counts and subtracted backgrounds.

Wrongly excluding cells is worse than keeping lost ones.
So zeros mean loss only where the background is seen to keep clear of zero.
"""

from functools import cache
from itertools import combinations, compress
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import fit_background
from gpu_restore.restore.curves import curve_of
from gpu_restore.restore.gate import noise_of
from gpu_restore.threads import each

MIN_GROUP = 20  # the fewest cells that are taken for a population
MIN_CELLS = 100  # and for a sample that can be judged
_CYCLE_SIZES = (3, 4)  # runs of adjacent channels that are tried as a cycle
_MOST_LOST = 0.75
count = np.count_nonzero


class _Look(NamedTuple):
    level: float  # of the background among the cells that are not zero
    bright: np.ndarray
    clear: bool  # that background keeps clear of zero


def lost_zeros(columns: np.ndarray, is_cyclic: bool) -> dict[int, np.ndarray]:
    """For each channel (a row of `columns`) whose zeros mean loss, the cells lost in it."""
    cells = columns.shape[1]
    zeros = {i: zero for i, zero in enumerate(each(_zeros, columns, cells)) if zero is not None}
    sizes = {i: count(zero) for i, zero in zeros.items()}
    sparse = sum(size > _MOST_LOST * cells for size in sizes.values())
    if not zeros or cells < MIN_CELLS or sparse >= len(columns) / 4:
        return {}  # in a sparse table, zeros are the background

    @cache
    def look(i: int) -> _Look:
        return _look(columns[i])

    def cell_type(rows: np.ndarray) -> bool:
        """Are these just negative cells? Then another marker's cells are nearly all among them."""
        if count(rows) < 0.02 * cells:
            return False
        return any(
            count(group & rows) > max(0.9 * count(group), MIN_GROUP)
            for j, column in enumerate(columns)
            if count(column[rows] == 0) < 0.9 * count(rows)
            for group in (column > 0, look(j).bright)
        )

    suspects = [i for i in zeros if sizes[i] < _MOST_LOST * cells]
    clear = list(compress(suspects, each(lambda i: look(i).clear, suspects, cells)))
    shared = set()
    for i, j in combinations(clear, 2):
        # Lost cells stay lost, so the zeros of one cycle lie within those of the next.
        fewer, more = sorted((sizes[i], sizes[j]))
        alike = fewer > 0.97 * more or (fewer >= MIN_GROUP and more < cells / 2)
        if alike and count(zeros[i] & zeros[j]) > 0.97 * fewer:
            shared |= {i, j}
    # One channel's zeros alone are believed only in a cyclic panel, where zeros are the exception.
    exceptional = is_cyclic and len(zeros) - len(shared) <= len(columns) / 2
    alone = [i for i in clear if exceptional and sizes[i] < cells / 2]
    lost = {i: zeros[i] for i in {*shared, *alone} if not cell_type(zeros[i])}

    # Where each channel has ordinary zeros, the sum over a cycle may still keep clear of zero.
    for size in {*_CYCLE_SIZES, max(len(columns), 3)}:
        for start in range(len(columns) - size + 1):
            group = range(start, start + size)
            if any(i not in zeros for i in group) or all(i in lost for i in group):
                continue
            rows = np.logical_and.reduce([zeros[i] for i in group])
            if (
                0.01 * cells < count(rows) < _MOST_LOST * cells
                and _too_many(rows, [zeros[i] for i in group], [look(i).bright for i in group])
                and _look(np.sum([columns[i] / look(i).level for i in group], axis=0)).clear
                and not cell_type(rows)
            ):
                lost.update({i: rows | lost.get(i, False) for i in group})
    return lost


def _zeros(column: np.ndarray) -> np.ndarray | None:
    """None for a channel that has none, or is dead."""
    return zero if (zero := column == 0).any() and (column > 0).any() else None


def _look(column: np.ndarray) -> _Look:
    ordered = np.sort(column[np.isfinite(column) & (column != 0)])
    if len(ordered) == 0 or ordered[-1] <= max(ordered[0], 0):
        return _Look(1.0, np.zeros(len(column), bool), False)
    zeros, curve = count(column == 0), curve_of(ordered)
    background = fit_background(curve)
    level, spread = background.level.item(), background.spread.item()
    # Counts have ties, and a level of a few counts does not keep clear of zero.
    gaps = np.diff(ordered[:: 1 + len(ordered) // 256])
    step = 0.0 if gaps.all() else gaps[gaps > 0].min(initial=level)
    near = ordered.searchsorted(level / 8)
    clear = level > max(2 * spread, 4 * step) and near <= max(zeros / 4, len(column) / 500)
    # Continuous values on both sides of zero are hardly ever exactly 0, so exact zeros mean loss.
    passes = not step and ordered[len(ordered) // 100] < 0
    bright = column > level + noise_of(background).item()
    return _Look(max(level, spread), bright, bool(clear or passes))


def _too_many(rows: np.ndarray, zeros: list[np.ndarray], bright: list[np.ndarray]) -> bool:
    """Whether far more cells are zero in all of some channels than their backgrounds explain."""
    dim = ~np.logical_or.reduce(bright)
    rest = dim & ~rows
    rates = [(count(zero & rest) + 1) / (count(rest) + 1) for zero in zeros]
    # Leaving out the cells in question understates chance by up to four times.
    return bool(count(rows) > 8 * count(dim) * np.prod(rates) + 4)
