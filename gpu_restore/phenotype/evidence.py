"""How strongly each positive call speaks for a cell's type, once spill-over is allowed for."""

from collections.abc import Callable

import numpy as np

from gpu_restore.calls import is_positive
from gpu_restore.positions import is_placed, some_cells
from gpu_restore.restore.curves import ramp
from gpu_restore.threads import blocks, each

_NEIGHBOURS = 6
_TOUCHING = 1.9  # times the usual distance to the nearest cell
_SOME, _BLOCK = 20_000, 1 << 15
_FEW = 10  # cells that are the least to learn anything from
_LEAST_OWN = 0.25  # a signal under this share of a touching cell's is taken for that cell's light

# Given a marker's place and some cells of a sample: their means over the nucleus. None where a
# table lacks those, or the marker is judged there anyway.
OverNucleus = Callable[[int, np.ndarray], np.ndarray | None]


def strength_of(
    normalized: np.ndarray,
    background: float,
    doubt: float,
    near: np.ndarray | None,
    over_nucleus: Callable[[np.ndarray], np.ndarray | None],
) -> np.ndarray:
    """One marker in one sample: 0 for negative, NaN for no call, and about 1 for the brightest.

    Intensities are over the marker's threshold, and `near` is from `touching`. A signal that a
    touching neighbour explains counts as negative.
    """
    floor = np.nan_to_num(background, nan=0.5).clip(0, 0.9)
    rows = np.flatnonzero(is_positive(normalized))
    inside = over_nucleus(rows)  # first, since reading takes the most room
    signal, share = normalized[rows] - floor, np.ones(len(rows))
    # A few stray cells just above the threshold are not what a bright cell looks like.
    top = np.quantile(np.append(signal, [3 * (1 - floor)] * 3), 0.95)
    if near is not None:
        for some in blocks(len(rows), _BLOCK):
            around = normalized[near.take(rows[some], axis=1)] - floor
            share[some] = signal[some] / np.fmax(signal[some], np.fmax.reduce(around))
    if inside is not None:
        # A neighbour's light lies on one side of the rim, and hardly over the nucleus.
        inside = (inside - floor) / signal
        usual = inside[(signal > top / 2) & np.isfinite(inside)]
        if len(usual) >= _FEW and (typical := np.median(usual)) > 0.3:
            by_pixels = ramp(inside / typical, 0.4, 0.9)
            np.divide(share + by_pixels, 2, out=share, where=~np.isnan(inside))
    height = np.minimum(signal / top, 2) * (1 - 0.5 * np.nan_to_num(doubt))
    strength = np.where(np.isfinite(normalized), np.float32(0), np.float32(np.nan))
    strength[rows] = np.where(share > _LEAST_OWN, height * share, 0)
    return strength


def touching(xy: np.ndarray | None) -> np.ndarray | None:
    """Neighbours by cells: the rows of those that each touches; its own for any that it lacks."""
    if xy is None or len(placed := np.flatnonzero(is_placed(xy))) < _FEW:
        return None
    from scipy.spatial import KDTree

    tree = KDTree(xy.take(placed, axis=0), balanced_tree=False, compact_nodes=False)
    reach = _TOUCHING * np.median(tree.query(xy[some_cells(xy, _SOME)], [2])[0])
    near = np.repeat(np.arange(len(xy), dtype=np.uint32)[None], _NEIGHBOURS, axis=0)

    def look_up(some: slice) -> None:
        own = tree.indices[some]  # in the tree's order, so that they lie together in the cache
        found = tree.query(tree.data[own], range(2, _NEIGHBOURS + 2), distance_upper_bound=reach)[1]
        cells, ranks = np.nonzero(found < len(placed))
        near[ranks, placed[own[cells]]] = placed[found[cells, ranks]]

    each(look_up, blocks(len(placed), _BLOCK), _BLOCK)
    return near
