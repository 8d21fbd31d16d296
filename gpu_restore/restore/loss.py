"""Cells that came off the slide, or out of register, in some cycle."""

from collections.abc import Sequence
from functools import cache
from itertools import combinations

import numpy as np

from gpu_restore.channel import Channel
from gpu_restore.restore.grain import find_grain, sort_finite
from gpu_restore.restore.profile import MIN_CELLS, MIN_GROUP

_FALL = 0.5  # of the DNA signal that the cell's first cycle promises
_FALL_SCORE = 3.5  # and this many standard deviations, where the cycles agree only loosely
_CYCLE = 3  # adjacent channels that are tried as a cycle where the cycles are unknown


def lost_cells(values: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
    """Which cells of one sample were lost. `values` has all channels, in acquisition order."""
    lost = np.zeros(len(values), bool)
    dna = [values[:, i] for i, channel in enumerate(channels) if channel.dna]
    dna = [column for column in dna if (column > 0).any()]
    for column in dna[1:]:
        lost |= _fallen(column.astype(np.float64), dna[0].astype(np.float64))
    for rows in lost_zeros(values.T, [channel.cycle for channel in channels]).values():
        lost |= rows
    return lost


def _fallen(later: np.ndarray, first: np.ndarray) -> np.ndarray:
    judged = np.isfinite(later) & np.isfinite(first) & (first > 0)
    seen = judged & (later > 0)
    if seen.sum() < MIN_GROUP:
        return np.zeros(len(later), bool)
    # The ratio cancels the size of the nucleus; but take whichever measure is the steadier.
    cuts = []
    for promise in (first, np.ones(len(first))):
        logs = np.sort(np.log(later[seen] / promise[seen]))
        # Most cells may be lost, so the usual value is sought among the brightest.
        kept = logs[logs.searchsorted(logs[int(0.8 * len(logs))] + np.log(_FALL) * 1.5) :]
        usual, high = kept[len(kept) // 2], kept[int(0.841 * len(kept))]
        cut = usual + min(np.log(_FALL), -_FALL_SCORE * (high - usual))
        cuts.append((high - usual, np.exp(cut) * promise))
    return judged & (later < min(cuts, key=lambda cut: cut[0])[1])


def lost_zeros(
    columns: Sequence[np.ndarray] | np.ndarray, cycles: Sequence[int | None]
) -> dict[int, np.ndarray]:
    """For each channel whose zeros mean loss, the cells that were lost in it.

    Zeros are ordinary in counts and after background subtraction. They mean loss where the
    channel's background never comes near zero, or where a cycle's channels are all zero far more
    often than their backgrounds explain.
    """
    count = np.count_nonzero
    zeros = {i: zero for i, column in enumerate(columns) if (zero := column == 0).any()}
    zeros = {i: zero for i, zero in zeros.items() if (columns[i] > 0).any()}
    cells = len(columns[0]) if zeros else 0
    if cells < MIN_CELLS:
        return {}

    @cache
    def look(i: int) -> tuple[np.ndarray, bool]:
        """The cells that are bright, and whether the background keeps clear of zero."""
        ordered = sort_finite(columns[i])
        if ordered[-1] <= 0:
            return np.zeros(cells, bool), False
        grain = find_grain(ordered)._replace(floor=0.0, grounded=False)
        smooth = grain.smooth(ordered)[0]
        background = grain.fit(smooth, 0, 0.03)
        near = smooth.searchsorted(background.level / 8)
        clear = background.level > max(2 * background.spread, 4 * grain.step)
        bright = columns[i] > np.float64(background.threshold)
        return bright, clear and near <= max(count(zeros.get(i, 0)) / 4, 0.002 * cells)

    def negative(rows: np.ndarray) -> bool:
        """Are these another cell type? Then some other marker's cells are nearly all among them."""
        for j, column in enumerate(columns):
            if count(column[rows] == 0) < 0.9 * count(rows):
                sparse = j in zeros and count(zeros[j]) > cells / 2
                bright = ~zeros[j] if sparse else look(j)[0]
                if count(bright & rows) > max(0.9 * count(bright), MIN_GROUP):
                    return True
        return False

    lost = {}
    clear = [i for i, zero in zeros.items() if count(zero) < 0.75 * cells and look(i)[1]]
    sizes = {i: count(zeros[i]) for i in clear}
    shared = set()
    for i, j in combinations(clear, 2):
        larger = max(sizes[i], sizes[j])
        if min(sizes[i], sizes[j]) > 0.9 * larger and count(zeros[i] & zeros[j]) > 0.9 * larger:
            shared |= {i, j}
    # One channel's zeros alone are believed only where zeros are the exception in the table.
    exceptional = len(zeros) - len(shared) <= len(columns) / 2
    for i in clear:
        alone = exceptional and sizes[i] < cells / 2
        if (i in shared or alone) and (sizes[i] < 0.02 * cells or not negative(zeros[i])):
            lost[i] = zeros[i]

    for group in _groups(cycles):
        if all(i in zeros for i in group) and not all(i in lost for i in group):
            rows = np.logical_and.reduce([zeros[i] for i in group])
            if 5 <= count(rows) < 0.75 * cells and _unexplained(
                rows, group, zeros, [look(i)[0] for i in group]
            ):
                if not negative(rows):
                    lost.update({i: rows | lost.get(i, False) for i in group})
    return lost


def _groups(cycles: Sequence[int | None]) -> list[list[int]]:
    """Runs of adjacent channels that may be of one cycle."""
    return [
        list(range(start, start + size))
        for size in (_CYCLE, _CYCLE + 1)
        for start in range(len(cycles) - size + 1)
        if len(set(cycles[start : start + size])) == 1
    ]


def _unexplained(
    rows: np.ndarray, group: list[int], zeros: dict[int, np.ndarray], bright: list[np.ndarray]
) -> bool:
    """Whether the cells that are zero in all of a group are too many for its background."""
    count = np.count_nonzero
    dim = ~np.logical_or.reduce(bright)
    rest = dim & ~rows
    rates = [(count(zeros[i] & rest) + 1) / (count(rest) + 1) for i in group]
    if count(rows) < 8 * count(dim) * np.prod(rates) + 4:
        return False
    # Small or dim cells are zero together too, but then more often in every channel.
    inside = {i: count(zero & rows) / count(rows) for i, zero in zeros.items()}
    odds = [
        share / (1 - share) * count(~zeros[i] & ~rows) / (count(zeros[i] & ~rows) + 1)
        for i, share in inside.items()
        if share < 1
    ]
    return bool(np.median(odds) < 2) if odds else max(rates) < 0.02
