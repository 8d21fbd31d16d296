"""Exact outlines of labelled cells, along the edges of their pixels.

An outline is fixed by its corners: the grid points where a cell has an odd number of the four
pixels around. Tiles give their corners separately, and those that a seam made cancel in pairs.
"""

import numpy as np
import shapely

from gpu_restore.tma.regions import is_valid
from gpu_restore.window import Window


def corners(labels: np.ndarray, window: Window) -> tuple[np.ndarray, np.ndarray]:
    """The ids and (x, y) of the corners of every cell's part in a tile."""
    padded = np.pad(labels, 1)
    a, b, c, d = padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]
    y, x = np.nonzero(((a != b) | (c != d)) & ((a != c) | (b != d)))
    around = np.stack([pixels[y, x] for pixels in (a, b, c, d)])
    same = around[:, None] == around[None]
    first = ~(same & np.tri(4, k=-1, dtype=bool)[..., None]).any(axis=1)
    which, point = np.nonzero(first & (same.sum(axis=1) % 2 == 1) & (around != 0))
    return around[which, point], np.c_[x[point] + window.x0, y[point] + window.y0].astype(np.int32)


def polygons(cells: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct cells and their valid geometries, from all their tiles' corners."""
    order = np.lexsort((points[:, 0], points[:, 1], cells))
    keys = np.c_[cells, points][order]
    starts = np.flatnonzero(np.r_[True, (keys[1:] != keys[:-1]).any(axis=1)])
    keys = keys[starts[np.diff(starts, append=len(keys)) % 2 == 1]]
    walk, rings = _walk(keys)
    shapes = shapely.polygons(shapely.linearrings(keys[walk, 1:], indices=rings))
    # A ring crosses itself where two pixels touch only at a corner.
    for ring in np.flatnonzero(~is_valid(shapes)):
        shapes[ring] = shapely.make_valid(shapes[ring])
    owners = keys[walk[np.flatnonzero(np.diff(rings, prepend=-1))], 0]
    found, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    geometries = shapes[firsts]
    for cell in np.flatnonzero(counts > 1):  # holes and islands
        for shape in shapes[firsts[cell] + 1 : firsts[cell] + counts[cell]]:
            geometries[cell] = geometries[cell].symmetric_difference(shape)
    return found, shapely.orient_polygons(geometries)


def _walk(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Corners in order round each ring, and the ring of each.

    Sorted by row, a cell's corners pair up into its level edges; by column, into its upright ones.
    """
    by_column = np.lexsort((keys[:, 2], keys[:, 1], keys[:, 0]))
    partner = np.empty(len(keys), np.int64)
    partner[by_column] = by_column.reshape(-1, 2)[:, ::-1].ravel()
    upright, seen = partner.tolist(), bytearray(len(keys) // 2)
    edges, ends = [], [0]
    for edge in range(len(seen)):
        if not seen[edge]:
            corner = 2 * edge
            while not seen[corner >> 1]:
                seen[corner >> 1] = True
                edges.append(corner)
                corner = upright[corner ^ 1]
            ends.append(len(edges))
    walk = (np.array(edges)[:, None] ^ np.array([0, 1])).ravel()
    return walk, np.repeat(np.arange(len(ends) - 1), 2 * np.diff(ends))
