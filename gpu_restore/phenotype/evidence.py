"""How much of a positive call is the cell's own, and how much is a touching cell's light."""

from typing import NamedTuple

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.protocol import Map
from gpu_restore.calls import is_positive
from gpu_restore.positions import Neighbours, some_cells
from gpu_restore.restore.curves import ramp
from gpu_restore.window import blocks

_NEIGHBOURS = 6
_TOUCHING = 1.9  # times the usual distance to the nearest cell
_SOME, _BLOCK = 20_000, 1 << 16
_FEW = 10  # cells that are the least to learn anything from
_LEAST_OWN = 0.25  # a signal under this share of a touching cell's is taken for that cell's light

# The cells' means over the nucleus, for the markers that have them and are judged elsewhere.
OverNucleus = dict[str, np.ndarray]


def own_percent(
    normalized: np.ndarray, floor: float, near: np.ndarray | None, over_nucleus: np.ndarray | None
) -> np.ndarray:
    """One marker in one sample: 0 for a negative cell and for spill-over, else up to 100.

    Intensities are over the marker's threshold, as is their `floor`. `near` is from `touching`.
    """
    rows = np.flatnonzero(is_positive(normalized))
    inside, signal = None if over_nucleus is None else over_nucleus[rows], normalized[rows] - floor
    typical, percent = 0.0, np.zeros(len(normalized), np.uint8)
    if inside is not None:
        # A neighbour's light lies on one side of the rim, and hardly over the nucleus.
        inside = (inside - floor) / signal
        usual = inside[(signal > _bright(signal, floor) / 2) & np.isfinite(inside)]
        typical = np.median(usual) if len(usual) >= _FEW else 0.0
    for some in blocks(len(rows), _BLOCK):  # so that a large sample needs little room
        share = np.ones(some.stop - some.start)
        if near is not None:
            around = _brightest_around(normalized, near, rows[some]) - floor
            share = signal[some] / around
        if inside is not None and typical > 0.3:
            by_pixels = ramp(inside[some] / typical, 0.4, 0.9)
            share = np.where(np.isnan(by_pixels), share, (share + by_pixels) / 2)
        percent[rows[some]] = np.where(share > _LEAST_OWN, np.rint(100 * share), 0)
    return percent


@kernel
def _brightest_around(values: np.ndarray, near: np.ndarray, rows: np.ndarray) -> np.ndarray:
    found = values[rows]
    for place, row in enumerate(rows):
        for other in near[row]:
            found[place] = values[other] if values[other] > found[place] else found[place]
    return found


class Seen(NamedTuple):
    """One sample's cells by the markers of its rules."""

    signals: np.ndarray  # 0 at the background, and 1 at the threshold
    own: np.ndarray  # from `own_percent`
    doubts: np.ndarray  # this and the rest: by marker. NaN for a user's gate, or if it is unknown
    trusts: np.ndarray
    is_given: np.ndarray  # whether the threshold is a user's gate

    def strength(self, column: int) -> np.ndarray:
        """0 for negative, NaN for no call, and about 1 for the brightest."""
        signal = self.signals[:, column]
        height = (signal / _bright(signal[is_positive(signal)], 0)).clip(0, 2)
        return height * self.own[:, column] * np.float32(self.trusts[column] / 100)


def _bright(signal: np.ndarray, floor: float) -> float:
    """A few stray cells just above the threshold are not what a bright cell looks like."""
    return float(np.quantile(np.append(signal, [3 * (1 - floor)] * 3), 0.95))


def touching(xy: np.ndarray | None, each: Map = map) -> np.ndarray | None:
    """For each cell, the rows of those that it touches; its own for any that it lacks."""
    if xy is None or not (grid := Neighbours.of(xy, _FEW)):
        return None
    asked = some_cells(xy, _SOME)
    reach = _TOUCHING * np.median(np.hypot(*(xy[grid.nearest(asked, 1)[:, 0]] - xy[asked]).T))
    near = np.arange(len(xy), dtype=np.uint32)[:, None].repeat(_NEIGHBOURS, axis=1)

    def look_up(some: slice) -> None:  # in the grid's order, so that neighbours are in the cache
        near[grid.rows[some]] = grid.nearest(grid.rows[some], _NEIGHBOURS, reach)

    list(each(look_up, blocks(len(grid.rows), _BLOCK)))
    return near
