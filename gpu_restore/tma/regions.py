"""Named areas of a slide, and the cells that lie in them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely


class Region(NamedTuple):
    name: str
    geometry: shapely.Geometry  # a polygon or several, in pixels


def is_valid(shapes: np.ndarray | shapely.Geometry) -> np.ndarray:
    """Shapely's own test switches all warnings off for a while, and with threads for good."""
    return shapely.is_valid_reason(shapes) == "Valid Geometry"


def locate(regions: Sequence[Region], x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The index of the region that holds each point, its edge included, or -1.

    Where regions overlap the smallest wins, so that one drawn inside another keeps its cells.
    """
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    found = np.full(len(x), -1, np.int32)
    order = np.argsort(y, kind="stable")
    sorted_x, sorted_y = x[order], y[order]
    for index in sorted(range(len(regions)), key=lambda i: regions[i].geometry.area):
        geometry = regions[index].geometry
        left, top, right, bottom = geometry.bounds
        band = slice(np.searchsorted(sorted_y, top), np.searchsorted(sorted_y, bottom, "right"))
        near = order[band][(sorted_x[band] >= left) & (sorted_x[band] <= right)]
        near = near[found[near] < 0]
        shapely.prepare(geometry)
        found[near[shapely.intersects_xy(geometry, x[near], y[near])]] = index
    return found
