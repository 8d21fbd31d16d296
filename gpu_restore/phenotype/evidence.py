"""How strongly each positive call speaks for a cell's type, once spill-over is allowed for."""

from typing import NamedTuple

import numpy as np

from gpu_restore.calls import is_positive
from gpu_restore.positions import some_cells
from gpu_restore.restore.curves import ramp
from gpu_restore.threads import blocks, each

_NEIGHBOURS = 6
_TOUCHING = 1.9  # times the usual distance to the nearest cell
_SOME, _BLOCK = 20_000, 1 << 15
_FEW = 10  # cells that are the least to learn anything from
_LEAST_OWN = 0.25  # a signal under this share of a touching cell's is taken for that cell's light


class Calls(NamedTuple):
    """One sample's usable cells. Intensities are over their marker's threshold."""

    normalized: np.ndarray  # cells by markers
    backgrounds: np.ndarray  # by marker
    doubts: np.ndarray  # by marker, from 0 to 1
    xy: np.ndarray | None = None
    over_nucleus: np.ndarray | None = None  # as `normalized`; NaN where that is not known


def strengths(calls: Calls) -> np.ndarray:
    """Cells by markers: 0 for negative, NaN for no call, and about 1 for the brightest.

    A signal that a touching neighbour explains counts as negative.
    """
    values = np.ascontiguousarray(calls.normalized, np.float32)
    floor = np.nan_to_num(calls.backgrounds, nan=0.5).clip(0, 0.9).astype(np.float32)
    tops, insides = np.transpose(
        each(lambda m: _bright_cells(calls, floor, m), range(len(floor)), len(values))
    )
    sureness = 1 - 0.5 * np.nan_to_num(calls.doubts)
    touching = _Touching(calls.xy)
    found = np.empty(values.shape, np.float32)

    def weigh(rows: np.ndarray) -> None:
        own = values[rows]
        strength = np.where(np.isfinite(own), np.float32(0), np.float32(np.nan))
        cells, markers = np.nonzero(is_positive(own))
        signal = own[cells, markers] - floor[markers]
        share = np.ones(len(signal))
        if (near := touching.of(rows)) is not None:
            brightest = np.fmax.reduce(values[near[cells].T, markers]) - floor[markers]
            share = signal / np.fmax(brightest, signal)
        if calls.over_nucleus is not None:
            # A neighbour's light lies on one side of the rim, and hardly over the nucleus.
            inside = (
                (calls.over_nucleus[rows[cells], markers] - floor[markers])
                / signal
                / insides[markers]
            )
            by_pixels = ramp(inside, 0.4, 0.9)
            share = np.where(np.isnan(inside), share, (share + by_pixels) / 2)
        height = np.minimum(signal / tops[markers], 2) * sureness[markers]
        strength[cells, markers] = np.where(share > _LEAST_OWN, height * share, 0)
        found[rows] = strength

    order = touching.order(len(values))
    each(weigh, [order[some] for some in blocks(len(order), _BLOCK)], _BLOCK)
    return found


def _bright_cells(calls: Calls, floor: np.ndarray, marker: int) -> tuple[float, float]:
    """The signal of a marker's bright cells, and how much of that they have over the nucleus."""
    column = calls.normalized[:, marker]
    rows = np.flatnonzero(is_positive(column))
    signal = column[rows] - floor[marker]
    # A few stray cells just above the threshold are not what a bright cell looks like.
    top = float(np.quantile(np.append(signal, [3 * (1 - floor[marker])] * 3), 0.95))
    if calls.over_nucleus is None or (is_bright := signal > top / 2).sum() < _FEW:
        return top, np.nan
    inside = (calls.over_nucleus[rows[is_bright], marker] - floor[marker]) / signal[is_bright]
    inside = inside[np.isfinite(inside)]
    usual = float(np.median(inside)) if len(inside) >= _FEW else 0
    return top, usual if usual > 0.3 else np.nan


class _Touching:
    """Which cells touch, going by their positions alone."""

    def __init__(self, xy: np.ndarray | None) -> None:
        self.tree = None
        if xy is None or (is_placed := np.isfinite(xy).all(axis=1)).sum() < _FEW:
            return
        from scipy.spatial import KDTree

        self.xy, self.is_placed, self.placed = xy, is_placed, np.flatnonzero(is_placed)
        self.tree = KDTree(xy[is_placed], balanced_tree=False, compact_nodes=False)
        self.reach = _TOUCHING * np.median(self.tree.query(xy[some_cells(xy, _SOME)], [2])[0])

    def order(self, count: int) -> np.ndarray:
        """All rows, with neighbours near each other, which makes them quicker to look up."""
        if self.tree is None:
            return np.arange(count)
        return np.r_[self.placed[self.tree.indices], np.flatnonzero(~self.is_placed)]

    def of(self, rows: np.ndarray) -> np.ndarray | None:
        """The rows of each one's neighbours; its own in place of any that it lacks."""
        if self.tree is None:
            return None
        near, is_placed = np.repeat(rows[:, None], _NEIGHBOURS, axis=1), self.is_placed[rows]
        ranks = range(2, _NEIGHBOURS + 2)
        found = self.tree.query(self.xy[rows[is_placed]], ranks, distance_upper_bound=self.reach)[1]
        is_found = found < len(self.placed)
        near[is_placed] = np.where(is_found, self.placed[found * is_found], near[is_placed])
        return near
