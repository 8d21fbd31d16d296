"""How a slide is cut into tasks, so that no chunk is decoded more often than it must be."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.executor.executor import Executor
from gpu_restore.limits import TILES
from gpu_restore.window import Window, tiles

Shape = tuple[int, int]
_RANGE_CELLS = 32768
_WINDOW = 1024  # a few channels of it fit the cache, and the usual chunk decodes straight into it
_DEVICE_BYTES_PER_PIXEL = 96  # the segmentation's planes and a block of channels, with headroom


@dataclass(frozen=True)
class Tiling:
    shape: Shape
    tile: int  # the side of one segmentation
    window: Shape  # one measuring task: whole chunks of the image and of the labels
    label_chunks: Shape

    def tiles(self) -> list[Window]:
        return list(tiles(self.shape, (self.tile, self.tile)))

    def windows(self) -> list[Window]:
        return list(tiles(self.shape, self.window))


# One task's share of a table: a range of ids, as a slice of each window's sorted ids.
IdRange = list[tuple[Window, slice]]


def make_tiling(shape: Shape, chunks: Shape, tile: int, for_gpu: bool = False) -> Tiling:
    side = min(tile, _WINDOW)
    width = _round_up(side, chunks[1])
    # Strips make a window as wide as the slide, so it must be less tall to fit in memory.
    height = _round_up(min(side, max(TILES[0], 4 * side * side // width)), chunks[0])
    # On an axis with a single window, label chunks of any size line up with it.
    label_height = height if height < shape[0] else min(shape[0], _WINDOW)
    label_width = width if width < shape[1] else min(shape[1], _WINDOW**2 // label_height)
    if for_gpu:  # it needs thousands of chunks at a time, so its windows are as large as a tile
        width *= max(1, min(tile, shape[1]) // width)
        height *= max(1, tile * tile // (width * height))
    return Tiling(shape, tile, (height, width), (label_height, label_width))


def tile_for(given: int | None, shape: Shape, halo: int, executor: Executor) -> int:
    """The user's, or else one that is fitted to the workers' memory."""
    return int(given or executor.call(fitted_tile, executor.backend, shape, executor.workers, halo))


def fitted_tile(backend: Backend, shape: Shape, workers: int, halo: int) -> int:
    """Large enough that the halo costs little, small enough to fit and keep all workers busy."""
    share = backend.device.free_memory() / workers / _DEVICE_BYTES_PER_PIXEL
    fits = math.sqrt(share) - 2 * halo
    # A GPU is done with a tile so soon that most of the time goes in the calls from Python.
    least = 2048 if backend.name == "cuda" else 1024
    wanted = max(2 * least, 8 * halo)
    busy = math.sqrt(shape[0] * shape[1] / (2 * workers))
    side = min(fits, wanted, max(busy, least, 4 * halo))
    return 2 ** int(math.log2(max(side, 256)))


def id_ranges(ids: Mapping[Window, np.ndarray]) -> list[IdRange]:
    """At least one, since a table with no cells still has its columns."""
    if not ids:
        return [[]]
    # A cell on a seam is counted twice here, which only makes its range a little shorter.
    firsts = np.unique(np.sort(np.concatenate(list(ids.values())))[::_RANGE_CELLS])
    ranges: list[IdRange] = [[] for _ in firsts]
    for window, in_window in ids.items():
        edges = np.append(np.searchsorted(in_window, firsts), len(in_window))
        for number in np.flatnonzero(np.diff(edges)):
            ranges[number].append((window, slice(*edges[number : number + 2].tolist())))
    return ranges


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
