"""Which cell of a user's mask each nucleus of a second mask belongs to.

A nucleus belongs to the cell that holds the largest part of it, and to none if most of it lies
outside all cells. Only that part counts as nucleus, so a neighbour's nucleus that reaches into a
cell never lends it a nuclear marker.
"""

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.numpy.labels import compact

# The pixels that a nucleus shares with a cell; cell 0 is the ground between the cells.
OVERLAP = np.dtype([("nucleus", np.uint64), ("cell", np.uint64), ("pixels", np.int64)])


def overlaps(cells: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    """The OVERLAP rows of one window, sorted by nucleus. Those of different windows add."""
    places, pixels = np.empty((2, cells.size), np.int64)
    count = _patches(cells, nuclei, places, pixels)
    rows = np.empty(count, OVERLAP)
    rows["nucleus"], rows["cell"] = nuclei.take(places[:count]), cells.take(places[:count])
    rows["pixels"] = pixels[:count]
    return _added(rows)


def find_owners(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted ids of the nuclei and each one's cell or 0, from all of their overlaps."""
    rows = _added(rows)
    ids, firsts = np.unique(rows["nucleus"], return_index=True)
    in_cell = rows["pixels"] * (rows["cell"] > 0)
    # The sort is stable, so of equal parts the one in the cell with the lowest id comes first.
    largest = np.lexsort((-in_cell, rows["nucleus"]))[firsts]
    inside, area = np.add.reduceat(in_cell, firsts), np.add.reduceat(rows["pixels"], firsts)
    return ids, rows["cell"][largest] * (2 * inside >= area)


def mark_nuclei(
    codes: np.ndarray,
    cell_ids: np.ndarray,
    nuclei: np.ndarray,
    nucleus_ids: np.ndarray,
    owners: np.ndarray,
) -> None:
    """Set the last bit of a window's codes where a nucleus lies in its own cell.

    `codes` and `cell_ids` are as `compact` gives them, `nucleus_ids` and `owners` as `find_owners`.
    """
    nucleus_codes, here = compact(nuclei)
    wanted = owners[np.searchsorted(nucleus_ids, here.astype(np.uint64))]
    cell_ids = cell_ids.astype(np.uint64)
    places = np.searchsorted(cell_ids, wanted).clip(max=len(cell_ids) - 1)
    # No pixel has the code 1, so it stands for an owner that is not in this window.
    owner_codes = np.ones(2 * len(here) + 2, np.uint32)
    owner_codes[2::2] = np.where(cell_ids[places] == wanted, 2 * places + 2, 1)
    codes += owner_codes.take(nucleus_codes) == codes


def _added(rows: np.ndarray) -> np.ndarray:
    """One row for each pair, sorted by nucleus and then by cell."""
    rows = rows.take(np.lexsort((rows["cell"], rows["nucleus"])))
    new = np.ones(len(rows), bool)
    new[1:] = (np.diff(rows["nucleus"]) != 0) | (np.diff(rows["cell"]) != 0)
    firsts = np.flatnonzero(new)
    added = rows.take(firsts)
    added["pixels"] = np.add.reduceat(rows["pixels"], firsts)
    return added


@kernel
def _patches(cells: np.ndarray, nuclei: np.ndarray, places: np.ndarray, pixels: np.ndarray) -> int:
    """Count the patches of one nucleus and one cell, giving each one's first pixel and size.

    A run along a row joins the patch above its middle, so there are few patches to sort.
    """
    height, width = nuclei.shape
    above, count = np.zeros(width, np.int64), 0
    for y in range(height):
        cell_row, nucleus_row, x = cells[y], nuclei[y], 0
        while x < width:
            if nucleus_row[x] == 0:
                x += 1
                continue
            start, cell, nucleus = x, cell_row[x], nucleus_row[x]
            while x < width and nucleus_row[x] == nucleus and cell_row[x] == cell:
                x += 1
            middle = (start + x) // 2
            if y and nuclei[y - 1, middle] == nucleus and cells[y - 1, middle] == cell:
                patch = above[middle]
            else:
                patch, count = count, count + 1
                places[patch], pixels[patch] = y * width + start, 0
            pixels[patch] += x - start
            above[start:x] = patch
    return count
