"""A slide drawn from its cell table, so that no pixel has to be decoded for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_restore.report.packing import pack, picture, raster

if TYPE_CHECKING:
    from gpu_restore.tma.regions import Region

_PIXELS, _LARGEST_MAP = 3e6, 1e6  # of all a cohort's maps together, and of one
_WIDEST_CELL = 9  # pixels of the map; a finer map would show nothing more
_MOST_CORNERS = 64


def tissue_map(
    xy: np.ndarray,
    clusters: np.ndarray,
    share: float,
    *,
    shape: Sequence[int] | None = None,
    diameter: float | None = None,
    stain: np.ndarray | None = None,
    regions: Sequence[Region] = (),
) -> str | None:
    """Each cell as a disc, by its cluster (-1 for none) and by its nuclear stain.

    `share` is this map's part of the cohort. Without a `shape` the map spans the cells, and where
    no cell has coordinates there is none.
    """
    placed = np.isfinite(xy).all(axis=1)
    if not placed.any():
        return None
    xy, clusters = xy[placed], clusters[placed]
    origin = np.zeros(2) if shape else xy.min(axis=0)
    size = np.array(shape[::-1], float) if shape else np.ptp(xy, axis=0)
    size = np.maximum(size, size.max() / 50 or 1.0)
    diameter = diameter or 0.8 * np.sqrt(size.prod() / len(xy))
    pixels = min(share * _PIXELS, _LARGEST_MAP)
    if not shape:
        origin, size = origin - diameter, size + 2 * diameter
    unit = max(np.sqrt(size.prod() / pixels), diameter / _WIDEST_CELL)
    width, height = (size // unit).astype(int) + 1
    owner = _paint((xy - origin) / unit, diameter / unit / 2, (height, width))
    content: dict[str, Any] = {
        "box": [*origin.tolist(), float(width * unit), float(height * unit)],
        "clusters": raster(np.where(owner >= 0, clusters[owner] + 2, 0)),
        "regions": [_outline(region, unit) for region in regions],
    }
    if stain is not None:
        stain = np.nan_to_num(stain[placed])
        brightness = stain / (np.quantile(stain, 0.98) or 1.0)
        content["stain"] = picture(np.where(owner >= 0, 0.15 + 0.85 * brightness[owner], 0), 50)
    return pack(content)


def _paint(xy: np.ndarray, radius: float, shape: tuple[int, int]) -> np.ndarray:
    """The cell that each pixel shows, or -1. Centres come last, so no cell hides its neighbour."""
    reach = round(radius)
    steps = range(-reach, reach + 1)
    offsets = sorted(((dy * dy + dx * dx, dy, dx) for dy in steps for dx in steps), reverse=True)
    x, y = xy.astype(np.intp).T
    right, down = (xy % 1 - 0.5).T
    owner = np.full(shape, -1, np.int32)
    for squared, dy, dx in offsets:
        cells = np.flatnonzero(((dx - right) ** 2 + (dy - down) ** 2 <= radius**2) | (squared == 0))
        owner[(y[cells] + dy).clip(0, shape[0] - 1), (x[cells] + dx).clip(0, shape[1] - 1)] = cells
    return owner


def _outline(region: Region, unit: float) -> dict[str, Any]:
    import shapely

    rings = []
    for ring in shapely.get_rings(shapely.get_parts(region.geometry.simplify(unit / 2))):
        corners = shapely.get_coordinates(ring)
        kept = np.linspace(0, len(corners) - 1, min(len(corners), _MOST_CORNERS)).astype(int)
        rings.append(np.rint(corners[kept]).astype(int).T.tolist())
    left, top, right, _ = region.geometry.bounds
    return {"name": region.name, "rings": rings, "label": [(left + right) / 2, top]}
