"""Divide a sample into nests of epithelial or melanocytic cells, and the stroma between them."""

import numpy as np

from gpu_restore.positions import is_placed, tissue_squares

ZONES = ("parenchyma", "stroma")
_SMOOTHING = 1.4  # cells' widths: more would erase small nests, and less would leave holes
_LEAST_SHARE = 0.25  # of the cells round a place; fewer are strays or wrong calls, and no nest


def find_zones(xy: np.ndarray, is_parenchymal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's place in ZONES, or -1; and the areas of the whole tissue and of each zone.

    A nest ends where the density of its cells has fallen to half of what is usual inside nests.
    Half of all cells would not do, since a nest would shrink as lymphocytes enter or surround it.
    """
    from scipy import ndimage

    zones, placed = np.full(len(xy), -1, np.int8), is_placed(xy)
    if np.count_nonzero(placed) < 3:
        return zones, np.full(3, np.nan)
    squares, tissue, side = tissue_squares(xy.compress(placed, axis=0))
    if is_parenchymal is None:
        return zones, np.array([tissue.sum() * side**2, np.nan, np.nan])
    own = squares[is_parenchymal[placed]]
    counts = (np.bincount(each, minlength=tissue.size) for each in (own, squares))
    maps = np.array([*counts, tissue.ravel()], np.float32).reshape(3, *tissue.shape)
    nested, cells, room = ndimage.gaussian_filter(maps, (0, _SMOOTHING, _SMOOTHING), truncate=3)
    density = nested / room.clip(1e-6)  # so that the glass does not thin out a nest at the rim
    usual = np.median(density.ravel()[own]) if len(own) else np.inf
    is_nest = (density > usual / 2) & (nested > _LEAST_SHARE * cells) & tissue
    zones[placed] = ~is_nest.ravel()[squares]
    return zones, np.array([tissue.sum(), is_nest.sum(), tissue.sum() - is_nest.sum()]) * side**2
