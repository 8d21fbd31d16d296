"""Cells that are exactly zero in a channel whose background keeps clear of zero.

That can be biology: after denoising, a marker is zero in its negative cells and clear of zero in
the others. So it shows loss only if DNA or unrelated channels are zero in the very same cells.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from gpu_restore.markers.channel import Channel
from gpu_restore.qc.biology import are_unrelated

MIN_GROUP = 20  # the fewest cells that are taken for a population
_FEWEST_CELLS, _MOST_LOST = 100, 0.75
_SUSPECT_SHARES = 0.02, 0.5  # fewer zeros hardly move a threshold, and more are the background
_SAME = 0.97  # of one channel's zeros must be another's too
_MOST_VALUES = 20_000  # that are enough to see a background
count = np.count_nonzero


class Zeros(NamedTuple):
    lost: np.ndarray
    suspect: dict[int, np.ndarray]  # by channel


def find_zeros(columns: np.ndarray, channels: Sequence[Channel], unused: Collection[int]) -> Zeros:
    """`columns` has a row for each channel. Zeros in the `unused` ones do not count."""
    cells = columns.shape[1]
    lost, counts = np.zeros(cells, bool), np.array([count(c == 0) for c in columns])
    is_sparse = count(counts > _MOST_LOST * cells) >= len(columns) / 4  # zero is its background
    if cells < _FEWEST_CELLS or is_sparse:
        return Zeros(lost, {})
    some = [i for i, n in enumerate(counts) if 0 < n < _MOST_LOST * cells and i not in unused]
    zeros = {i: columns[i] == 0 for i in some if _keeps_clear(columns[i], counts[i] / cells)}
    for zero in zeros.values():
        if any(count(own[zero] > 0) > 0.9 * count(own > 0) > MIN_GROUP for own in columns):
            continue  # they are another marker's cells
        # Lost cells stay lost, so the zeros of one cycle lie within those of the next.
        sharing = [j for j, other in zeros.items() if count(zero & other) > _SAME * count(zero)]
        group = [channels[j] for j in sharing]
        if len(group) > 1 and (are_unrelated(group) or any(channel.dna for channel in group)):
            lost |= zero & (np.sum([zeros[j] for j in sharing], axis=0) > 1)
    is_usual = sum(i not in zeros for i in np.flatnonzero(counts)) > len(columns) / 2
    left = {i: zero & ~lost for i, zero in zeros.items() if channels[i].marker and not is_usual}
    least, most = _SUSPECT_SHARES
    return Zeros(lost, {i: zero for i, zero in left.items() if least < zero.mean() < most})


def _keeps_clear(column: np.ndarray, zero_share: float) -> bool:
    """False if a channel's other values run down to zero, as counts and clipped values do."""
    others = column[:: 1 + len(column) // _MOST_VALUES]
    others = np.sort(others[np.isfinite(others) & (others != 0)])
    if len(others) < MIN_GROUP or others[-1] <= max(others[0], 0):
        return False
    least, dim = others[len(others) // 200], others[len(others) // 10]
    steps = np.diff(others[:: 1 + len(others) // 256])
    step = 0.0 if steps.all() else steps[steps > 0].min(initial=dim)  # between whole counts
    # Continuous values on both sides of zero are hardly ever exactly 0.
    is_clear = (least < 0 and not step) or (least > dim / 3 and least > 2 * step)
    near = others.searchsorted(dim / 8) / len(others) if least > 0 else 0
    return bool(is_clear and near <= zero_share / 4)
