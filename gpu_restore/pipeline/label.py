"""The labelling pass: which pixels are which cell, by watershed or a user's segmenter."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import segment_tile
from gpu_restore.io.images import Image
from gpu_restore.pipeline import pieces
from gpu_restore.pipeline.grid import Grid
from gpu_restore.pipeline.progress import Advance
from gpu_restore.pipeline.segmentation import Segmenter
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.window import Window, tiles


class Labelled(NamedTuple):
    pieces: dict[Window, list[Window]]  # of each measuring window that has cells
    seeds: np.ndarray  # sorted, one per cell


class _Stored(NamedTuple):
    pieces: list[tuple[Window, Window]]
    seeds: np.ndarray


@dataclass(frozen=True)
class Job:
    """What every task of one slide's labelling needs."""

    image: Image
    channels: int | list[int]  # as in NumPy, a number reads a plane and a list a stack
    grid: Grid
    work: Path
    backend: Backend

    def read(self, window: Window) -> np.ndarray:
        channels = [self.channels] if isinstance(self.channels, int) else self.channels
        out = self.backend.device.host_buffer((len(channels), *window.shape), self.image.dtype)
        stack = self.image.read(channels, window, out)
        return stack[0] if isinstance(self.channels, int) else stack

    def tiles(self) -> list[Window]:
        return list(tiles(self.grid.shape, (self.grid.tile, self.grid.tile)))

    def store(self, tile: Window, codes: np.ndarray, seeds: np.ndarray) -> _Stored:
        if not len(seeds):
            return _Stored([], np.empty(0, seeds.dtype))
        codes, seeds = (self.backend.device.to_host(array) for array in (codes, seeds))
        stored = pieces.store(self.work, codes, seeds, tile, self.grid.shape, self.grid.window)
        return _Stored(stored, seeds)


def by_watershed(job: Job, recipe: Recipe, runner: Runner, advance: Advance) -> Labelled:
    return _gather(runner.map(partial(_watershed_tile, job, recipe), job.tiles(), advance))


def by_segmenter(
    job: Job, recipe: Recipe, segmenter: Segmenter, runner: Runner, advance: Advance
) -> Labelled:
    from gpu_restore.cells.custom import block_shape

    blocks = list(tiles(job.grid.shape, block_shape(recipe)))
    runner.map(partial(_find_nuclei, job, recipe, segmenter), blocks, advance)
    return _gather(runner.map(partial(_join_nuclei, job, recipe), job.tiles()))


def _watershed_tile(job: Job, recipe: Recipe, tile: Window) -> _Stored:
    window = tile.grow(recipe.halo, job.grid.shape)
    return job.store(tile, *segment_tile(job.read(window), window, tile, recipe, job.backend))


def _nuclei_path(job: Job, block: Window) -> Path:
    return job.work / f"nuclei-{block.y0}-{block.x0}.npz"


def _find_nuclei(job: Job, recipe: Recipe, segmenter: Segmenter, block: Window) -> None:
    from gpu_restore.cells.custom import find_nuclei

    window = block.grow(recipe.halo, job.grid.shape)
    nuclei = find_nuclei(segmenter, job.read(window), window, block, recipe)
    np.savez_compressed(_nuclei_path(job, block), allow_pickle=False, **nuclei)


def _join_nuclei(job: Job, recipe: Recipe, tile: Window) -> _Stored:
    from gpu_restore.cells.custom import block_shape, join_tile

    shape = job.grid.shape
    blocks = []
    for block in tiles(shape, block_shape(recipe), touching=tile.grow(2 * recipe.halo, shape)):
        with np.load(_nuclei_path(job, block)) as arrays:
            blocks.append(dict(arrays))
    cells = join_tile(blocks, tile.grow(recipe.halo, shape), tile, recipe, job.backend)
    return job.store(tile, *cells)


def _gather(stored: list[_Stored]) -> Labelled:
    by_window = defaultdict(list)
    for tile in stored:
        for window, piece in tile.pieces:
            by_window[window].append(piece)
    return Labelled(dict(by_window), np.unique(np.concatenate([tile.seeds for tile in stored])))
