"""Cells that came off the slide, or out of register, in some cycle."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.channel import Channel
from gpu_restore.restore.profile import MIN_GROUP
from gpu_restore.restore.zeros import lost_zeros

_FALL = 0.5  # of the DNA signal that the cell's first cycle promises
_FALL_SCORE = 3.5  # and this many standard deviations, where the cycles agree only loosely


def lost_cells(values: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
    """Which cells of one sample were lost. `values` has all channels, in acquisition order."""
    lost = np.zeros(len(values), bool)
    dna = [values[:, i] for i, channel in enumerate(channels) if channel.dna]
    dna = [column for column in dna if (column > 0).any()]
    for column in dna[1:]:
        lost |= _fallen(column.astype(np.float64), dna[0].astype(np.float64))
    for rows in lost_zeros(values.T).values():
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
