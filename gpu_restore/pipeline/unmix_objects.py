"""The objects of every image of a study, found as Dask tasks over tiles."""

from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.io.images import Image
from gpu_restore.io.paths import public
from gpu_restore.pipeline.driver import attempt_each, shrinking_tile
from gpu_restore.pipeline.grid import fitted_tile
from gpu_restore.pipeline.progress import Advance
from gpu_restore.pipeline.store import Record
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.pipeline.unmix_inputs import Micrograph
from gpu_restore.unmixing.objects import (
    HALOS,
    MAX_SPAN,
    Field,
    TileObjects,
    join_tiles,
    survey_field,
    tile_objects,
)
from gpu_restore.window import Window, tiles


class Scan(NamedTuple):
    """What one image holds."""

    micrograph: Micrograph
    objects: pd.DataFrame
    cells: np.ndarray  # every id of its mask, in order; empty without one


def scan_images(
    micrographs: list[Micrograph], tile: int | None, runner: Runner, progress: bool
) -> tuple[list[Scan], dict[str, Record]]:
    """The scans of the images that could be read, and a record of every image."""
    shapes = [micrograph.image.shape for micrograph in micrographs]
    scan = partial(_scan, tile, runner)
    outcomes = attempt_each(scan, micrographs, shapes, runner, "Objects", progress)
    records = {
        m.name: {"sample": m.sample, "source": public(m.image.source)}
        | ({"status": "done", **found[1]} if found else {"status": "failed", "error": error})
        for m, (found, error) in zip(micrographs, outcomes, strict=True)
    }
    return [found[0] for found, _ in outcomes if found], records


def read_plane(image: Image, channel: int, window: Window) -> np.ndarray:
    return image.read([channel], window)[0]


def _scan(
    tile: int | None, runner: Runner, micrograph: Micrograph, advance: Advance
) -> tuple[Scan, Record]:
    image, nuclear, mask = micrograph.image, micrograph.nuclear, micrograph.mask
    field = runner.call(
        survey_field,
        image.shape,
        partial(read_plane, image, micrograph.tagged),
        None if nuclear is None else partial(read_plane, image, nuclear),
        mask and partial(read_plane, mask, 0),
    )

    def scan_tiles(side: int) -> list[tuple[TileObjects, np.ndarray]]:
        cores = list(tiles(image.shape, (side, side)))
        return runner.map(partial(_scan_tile, field, runner.backend), cores, advance)

    side = tile or runner.call(fitted_tile, runner.backend, image.shape, runner.workers, HALOS[0])
    parts, side = shrinking_tile(scan_tiles, side)
    objects = join_tiles([part for part, _ in parts])
    notes = []
    if any(part.too_long for part, _ in parts):
        notes.append(
            f"Objects over {MAX_SPAN} pixels long were left out; bin the image to keep them."
        )
    used = [channel for channel in (micrograph.tagged, nuclear) if channel is not None]
    if runner.call(image.absent, used, Window.whole(image.shape)):
        notes.append(
            "Chunks are absent and were read as the fill value; unless they are blank, "
            "copy the image again."
        )
    if field.nuclear and objects["nucleus_distance"].isna().any():
        notes.append("No nucleus was found, so its objects are typed without the DNA features.")
    cells = np.unique(np.concatenate([ids for _, ids in parts]))
    record = {
        "objects": len(objects),
        **asdict(field.tagged.levels),
        "tile": int(side),
        "notes": notes,
    }
    return Scan(micrograph, objects, cells[cells != 0]), record


def _scan_tile(field: Field, backend: Backend, core: Window) -> tuple[TileObjects, np.ndarray]:
    ids = pd.unique(field.cells(core).ravel()) if field.cells else np.empty(0, np.uint32)
    return tile_objects(field, core, backend), ids
