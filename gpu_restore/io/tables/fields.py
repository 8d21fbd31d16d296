"""Several images in one sample, whose positions each start from their own corner."""

import math

import numpy as np
import pandas as pd

from gpu_restore.io.tables.bookkeeping import FIELD_NAME
from gpu_restore.io.tables.cell_files import CENTROID
from gpu_restore.markers.names import key
from gpu_restore.positions import Neighbours, bounds, is_placed

# The share of cells whose nearest cell is in another field. It is near 0 where fields lie side by
# side, and about a half where two lie on one another.
_PILED = 0.3
_LOOKED_AT, _FEWEST_CELLS = 500, 50  # of a sample, and in a field on average
_SHAPES = {"Polygon", "Geometry", "Ellipse", "Rectangle"}  # what QuPath has under `ROI`


def field_columns(table: pd.DataFrame) -> list[str]:
    """Those that may tell images apart."""
    kinds = {
        name: table[name].dropna().unique() for name in table if FIELD_NAME.fullmatch(key(name))
    }
    most = len(table) / _FEWEST_CELLS
    return [name for name, own in kinds.items() if 1 < len(own) <= most and _SHAPES.isdisjoint(own)]


def places_apart(table: pd.DataFrame, names: list[str]) -> np.ndarray | None:
    """The cells' x and y with piled fields moved side by side; None if no sample has such.

    `names` are its `field_columns`. Piled, fields would share one area, and their cells would be
    each other's neighbours.
    """
    if not names or not set(CENTROID) <= set(table):
        return None
    xy, found = table[CENTROID].to_numpy(float, copy=True), False
    fields = table.groupby(names, observed=True, dropna=False).ngroup().to_numpy()
    samples = table["Sample"].cat.codes if "Sample" in table else np.zeros(len(table), int)
    for rows in table.groupby(samples).indices.values():
        rows = rows[is_placed(xy[rows])]
        own, kinds = pd.factorize(fields[rows], sort=True)
        if len(kinds) > 1 and _are_piled(xy[rows], own):
            corners = np.column_stack(np.divmod(own, math.ceil(len(kinds) ** 0.5))[::-1])
            xy[rows] += 1.25 * bounds(xy[rows])[1] * corners
            found = True
    return xy if found else None


def _are_piled(xy: np.ndarray, fields: np.ndarray) -> bool:
    if (grid := Neighbours.of(xy, 2)) is None:
        return False
    rows = grid.rows[:: 1 + len(xy) // _LOOKED_AT]
    return bool(np.mean(fields[grid.nearest(rows, 1)[:, 0]] != fields[rows]) > _PILED)
