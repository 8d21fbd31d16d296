"""The labelling pass: which pixels are which cell, by our network or by a user's segmenter.

Each tile is segmented with its halo. A cell is known by its seed, the place of one of its pixels,
so tiles need not exchange anything. Their codes wait in the workspace for the measuring pass.
"""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend, get_backend
from gpu_restore.backends.protocol import Array
from gpu_restore.cells import custom
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import TileCells, segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance, ignore
from gpu_restore.host import wait_for
from gpu_restore.inputs.images import Slide
from gpu_restore.inputs.options import Segmenting
from gpu_restore.inputs.segmenter import load_segmenter, version_of
from gpu_restore.io.atomic import remove
from gpu_restore.io.images.despiked import for_segmenting
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.zarr_writer import ImageWriter, create_image
from gpu_restore.steps.tiling import Tiling, make_tiling, tile_for
from gpu_restore.steps.workspace import InMemory, Workspace
from gpu_restore.window import Window, tiles

WindowParts = tuple[Window, list[Window]]  # a window with cells, and the parts of tiles in it


class _TileParts(NamedTuple):
    parts: list[tuple[Window, Window]]  # a measuring window, and the part of the tile in it
    seeds: np.ndarray


@dataclass(frozen=True)
class LabelPass:
    """What every task of one slide's labelling needs."""

    image: Image
    channels: list[int]  # the nuclear one, or the user's `segmenter_channels`
    recipe: Recipe
    tiling: Tiling
    workspace: Workspace
    backend: Backend

    def run(self, how: Segmenting, executor: Executor, advance: Advance) -> list[WindowParts]:
        if how.segmenter is None:
            found = executor.distribute(self._segment_tile, self.tiling.tiles(), advance)
        else:
            blocks = list(tiles(self.image.shape, custom.block_shape(self.recipe)))
            version = version_of(how.segmenter) if executor.is_cluster else ""
            executor.distribute(partial(self._segment_block, how, version), blocks, advance)
            found = executor.distribute(self._join_blocks, self.tiling.tiles())
        by_window = defaultdict(list)
        for window, part in (pair for tile in found for pair in tile.parts):
            by_window[window].append(part)
        seeds = np.sort(np.concatenate([tile.seeds for tile in found]))
        seeds = seeds[np.diff(seeds, prepend=-1) != 0]  # `np.unique` takes fifty times as long
        self.workspace.save(("seeds",), seeds)
        return sorted(by_window.items())

    def _segment_tile(self, tile: Window) -> _TileParts:
        window = tile.grow(self.recipe.halo, self.image.shape)
        pixels = self.image.plane_for(self.backend, self.channels[0], window)
        return self._save(tile, segment_tile(pixels, window, tile, self.recipe, self.backend))

    def _segment_block(self, how: Segmenting, version: str, block: Window) -> None:
        assert how.segmenter is not None
        window = block.grow(custom.overlap(self.recipe), self.image.shape)
        stack = self.image.read(self.channels, window)
        pixels = stack[0] if how.segmenter_channels is None else stack
        model, is_pair = load_segmenter(how.segmenter, version), how.segmenter_finds == "both"
        offers = custom.find_nuclei(model, pixels, window, block, self.recipe, is_pair)
        self.workspace.save_codes(("offers", *block), offers.codes)
        self.workspace.save(("offered", *block), offers.objects)

    def _join_blocks(self, tile: Window) -> _TileParts:
        shape, overlap, offers = self.image.shape, custom.overlap(self.recipe), []
        for block in tiles(shape, custom.block_shape(self.recipe), tile.grow(2 * overlap, shape)):
            window = block.grow(overlap, shape)
            codes = self.workspace.load_codes(("offers", *block), window.shape)
            offers.append(custom.Offers(window, codes, self.workspace.load(("offered", *block))))
        cells = custom.join_tile(offers, tile.grow(overlap, shape), tile, self.recipe, self.backend)
        return self._save(tile, cells)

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


def survey_slide(
    slide: Slide, plane: tuple[Image, int], how: Segmenting, executor: Executor
) -> tuple[Image, list[int], Recipe]:
    """The image to segment, its channels and the recipe.

    `plane` is an image and its nuclear channel.
    """
    stain, channel = for_segmenting(*plane), plane[1]

    def read(window: Window) -> np.ndarray:
        return stain.read_in_place([channel], window)[0]

    sizes = how.nucleus_diameter, how.expand if how.segmenter_finds == "nuclei" else 0
    recipe = survey(read, stain.shape, executor.backend, *sizes, stain.pixel_size, executor.map)
    own = slide.segmenter_channels
    return (slide.image, own, recipe) if own else (stain, [channel], recipe)


def label_images(slide: Slide, how: Segmenting, executor: Executor) -> tuple[Array, Array, Recipe]:
    """Of cells and of nuclei, whole and in memory: on the GPU if the slide is there."""
    image, backend = slide.image, executor.backend
    surveyed = executor.call(survey_slide, slide, (image, slide.nuclear), how, executor)
    tile = tile_for(how.tile, image.shape, surveyed[2].halo, executor)
    workspace = InMemory(backend if image.on_gpu else get_backend("numpy"))
    labelling = LabelPass(*surveyed, make_tiling(image.shape, (1, 1), tile), workspace, backend)
    windows = labelling.run(how, executor, ignore)
    cells, nuclei = (workspace.backend.device.xp.zeros(image.shape, np.uint32) for _ in range(2))
    wait_for(cells)  # they were cleared on the caller's stream, and tasks have their own

    def paint(place: WindowParts) -> None:
        found = workspace.backend.labels.final_labels(*load_window(workspace, *place))
        cells[place[0].slices], nuclei[place[0].slices] = found

    executor.map(paint, windows, at_once=1 if image.on_gpu else None)
    return cells, nuclei, surveyed[2]


def nuclear_plane(image: Image, channel: int, work: Path, executor: Executor) -> tuple[Image, int]:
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
    executor.distribute(partial(_copy_plane, image, channel, writer), windows)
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
