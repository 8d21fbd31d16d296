"""A slide drawn from its cell table, so that no pixel has to be decoded for it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gpu_restore.positions import bounds, is_placed
from gpu_restore.report.packing import pack, picture, raster

_PIXELS, _LARGEST_MAP = 3e6, 1e6  # of all a cohort's maps together, and of one
_WIDEST_CELL = 9  # pixels of the map; a finer map would show nothing more


def tissue_map(
    xy: np.ndarray,
    codes: Mapping[str, np.ndarray],
    share: float,
    *,
    shape: Sequence[int] | None = None,
    diameter: float | None = None,
    stain: np.ndarray | None = None,
    marks: Sequence[Mapping] = (),
) -> str | None:
    """Each cell as a disc, by each of its `codes` (-1 for none) and by its nuclear stain.

    `share` is this map's part of the cohort. Where no cell has coordinates there is none.
    """
    placed = is_placed(xy)
    if not placed.any():
        return None
    xy = xy.compress(placed, axis=0)
    origin, size, diameter = frame(xy, diameter)
    if shape:
        origin, size = np.zeros(2), np.array(shape[::-1], float)
    pixels = min(share * _PIXELS, _LARGEST_MAP)
    unit = max(np.sqrt(size.prod() / pixels), diameter / _WIDEST_CELL)
    width, height = (size // unit).astype(int) + 1
    owner = paint((xy - origin) / unit, diameter / unit / 2, (height, width))
    content: dict[str, Any] = {
        "box": [*origin.tolist(), float(width * unit), float(height * unit)],
        **{k: raster(np.where(owner >= 0, own[placed][owner] + 2, 0)) for k, own in codes.items()},
        "marks": marks,
    }
    if stain is not None:
        stain = np.nan_to_num(stain[placed])
        brightness = stain / (np.quantile(stain, 0.98) or 1.0)
        content["stain"] = picture(np.where(owner >= 0, 0.15 + 0.85 * brightness[owner], 0), 50)
    return pack(content)


def frame(xy: np.ndarray, diameter: float | None = None) -> tuple[np.ndarray, np.ndarray, float]:
    """The corner and size of a map that spans the cells, and a cell's diameter."""
    corner, size = bounds(xy)
    spread = np.maximum(size, size.max() / 50 or 1.0)
    diameter = diameter or float(0.8 * np.sqrt(spread.prod() / len(xy)))
    return corner - diameter, spread + 2 * diameter, diameter


def paint(xy: np.ndarray, radius: float, shape: tuple[int, int]) -> np.ndarray:
    """The cell that each pixel shows, or -1. Centres come last, so no cell hides its neighbour."""
    reach = round(radius)
    steps = range(-reach, reach + 1)
    offsets = sorted(((dy * dy + dx * dx, dy, dx) for dy in steps for dx in steps), reverse=True)
    x, y = xy.astype(np.int32).T
    owner = np.full(shape, -1, np.int32)
    if reach:
        right, down = (xy % 1 - 0.5).T
    for _, dy, dx in offsets[:-1]:
        cells = np.flatnonzero((dx - right) ** 2 + (dy - down) ** 2 <= radius**2)
        owner[(y[cells] + dy).clip(0, shape[0] - 1), (x[cells] + dx).clip(0, shape[1] - 1)] = cells
    owner[y.clip(0, shape[0] - 1), x.clip(0, shape[1] - 1)] = np.arange(len(xy), dtype=np.int32)
    return owner
