"""Several images in one sample, whose positions each start from their own corner.

Piled, they would share one area, and their cells would be each other's neighbours.
"""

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


def places_apart(table: pd.DataFrame) -> tuple[np.ndarray, list[str]] | None:
    """The cells' x and y with piled fields side by side, and the columns that told them apart."""
    if not set(CENTROID) <= set(table) or not (columns := _field_columns(table)):
        return None
    xy, used = table[CENTROID].to_numpy(float, copy=True), set()
    samples = table["Sample"].cat.codes if "Sample" in table else np.zeros(len(table), int)
    for rows in table.groupby(samples).indices.values():
        rows = rows[is_placed(xy[rows])]
        fields = [rows]
        for name, codes in columns.items():
            parts = [part for field in fields for part in _unpiled(field, xy, codes)]
            used |= {name} if len(parts) > len(fields) else set()
            fields = parts
        if len(fields) > 1:
            step, across = 1.25 * bounds(xy[rows])[1], math.ceil(len(fields) ** 0.5)
            for number, field in enumerate(fields):
                xy[field] += step * divmod(number, across)[::-1]
    return (xy, sorted(used)) if used else None


def _field_columns(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Those that may tell images apart, as codes. A region comes last: it may be a tissue's."""
    found, names = {}, [name for name in table if FIELD_NAME.fullmatch(key(name))]
    for name in sorted(names, key=lambda name: "region" in key(name)):
        codes, kinds = pd.factorize(table[name], sort=True)
        if len(kinds) > 1 and _SHAPES.isdisjoint(kinds):
            found[name] = codes
    return found


def _unpiled(rows: np.ndarray, xy: np.ndarray, codes: np.ndarray) -> list[np.ndarray]:
    """The rows parted by their codes, if those parts lie on one another; else all as one."""
    own = codes[rows]
    could_be_fields = 1 < len(pd.unique(own)) <= len(rows) / _FEWEST_CELLS
    if not could_be_fields or (grid := Neighbours.of(xy[rows], 2)) is None:
        return [rows]
    some = grid.rows[:: 1 + len(rows) // _LOOKED_AT]
    if np.mean(own[grid.nearest(some, 1)[:, 0]] != own[some]) <= _PILED:
        return [rows]
    order = np.argsort(own, kind="stable")
    return np.split(rows[order], np.flatnonzero(np.diff(own[order])) + 1)
