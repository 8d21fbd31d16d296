"""The labelling pass: which pixels are which cell, by our network or by a user's segmenter.

Each tile is segmented with its halo. A cell is known by its seed, the place of one of its pixels,
so tiles agree without talking to each other. Their codes then wait for the measuring pass.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.cells import custom
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import TileCells, segment_tile
from gpu_restore.io.results.folder import remove
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.zarr_writer import ImageWriter, create_image
from gpu_restore.executor.progress import Advance
from gpu_restore.executor.executor import Runner
from gpu_restore.steps.tiling import Tiling, make_tiling
from gpu_restore.steps.workspace import Workspace
from gpu_restore.pipeline.quantify.segmentation import Segmenter
from gpu_restore.window import Window, tiles


class Labelled(NamedTuple):
    windows: list[tuple[Window, list[Window]]]  # those with cells, and the parts of tiles in each
    cells: int


class _TileParts(NamedTuple):
    parts: list[tuple[Window, Window]]  # a measuring window, and the part of the tile in it
    seeds: np.ndarray


@dataclass(frozen=True)
class LabelPass:
    """What every task of one slide's labelling needs."""

    image: Image
    channels: int | list[int]  # as in NumPy, a number reads a plane and a list a stack
    recipe: Recipe
    tiling: Tiling
    workspace: Workspace
    backend: Backend

    def run(self, segmenter: Segmenter | None, runner: Runner, advance: Advance) -> Labelled:
        if segmenter is None:
            found = runner.map(self._segment_tile, self.tiling.tiles(), advance)
        else:
            blocks = list(tiles(self.image.shape, custom.block_shape(self.recipe)))
            runner.map(partial(self._segment_block, segmenter), blocks, advance)
            found = runner.map(self._join_blocks, self.tiling.tiles())
        by_window = defaultdict(list)
        for window, part in (pair for tile in found for pair in tile.parts):
            by_window[window].append(part)
        seeds = np.sort(np.concatenate([tile.seeds for tile in found]))
        seeds = seeds[np.diff(seeds, prepend=-1) != 0]  # `np.unique` takes fifty times as long
        self.workspace.save(("seeds",), seeds)
        return Labelled(sorted(by_window.items()), len(seeds))

    def _segment_tile(self, tile: Window) -> _TileParts:
        window = tile.grow(self.recipe.halo, self.image.shape)
        pixels = self.image.read_for(self.backend, self._channel_list, window)[0]
        return self._save(tile, segment_tile(pixels, window, tile, self.recipe, self.backend))

    def _segment_block(self, segmenter: Segmenter, block: Window) -> None:
        window = block.grow(custom.overlap(self.recipe), self.image.shape)
        stack = self.image.read(self._channel_list, window)
        pixels = stack[0] if isinstance(self.channels, int) else stack
        offers = custom.find_nuclei(segmenter, pixels, window, block, self.recipe)
        self.workspace.save_codes(("offers", *block), offers.labels)
        self.workspace.save(("offered", *block), offers.objects)

    def _join_blocks(self, tile: Window) -> _TileParts:
        shape, overlap, offers = self.image.shape, custom.overlap(self.recipe), []
        for block in tiles(shape, custom.block_shape(self.recipe), tile.grow(2 * overlap, shape)):
            window = block.grow(overlap, shape)
            labels = self.workspace.load_codes(("offers", *block), window.shape)
            offers.append(custom.Offers(window, labels, self.workspace.load(("offered", *block))))
        cells = custom.join_tile(offers, tile.grow(overlap, shape), tile, self.recipe, self.backend)
        return self._save(tile, cells)

    @property
    def _channel_list(self) -> list[int]:
        return [self.channels] if isinstance(self.channels, int) else self.channels

    def _save(self, tile: Window, cells: TileCells) -> _TileParts:
        """Cut a tile's codes to the windows of the measuring pass."""
        seeds, parts, keeper = self.backend.device.to_host(cells.seeds), [], self.workspace.backend
        if not len(seeds):
            return _TileParts([], seeds)
        codes = keeper.device.to_device(cells.codes)
        windows = list(tiles(self.image.shape, self.tiling.window, touching=tile))
        cropped = [(codes, np.ones(len(seeds), bool))]
        if len(windows) > 1:
            within = [window.clip(tile).within(tile) for window in windows]
            cropped = keeper.labels.crop(codes, within, len(seeds))
        for window, (part_codes, present) in zip(windows, cropped, strict=True):
            if len(part_seeds := seeds[present]):
                part = window.clip(tile)
                self.workspace.save_codes(("codes", *part), part_codes)
                self.workspace.save(("seeds", *part), part_seeds)
                parts.append((window, part))
        return _TileParts(parts, seeds)


def nuclear_plane(image: Image, channel: int, work: Path, runner: Runner) -> tuple[Image, int]:
    """Where to read the nuclear channel from, for the survey and the overlapping tiles.

    If it shares its chunks with other channels, each such read would decode them all again. It is
    then copied out once.
    """
    tiling = make_tiling(image.shape, image.chunks[1:], 1024)
    is_shared = image.chunks[0] > 2 and image.chunks[1:] != (1, 1) and image.dtype.kind != "b"
    if not is_shared or image.in_memory or len(windows := tiling.windows()) == 1:
        return image, channel
    path = work / "nuclear.zarr"
    remove(path)  # of a worker that died
    writer = create_image(
        path, image.shape, image.dtype, ["nuclear"], tiling.label_chunks, image.pixel_size
    )
    runner.map(partial(_copy_plane, image, channel, writer), windows)
    return open_image(path), 0


def _copy_plane(image: Image, channel: int, writer: ImageWriter, window: Window) -> None:
    writer.write(window, image.read([channel], window))


def load_window(
    workspace: Workspace, window: Window, parts: list[Window]
) -> tuple[Array, np.ndarray]:
    """A window's codes, and the ids of their cells: each seed's rank among all the slide's."""
    by_part = [np.array(workspace.load(("seeds", *part))) for part in parts]
    if parts == [window]:
        codes, seeds = workspace.load_codes(("codes", *window), window.shape), by_part[0]
    else:
        keeper, seeds = workspace.backend, np.unique(np.concatenate(by_part))
        codes = keeper.device.xp.zeros(window.shape, np.uint32)
        for part, part_seeds in zip(parts, by_part, strict=True):
            numbers = 1 + np.searchsorted(seeds, part_seeds)
            part_codes = workspace.load_codes(("codes", *part), part.shape)
            codes[part.within(window)] = keeper.labels.renumber(part_codes, numbers)
    return codes, 1 + np.searchsorted(workspace.load(("seeds",)), seeds)
