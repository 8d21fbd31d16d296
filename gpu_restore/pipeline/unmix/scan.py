"""The objects of every image of a study, found tile by tile."""

from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.executor.attempts import attempt, each_slide, shrinking_tile
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance, bar
from gpu_restore.io.images.image import Image
from gpu_restore.io.paths import public
from gpu_restore.io.results.records import FailedSlide
from gpu_restore.pipeline.unmix.images import Micrograph
from gpu_restore.steps.tiling import tile_for
from gpu_restore.unmixing.levels import Levels
from gpu_restore.unmixing.objects import (
    HALOS,
    MAX_SPAN,
    Field,
    TileObjects,
    join_tiles,
    open_field,
    tile_objects,
)
from gpu_restore.window import Window, tiles


class Scan(NamedTuple):
    """What one image holds."""

    micrograph: Micrograph
    objects: pd.DataFrame
    cells: np.ndarray  # every id of its mask, in order; empty without one
    levels: Levels
    tile: int
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        found = {"objects": len(self.objects), **asdict(self.levels), "tile": self.tile}
        source = public(self.micrograph.image.source)
        return {"status": "done", "source": source, **found, "notes": self.notes}


def scan_images(
    micrographs: list[Micrograph], tile: int | None, executor: Executor, progress: bool
) -> list[Scan | FailedSlide]:
    shapes = [micrograph.image.shape for micrograph in micrographs]

    def scan_one(micrograph: Micrograph, advance: Advance) -> Scan | FailedSlide:
        scan, error = attempt(_scan, tile, executor, micrograph, advance)
        micrograph.clear_caches()
        return scan or FailedSlide(micrograph.name, public(micrograph.image.source), error)

    with bar("Objects", progress) as shown:
        return each_slide(scan_one, micrographs, shapes, executor, shown)


def read_plane(image: Image, channel: int, window: Window) -> np.ndarray:
    return image.read([channel], window)[0]


def _scan(tile: int | None, executor: Executor, micrograph: Micrograph, advance: Advance) -> Scan:
    image, nuclear, mask = micrograph.image, micrograph.nuclear, micrograph.mask
    field = executor.call(
        open_field,
        image.shape,
        partial(read_plane, image, micrograph.tagged),
        None if nuclear is None else partial(read_plane, image, nuclear),
        mask and partial(read_plane, mask, 0),
    )

    def scan_tiles(side: int) -> list[tuple[TileObjects, np.ndarray]]:
        cores = list(tiles(image.shape, (side, side)))
        return executor.distribute(partial(_scan_tile, field, executor.backend), cores, advance)

    side = tile_for(tile, image.shape, HALOS[0], executor)
    parts, side = shrinking_tile(scan_tiles, side)
    objects = join_tiles([part for part, _ in parts])
    notes = []
    if any(part.too_long for part, _ in parts):
        notes.append(
            f"Objects over {MAX_SPAN} pixels long were left out; bin the image to keep them."
        )
    used = [channel for channel in (micrograph.tagged, nuclear) if channel is not None]
    if executor.call(image.absent, used, Window.whole(image.shape)):
        notes.append(
            "Chunks are absent and were read as the fill value; unless they are blank, "
            "copy the image again."
        )
    if field.nuclear and objects["nucleus_distance"].isna().any():
        notes.append("No nucleus was found, so its objects are typed without the DNA features.")
    cells = np.unique(np.concatenate([ids for _, ids in parts]))
    return Scan(micrograph, objects, cells[cells != 0], field.tagged.levels, int(side), notes)


def _scan_tile(field: Field, backend: Backend, core: Window) -> tuple[TileObjects, np.ndarray]:
    ids = pd.unique(field.cells(core).ravel()) if field.cells else np.empty(0, np.uint32)
    return tile_objects(field, core, backend), ids
