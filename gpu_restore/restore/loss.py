"""Cells that came off the slide, or out of register, in some cycle."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.channel import Channel


def lost_cells(values: np.ndarray, channels: Sequence[Channel]) -> np.ndarray:
    """Which cells of one sample were lost. `values` has all channels, in acquisition order."""
    lost = np.zeros(len(values), bool)
    for column in values.T:
        zero, positive = column == 0, column[column > 0]
        if zero.any() and len(positive) > len(column) / 2:
            low, middle = np.quantile(positive, [0.01, 0.25])
            if low > middle / 2 and np.mean(positive == low) < 0.01:
                lost |= zero
    return lost
