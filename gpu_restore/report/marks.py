"""Lines, points and labels to draw over a slide; `assets/marks.js` gives each kind its look."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import shapely

from gpu_restore.markers.names import some
from gpu_restore.qc.levelling import Levelling
from gpu_restore.tma.regions import Region

Mark = dict[str, Any]
Placed = Sequence[tuple["Levelling", np.ndarray]]  # with the positions of its sample's cells
_MOST_CORNERS, _MOST_RINGS = 128, 500  # the largest rings are kept


def outlines(kind: str, regions: Iterable[Region], unit: float, names: Sequence[str] = ()) -> Mark:
    """`unit` is the pixels in one unit of the map."""
    if not (shapes := [region.geometry for region in regions]):
        return _mark(kind, [])
    rings, lines = shapely.get_rings(shapely.get_parts(shapes)), []
    for ring in rings[np.argsort(-shapely.length(rings))[: _MOST_RINGS + len(shapes)]]:
        corners = shapely.get_coordinates(ring.simplify(ring.length / 1000))
        kept = np.linspace(0, len(corners) - 1, min(len(corners), _MOST_CORNERS)).astype(int)
        lines.append(corners[kept] / unit)
    boxes = zip((shapely.bounds(shapes) / unit).tolist(), names, strict=False)
    return _mark(kind, lines, [[(x0 + x1) / 2, top, name] for (x0, top, x1, _), name in boxes])


def points(kind: str, places: Sequence[Sequence[int]]) -> Mark:
    return _mark(kind, [np.add(places, 0.5)] if places else [])


def shifts(found: Sequence[tuple[str, int, int, float, float]]) -> Mark:
    """From rows of a channel's name, a place, and its shift there."""
    at = defaultdict(list)
    for name, x, y, dx, dy in found:
        at[x, y].append(f"{name} {math.hypot(dx, dy):.1f} px")
    labels = [[x, y, some(texts, 2)] for (x, y), texts in at.items()]
    return _mark("out of register", [np.array([place]) for place in at], labels)


def gradients(samples: Placed) -> Mark:
    """An arrow for each sample's steepest gradient, from its dim side to its bright one."""
    lines, labels = [], []
    for found, xy in samples:
        if found.tilts:
            tilt = max(found.tilts.values(), key=lambda tilt: tilt.reach)
            length = 0.3 * (np.nanmax(xy, axis=0) - np.nanmin(xy, axis=0)).min()
            way = length * np.divide(tilt.slope, math.hypot(*tilt.slope))
            tip, aside = found.middle + way, 0.12 * way[::-1] * [1, -1]
            barbs = tip - 0.25 * way + aside, tip, tip - 0.25 * way - aside
            lines += [np.array([found.middle - way, tip]), np.array(barbs)]
            labels.append(
                [*(found.middle - 0.5 * way), f"{tilt.rise:.1f}-fold: {some(list(found.tilts), 2)}"]
            )
    return _mark("levelled gradient", lines, labels)


def fields(samples: Placed) -> Mark:
    """The seams between the camera's fields, where the light was dimmest."""
    lines = []
    for found, xy in samples:
        if shading := found.shading:
            box = np.array([np.nanmin(xy, axis=0), np.nanmax(xy, axis=0)])
            for axis in np.flatnonzero(shading.depths):
                period, (low, high) = shading.periods[axis], box[:, axis]
                for seam in np.arange(low + (shading.seams[axis] - low) % period, high, period):
                    lines.append(np.where(np.arange(2) == axis, seam, box))
    return _mark("levelled shading", lines)


def _mark(kind: str, lines: list[np.ndarray], labels: Sequence[list] = ()) -> Mark:
    """One path, with a gap after each line."""
    x, y = ([v for line in lines for v in (*line[:, i].round(2).tolist(), None)] for i in (0, 1))
    return {"kind": kind, "x": x, "y": y, "labels": list(labels)}
