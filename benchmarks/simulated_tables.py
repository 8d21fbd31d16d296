"""Cell tables with known truth, without the cost of an image."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from gpu_restore.simulation.panel import TYPE_NAMES, panel
from gpu_restore.simulation.staining import BACKGROUND, stain, type_counts

_TOUCHING = 0.3  # the share of cells whose outline takes in some of a neighbour
_NOISE = 0.03  # of a cell's mean, as a share of it


class SimulatedTable(NamedTuple):
    cells: pd.DataFrame  # CellID, then the intensities of DAPI and each marker
    truth: pd.DataFrame  # CellID, Type, then whether the cell is positive for each marker


def simulate_crowd(
    side: int, shares: Mapping[str, float], *, channels: int = 12, spill: float = 0.1, seed: int = 0
) -> SimulatedTable:
    """`side` by `side` cells with positions, packed so that each touches six others.

    A cell takes up a share of every neighbour's signal, which is `spill` on average.
    """
    rng, count = np.random.default_rng(seed), side**2
    cells, truth = simulate_table(count, shares, channels=channels, spill=0, seed=seed)
    row, column = np.divmod(np.arange(count), side)
    xy = 16 * (np.c_[column + row % 2 / 2, row * 0.87] + rng.normal(0, 0.1, (count, 2)))
    markers = [marker.name for marker in panel(channels)[1:]]
    signal = np.where(truth[markers], cells[markers] - BACKGROUND, 0)
    signal[:, [marker.nuclear for marker in panel(channels)[1:]]] = 0  # nuclei do not touch
    near = KDTree(xy).query(xy, range(2, 8))[1]
    cells[markers] += (rng.exponential(spill, (*near.shape, 1)).clip(max=0.5) * signal[near]).sum(
        axis=1
    )
    return SimulatedTable(cells.assign(X_centroid=xy[:, 0], Y_centroid=xy[:, 1]), truth)


def simulate_table(
    cells: int,
    shares: Mapping[str, float],
    *,
    channels: int = 8,
    gains: float | Sequence[float] | np.ndarray = 1.0,
    signal_to_background: float | np.ndarray = 10.0,
    spill: float = 0.04,
    seed: int | Sequence[int] = 0,
) -> SimulatedTable:
    """One sample, with those shares of the cell types.

    `gains` is one factor or one for each channel; `signal_to_background` is one ratio or one for
    each marker. `spill` is the mean share of its neighbour's signal that a touching cell picks up.
    """
    rng = np.random.default_rng(seed)
    markers = panel(channels)
    names = [marker.name for marker in markers]
    types = rng.permutation(np.repeat(np.arange(len(TYPE_NAMES)), type_counts(shares, cells)))
    positive, background, signal = stain(types, markers, signal_to_background, rng)
    leak = rng.exponential(spill, (cells, 1)) * (rng.random((cells, 1)) < _TOUCHING)
    values = background + signal + leak * signal[rng.permutation(cells)]
    values *= np.asarray(gains) * rng.lognormal(0, _NOISE, values.shape)
    ids = pd.DataFrame({"CellID": np.arange(1, cells + 1)})
    return SimulatedTable(
        ids.join(pd.DataFrame(values, columns=names)),
        ids.assign(Type=np.array(TYPE_NAMES)[types]).join(
            pd.DataFrame(positive[:, 1:], columns=names[1:])
        ),
    )
