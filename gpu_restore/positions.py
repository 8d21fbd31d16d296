"""What follows from where a sample's cells lie."""

import numpy as np

from gpu_restore.backends.compiled import kernel

_LARGEST_MAP = 4096  # squares along a side
_FARTHEST = 6.0  # squares of three cells, beyond which a cell is no neighbour
_MOST_TRIED = 1000  # in a column of squares, lest cells that are piled on one place take hours


def is_placed(xy: np.ndarray) -> np.ndarray:
    """Which cells have a position. Column by column, since a test along each row is slow."""
    return np.isfinite(xy[:, 0]) & np.isfinite(xy[:, 1])


def bounds(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corner and the size of the box round the cells."""
    corner = np.array([along.min() for along in xy.T])
    return corner, np.array([along.max() for along in xy.T]) - corner


def most_central(xy: np.ndarray) -> int:
    """The row of the cell that is nearest to the cells' median place."""
    return int(np.abs(xy - np.median(xy, axis=0)).sum(axis=1).argmin())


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
    # Where the box is mostly glass, as with a stray position, they are too coarse: look again.
    area, least = extent.prod(), extent.max() / _LARGEST_MAP or 1.0
    while True:
        coarse = max(np.sqrt(area * 30 / len(xy)), least)
        column, row = ((xy - corner) / coarse).astype(np.intp).T
        filled = np.count_nonzero(np.bincount(row * (column.max() + 1) + column))
        before, area = area, filled * coarse**2
        if area > before / 4:
            break
    side = max(coarse * np.sqrt(filled * cells / len(xy)), least)
    return ((xy - corner) / side).astype(np.intp), corner, side


class Neighbours:
    """A sample's cells, sorted into squares so that their neighbours are quick to find."""

    def __init__(self, xy: np.ndarray, placed: np.ndarray) -> None:
        squares, self._corner, self._side = squares_of(places := xy.take(placed, axis=0), 3)
        shape = np.array([along.max() + 1 for along in squares.T])
        numbers = squares[:, 0] * shape[1] + squares[:, 1]
        starts = np.cumsum(np.bincount(numbers + 1, minlength=shape.prod() + 1))
        # A stable argsort, but ten times as fast: each number carries its row in its low half.
        order = np.sort(numbers << 32 | np.arange(len(numbers))) & 0xFFFFFFFF
        self.rows, self._xy = placed[order], xy  # those with a place, square by square
        self._sorted = self._in_squares(places.take(order, axis=0)), self.rows, starts, shape

    @classmethod
    def of(cls, xy: np.ndarray, fewest: int) -> "Neighbours | None":
        """None if fewer cells have a place, or if all have the same."""
        if len(placed := np.flatnonzero(is_placed(xy))) < fewest:
            return None
        is_spread = any(np.ptp(along[placed]) for along in xy.T)
        return cls(xy, placed) if is_spread else None

    def nearest(self, rows: np.ndarray, count: int, reach: float = np.inf) -> np.ndarray:
        """The rows of so many nearest cells of each of `rows`; its own row for any that it lacks.

        Only cells within `reach`, and within some dozen cells' widths, count.
        """
        near, asked = np.repeat(rows[:, None], count, axis=1), self._xy.take(rows, axis=0)
        reach = min(reach / self._side, _FARTHEST)
        _find_nearest(self._in_squares(asked), rows, *self._sorted, reach, near)
        return near

    def _in_squares(self, xy: np.ndarray) -> np.ndarray:
        return (xy - self._corner) / self._side


@kernel
def _find_nearest(
    asked: np.ndarray,
    rows: np.ndarray,
    places: np.ndarray,
    row_of: np.ndarray,
    starts: np.ndarray,
    shape: np.ndarray,
    reach: float,
    near: np.ndarray,
) -> None:
    """Look in ever more squares round each cell, until no nearer cell can lie beyond them."""
    best = np.empty(near.shape[1])
    for cell in range(len(rows)):
        x, y = asked[cell]
        for rings in range(1, int(reach) + 2 if np.isfinite(x + y) else 0):
            best[:], near[cell] = reach**2, rows[cell]
            low, high = max(int(y) - rings, 0), min(int(y) + rings + 1, shape[1])
            for column in range(max(int(x) - rings, 0), min(int(x) + rings + 1, shape[0])):
                first, end = starts[column * shape[1] + low], starts[column * shape[1] + high]
                for other in range(first, min(end, first + _MOST_TRIED)):
                    distance = (places[other, 0] - x) ** 2 + (places[other, 1] - y) ** 2
                    if distance < best[-1] and row_of[other] != rows[cell]:
                        k = len(best) - 1
                        while k and distance < best[k - 1]:
                            best[k], near[cell, k] = best[k - 1], near[cell, k - 1]
                            k -= 1
                        best[k], near[cell, k] = distance, row_of[other]
            if best[-1] <= rings**2:
                break


def glass_around(xy: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The share of glass within five cells' widths of each of `rows`: 0.5 on a straight rim."""
    from scipy import ndimage

    squares, corner, side = squares_of(xy.compress(is_placed(xy), axis=0), 4)
    filled = np.zeros(squares.max(axis=0) + 1, np.float32)
    filled[tuple(squares.T)] = 1
    tissue = ndimage.uniform_filter(filled, 5, mode="constant")
    places = np.nan_to_num((xy[rows] - corner) / side - 0.5, posinf=0, neginf=0).T
    return 1 - ndimage.map_coordinates(tissue, places, order=1, mode="nearest")


def tissue_squares(xy: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """A map with about one cell in a square. Gaps of up to about six cells count as tissue.

    Gives each cell's place in the flattened map, which squares are tissue, and their side.
    """
    from scipy import ndimage

    squares, _, side = squares_of(xy, 1)
    filled = np.zeros([along.max() + 11 for along in squares.T], np.uint8)  # with a bare margin
    places = (squares[:, 0] + 5) * filled.shape[1] + squares[:, 1] + 5
    filled.ravel()[places] = 1
    return places, ndimage.grey_closing(filled, size=5) > 0, side
