"""Which cells to show from a few tiles of a slide, and how to show them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_restore.calls import is_positive
from gpu_restore.report.packing import picture, raster
from gpu_restore.window import Window

EACH_SIDE = 4  # cells shown below a threshold, and above it
# Cells are also shown at these multiples of the threshold, in case it is moved.
_LADDER = 2.0 ** np.array([-3, -2, -1.4, -0.9, -0.5, -0.2, 0.2, 0.5, 0.9, 1.4, 2, 3])
_CANDIDATES = 2000
_CELL_WIDTH = 20  # pixels of a crop; larger cells are shrunk to about this
_OUTLINE_CODES = 41  # neighbouring cells rarely share one, and few codes pack well


@dataclass(frozen=True)
class Zoom:
    side: int  # of one cell's crop, in its own pixels
    step: int  # pixels of the slide in one of those

    @classmethod
    def fit(cls, diameter: float) -> "Zoom":
        step = max(1, round(diameter / _CELL_WIDTH))
        # A multiple of JPEG's blocks, so that one crop does not bleed into the next.
        return cls(8 * max(2, round(2 * diameter / step / 8)), step)

    def window(self, x: float, y: float, side: int, tile: Window) -> Window:
        """A square of that many crop pixels round a point, pushed inside the tile."""
        size = side * self.step
        y0 = max(tile.y0, min(round(y - size / 2), tile.y1 - size))
        x0 = max(tile.x0, min(round(x - size / 2), tile.x1 - size))
        return Window(y0, y0 + size, x0, x0 + size).clip(tile)

    def cut(self, pixels: np.ndarray, side: int, labels: bool = False) -> np.ndarray:
        """A window's pixels at the crop's scale, padded where the slide ends."""
        size = side * self.step
        padded = np.zeros((size, size), pixels.dtype)
        padded[: pixels.shape[0], : pixels.shape[1]] = pixels
        if labels or self.step == 1:
            return padded[self.step // 2 :: self.step, self.step // 2 :: self.step]
        return padded.reshape(side, self.step, side, self.step).mean(axis=(1, 3), dtype=np.float32)


def choose_tiles(tile_of: np.ndarray, ratios: Sequence[np.ndarray], most: int) -> list[int]:
    """The tiles that together show the most thresholds from close by on both sides.

    `ratios` has each marker's values over its threshold.
    """
    tiles, tile_of = np.unique(tile_of, return_inverse=True)
    worth = np.zeros((2 * len(ratios) + 1, len(tiles)))
    worth[-1] = np.bincount(tile_of) / np.bincount(tile_of).max()  # ties go to the most cells
    for row, (ratio, above) in enumerate((r, a) for r in ratios for a in (False, True)):
        cells = _nearest(ratio, above, _CANDIDATES)
        cells = cells[np.argsort(tile_of[cells], kind="stable")]
        place = np.arange(len(cells)) - np.searchsorted(tile_of[cells], tile_of[cells])
        cells = cells[place < EACH_SIDE]
        closeness = 1 / (1 + 4 * np.abs(ratio[cells] - 1))
        worth[row] = np.bincount(tile_of[cells], closeness, len(tiles))
    chosen: list[int] = []
    for _ in range(most):
        best = int(worth.sum(axis=0).argmax())
        if not worth[:, best].any():
            break
        chosen.append(int(tiles[best]))
        worth = np.maximum(worth - worth[:, [best]], 0)
    return chosen


def choose_cells(ratio: np.ndarray) -> np.ndarray:
    """Dimmest first: those nearest to a threshold, and others for where it may be moved to."""
    nearest = np.r_[_nearest(ratio, False, EACH_SIDE), _nearest(ratio, True, EACH_SIDE)]
    others = np.setdiff1d(np.flatnonzero(np.isfinite(ratio)), nearest)
    if len(others):
        others = others[np.argsort(ratio[others], kind="stable")]
        others = others[np.searchsorted(ratio[others], _LADDER).clip(max=len(others) - 1)]
    cells = np.union1d(nearest, others)
    return cells[np.argsort(ratio[cells], kind="stable")]


def _nearest(ratio: np.ndarray, above: bool, most: int) -> np.ndarray:
    cells = np.flatnonzero(np.isfinite(ratio) & (is_positive(ratio) == above))
    if len(cells) > most:
        cells = cells[np.argpartition(np.abs(ratio[cells] - 1), most)[:most]]
    return cells[np.argsort(np.abs(ratio[cells] - 1), kind="stable")]


def brightness(pixels: np.ndarray, means: np.ndarray, threshold: float) -> np.ndarray:
    """The dimmest cells' `means` are black and every threshold is the same grey."""
    known = np.sort(means[np.isfinite(means)])
    black = float(min([*known[len(known) // 50 :][:1], 0.8 * threshold]))
    signal = (pixels.astype(np.float32) - black) / (float(threshold) - black)
    signal = np.where(np.isfinite(signal), signal, 0).clip(1e-6)
    return np.tanh(0.36 * np.exp(0.8 * np.log(signal)))  # far faster than a power


def strip(channels: Sequence[np.ndarray], masks: np.ndarray) -> dict[str, Any]:
    """One picture with a column per cell and a row per channel, and those cells' outlines."""
    sheet = np.block([list(row) for row in channels])
    return {"picture": picture(sheet), "labels": raster(np.hstack(list(masks)).astype(np.uint8))}


def field(pixels: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """A patch of one channel with every cell's outline."""
    black, white = np.quantile(np.nan_to_num(pixels, posinf=0, neginf=0), [0.01, 0.997])
    shown = ((pixels - black) / (white - black or 1.0)).clip(0) ** 0.8
    ids, index = np.unique(labels, return_inverse=True)
    codes = np.where(ids > 0, np.arange(len(ids)) % _OUTLINE_CODES + 1, 0)
    return {"picture": picture(shown), "labels": raster(codes[index.reshape(labels.shape)])}
