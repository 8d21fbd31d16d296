"""What follows from where a sample's cells lie."""

import numpy as np

_LARGEST_MAP = 4096  # squares along a side


def is_placed(xy: np.ndarray) -> np.ndarray:
    """Which cells have a position. Column by column, since a test along each row is slow."""
    return np.isfinite(xy[:, 0]) & np.isfinite(xy[:, 1])


def bounds(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the size of the box round the cells."""
    corner = np.array([along.min() for along in xy.T])
    return corner, np.array([along.max() for along in xy.T]) - corner


def some_cells(xy: np.ndarray, most: int) -> np.ndarray:
    """The rows of about that many cells, picked and ordered by position and not by row."""
    placed = is_placed(xy)
    with np.errstate(invalid="ignore"):
        lot = xy[:, 0] * 754.877666 + xy[:, 1] * 569.840291
        rows = np.flatnonzero(lot - np.floor(lot) < most / max(1, int(placed.sum())))
    rows = rows if len(rows) else np.flatnonzero(placed)[:most]
    return rows[np.lexsort(xy[rows].T)]


def squares_of(xy: np.ndarray, cells: float) -> tuple[np.ndarray, np.ndarray, float]:
    """Each cell's square on a map with about so many `cells` in a square of tissue.

    Also the map's corner, and the side of a square.
    """
    corner, extent = bounds(xy)
    # Glass must not count as room for cells, so the tissue's area comes from coarse squares.
    coarse = max(np.sqrt(extent.prod() * 30 / len(xy)), extent.max() / _LARGEST_MAP) or 1.0
    column, row = ((xy - corner) / coarse).astype(np.intp).T
    filled = np.count_nonzero(np.bincount(row * (column.max() + 1) + column))
    side = max(coarse * np.sqrt(filled * cells / len(xy)), extent.max() / _LARGEST_MAP)
    return ((xy - corner) / side).astype(np.intp), corner, side


def tissue_area(xy: np.ndarray) -> float:
    """The area that the cells cover, with gaps of up to about six cells' spacing filled in."""
    from scipy import ndimage

    xy = xy.compress(is_placed(xy), axis=0)
    if len(xy) < 3:
        return np.nan
    squares, _, side = squares_of(xy, 1)
    filled = np.zeros(squares.max(axis=0) + 1, np.uint8)
    filled[tuple(squares.T)] = 1
    return float(ndimage.grey_closing(np.pad(filled, 5), size=5).sum() * side**2)
