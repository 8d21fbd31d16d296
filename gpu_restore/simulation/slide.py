"""A slide with known cells, whose pixels are made one window at a time."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pandas as pd

from gpu_restore.simulation import optics
from gpu_restore.simulation.panel import TYPE_NAMES, panel
from gpu_restore.simulation.staining import BACKGROUND, stain
from gpu_restore.simulation.tissue import Tissue, draw_outlines, place_cells, smooth_noise
from gpu_restore.window import Window

DIAMETER = 14.0  # of a typical nucleus, in pixels
PIXEL_SIZE = 0.65  # micrometres
_AREA = 3.4  # of tissue for each cell, in squared diameters
_MATRIX = 0.7  # autofluorescence between the cells, over that of a cell
_GLASS = 0.03
_SIGNAL = 10.0  # of a positive cell, over its background


class SimulatedSlide:
    """Only the list of cells is held. Any way of tiling the slide gives the same pixels.

    `gains` is one factor, or one for each channel.
    """

    def __init__(
        self,
        shape: tuple[int, int],
        patches: Sequence[Tissue],
        *,
        channels: int = 8,
        gains: float | Sequence[float] | np.ndarray = 1.0,
        seed: int | Sequence[int] = 0,
    ) -> None:
        rng = np.random.default_rng(seed)
        self.shape = shape
        self.patches = patches
        self.markers = panel(channels)
        self.names = [marker.name for marker in self.markers]
        self.gains = np.broadcast_to(np.asarray(gains, float), channels)
        placed = [place_cells(p, shape, DIAMETER, _AREA * DIAMETER**2, rng) for p in patches]
        centres = np.concatenate([np.empty((0, 2)), *(points for points, _ in placed)])
        types = np.concatenate([np.empty(0, int), *(kinds for _, kinds in placed)])
        patch = np.repeat(np.arange(len(placed)), [len(kinds) for _, kinds in placed])
        order = np.argsort(centres[:, 0])  # so that a window finds its cells by bisection
        self._centres, self._types, self._patch = centres[order], types[order], patch[order]
        self._outlines = draw_outlines(self._types, DIAMETER, rng)
        self._reaches = optics.reach(self._outlines)
        self._positive, background, signal = stain(self._types, self.markers, _SIGNAL, rng)
        self._background = self._by_label(background, _MATRIX * BACKGROUND)
        self._signal = self._by_label(signal, 0)
        self._keys = rng.integers(2**62, size=channels)

    def cells(self) -> pd.DataFrame:
        """Each cell's label, patch, type and centre, and whether it has each marker."""
        table = pd.DataFrame(
            {
                "CellID": np.arange(1, len(self._types) + 1),
                "Region": np.array([patch.name for patch in self.patches], str)[self._patch],
                "Type": np.array(TYPE_NAMES)[self._types],
                "X_centroid": self._centres[:, 1],
                "Y_centroid": self._centres[:, 0],
            }
        )
        return table.join(pd.DataFrame(self._positive[:, 1:], columns=self.names[1:]))

    def labels(self, window: Window | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The true labels of the cells and of their nuclei."""
        owner, depth = self._paint(window or Window.whole(self.shape))
        return owner, owner * (depth < 0)

    def render(self, window: Window | None = None) -> np.ndarray:
        """The uint16 pixels of a window, or of the whole slide: channels, rows, columns."""
        window = window or Window.whole(self.shape)
        wide = window.widen(optics.BLUR)
        owner, depth = self._paint(wide)
        grain, fibres, drift = (_repeat(texture, wide) for texture in _textures())
        haze = np.where(owner > 0, drift, drift * np.where(self._tissue(wide), fibres, _GLASS))
        # A nucleus dims towards its edge. Other markers show through it, from above and below.
        nuclear = grain * (depth < 0) * np.clip(0.65 - 0.14 * depth, 0, 1.1)
        cytoplasmic = grain * np.clip(1.05 + 0.25 * depth, 0.55, 1.25)
        pixels = np.empty((len(self.markers), *window.shape), np.uint16)
        for c, marker in enumerate(self.markers):
            pattern = nuclear if marker.nuclear else cytoplasmic
            levels = self._background[c], self._signal[c]
            optics.expose(
                owner, haze, pattern, *levels, window.y0, window.x0, self._keys[c], pixels[c]
            )
        return pixels

    def _by_label(self, levels: np.ndarray, between_cells: float) -> np.ndarray:
        """A row per channel, to be indexed by label, with the gains applied."""
        rows = np.vstack([np.full(len(self.gains), between_cells, np.float32), levels])
        return np.ascontiguousarray((rows * self.gains.astype(np.float32)).T)

    def _paint(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        far = self._reaches.max(initial=0) + 1
        y, x = self._centres.T
        near = np.arange(*np.searchsorted(y, [window.y0 - far, window.y1 + far]))
        near = near[(x[near] > window.x0 - far) & (x[near] < window.x1 + far)]
        owner = np.zeros(window.shape, np.uint32)
        depth = np.full(window.shape, 1e6, np.float32)
        cells = self._centres, self._outlines, self._reaches
        optics.paint(near, *cells, window.y0, window.x0, owner, depth)
        return owner, depth

    def _tissue(self, window: Window) -> np.ndarray:
        tissue = np.zeros(window.shape, bool)
        for patch in self.patches:
            part = patch.bounds(self.shape).clip(window)
            if part.size:
                tissue[part.within(window)] |= patch.holds(*np.ogrid[part.slices])
        return tissue


@cache
def _textures() -> tuple[np.ndarray, ...]:
    """Factors round 1: the grain of a stain, fibres between cells, and slow changes of haze."""
    rng = np.random.default_rng(0)
    grain = np.exp(0.2 * smooth_noise((250, 250), 1.1, rng))
    fibres = 0.85 + 0.5 * np.exp(-6 * smooth_noise((384, 384), 5, rng) ** 2)
    drift = np.exp(0.05 * smooth_noise((700, 700), 40, rng))
    return grain, fibres, drift


def _repeat(texture: np.ndarray, window: Window) -> np.ndarray:
    rows = texture.take(np.arange(window.y0, window.y1) % texture.shape[0], axis=0)
    return rows.take(np.arange(window.x0, window.x1) % texture.shape[1], axis=1)
