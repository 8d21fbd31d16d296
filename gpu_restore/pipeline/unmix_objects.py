"""The objects of every image of a study, found as Dask tasks over tiles."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.errors import DeviceMemoryError
from gpu_restore.io.images import Image
from gpu_restore.pipeline.failures import attempt
from gpu_restore.pipeline.grid import fitted_tile
from gpu_restore.pipeline.inputs import public
from gpu_restore.pipeline.progress import Advance, bar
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

_SMALLEST_RETRY = 256


class Scan(NamedTuple):
    """What one image holds."""

    micrograph: Micrograph
    objects: pd.DataFrame
    cells: np.ndarray  # every id of its mask, in order; empty without one


def scan_images(
    micrographs: list[Micrograph], tile: int | None, runner: Runner, progress: bool
) -> tuple[list[Scan], dict[str, Record]]:
    """The scans of the images that could be read, and a record of every image."""
    sizes = [Window.whole(micrograph.image.shape).size for micrograph in micrographs]
    with (
        bar("Objects", sum(sizes), progress) as shown,
        ThreadPoolExecutor(runner.workers + 1) as drivers,
    ):

        def drive(micrograph: Micrograph, size: int) -> tuple[Scan | None, Record]:
            record = {"sample": micrograph.sample, "source": public(micrograph.image.source)}
            work = partial(_scan, micrograph, tile, runner, lambda s: shown.update(s * size))
            found, error = attempt(work)
            if found is None:
                return None, {**record, "status": "failed", "error": error}
            return found[0], {**record, "status": "done", **found[1]}

        try:
            results = list(drivers.map(drive, micrographs, sizes))
        except BaseException:
            runner.stopping.set()
            raise
        shown.update(shown.total - shown.n)
    records = {m.name: record for m, (_, record) in zip(micrographs, results, strict=True)}
    return [scan for scan, _ in results if scan], records


def read_plane(image: Image, channel: int, window: Window) -> np.ndarray:
    return image.read([channel], window)[0]


def _scan(
    micrograph: Micrograph, tile: int | None, runner: Runner, advance: Advance
) -> tuple[Scan, Record]:
    image, nuclear, mask = micrograph.image, micrograph.nuclear, micrograph.mask
    field = runner.call(
        survey_field,
        image.shape,
        partial(read_plane, image, micrograph.tagged),
        None if nuclear is None else partial(read_plane, image, nuclear),
        mask and partial(read_plane, mask, 0),
    )
    side = tile or runner.call(fitted_tile, runner.backend, image.shape, runner.workers, HALOS[0])
    while True:
        try:
            cores = list(tiles(image.shape, (side, side)))
            parts = runner.map(partial(_scan_tile, field, runner.backend), cores, advance)
            break
        except DeviceMemoryError:
            side //= 2
            if side < _SMALLEST_RETRY:
                raise
    objects = join_tiles([part for part, _ in parts])
    notes = []
    if any(part.too_long for part, _ in parts):
        notes.append(
            f"Objects over {MAX_SPAN} pixels long were left out; bin the image to keep them."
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
