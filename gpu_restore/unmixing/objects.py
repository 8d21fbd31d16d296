"""Find an image's objects tile by tile, with the same result whatever the tiles."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.objects import BORDER, CLEAR, DNA, FRAME, INSIDE, SKELETON, TALLY
from gpu_restore.unmixing.features import FEATURES, nucleus_distance, shape_features
from gpu_restore.unmixing.levels import Levels, Reader, find_levels
from gpu_restore.window import Window

MIN_SIZE = 5  # pixels
MAX_SPAN = 1024  # pixels; a longer object is left out, which bounds the halo and the tallies

HALOS = (64, 256, MAX_SPAN + 2 * FRAME)  # tried in turn, until the tile's objects are seen whole


class Plane(NamedTuple):
    """One channel of an image."""

    read: Reader
    levels: Levels


@dataclass(frozen=True)
class Field:
    """An image to find objects in. With `cells`, objects are cut where two cells meet."""

    shape: tuple[int, int]
    tagged: Plane
    nuclear: Plane | None = None
    cells: Reader | None = None


class TileObjects(NamedTuple):
    """What begins in one tile: an object belongs to the tile that holds its first pixel."""

    objects: dict[str, np.ndarray]
    nuclei: dict[str, np.ndarray] | None
    too_long: bool  # some object was left out for its length


def open_field(
    shape: tuple[int, int], tagged: Reader, nuclear: Reader | None, cells: Reader | None = None
) -> Field:
    dna = Plane(nuclear, find_levels(nuclear, shape, organelles=False)) if nuclear else None
    return Field(shape, Plane(tagged, find_levels(tagged, shape)), dna, cells)


def tile_objects(field: Field, core: Window, backend: Backend) -> TileObjects:
    xp = backend.device.xp
    found = _locate(field, field.tagged, core, backend, local=True)
    marks, mask = found.marks, found.marks > 0
    interior = mask[:-2, 1:-1] & mask[2:, 1:-1] & mask[1:-1, :-2] & mask[1:-1, 2:]
    marks |= (mask & ~xp.pad(interior, 1)) * np.uint8(BORDER)
    marks |= backend.objects.thin(mask) * np.uint8(SKELETON)
    nuclei = None
    if field.nuclear:
        read, levels = field.nuclear
        stained = levels.quantize(read(found.window), backend) > levels.cut
        marks |= xp.pad(stained, FRAME) * np.uint8(DNA)
        nuclei = _tally(_locate(field, field.nuclear, core, backend, local=False), backend)
    tally = _tally(found, backend)
    objects: dict[str, np.ndarray] = {
        name: tally[name] for name in ("first", "CellID") if name in tally
    }
    objects |= {"X_centroid": tally["centre_x"], "Y_centroid": tally["centre_y"]}
    objects |= shape_features(tally)
    objects["fluorescence"] = tally["light"] * field.tagged.levels.step
    if field.nuclear:
        objects["dna_overlap"] = tally["dna"] / tally["size"]
    return TileObjects(objects, nuclei, found.too_long)


def join_tiles(parts: Sequence[TileObjects]) -> pd.DataFrame:
    """One row for each object of an image, in raster order."""
    table = _stack([part.objects for part in parts])
    if found := [part.nuclei for part in parts if part.nuclei]:
        nuclei = _stack(found)
        table["nucleus_distance"] = nucleus_distance(
            table[["Y_centroid", "X_centroid"]].to_numpy(),
            nuclei[["centre_y", "centre_x"]].to_numpy(),
            nuclei["size"].to_numpy(),
        )
        if nuclei.empty:
            table["dna_overlap"] = np.nan
    order = ("CellID", "X_centroid", "Y_centroid", *FEATURES, "fluorescence")
    return table[[name for name in order if name in table]]


def _stack(parts: Sequence[dict[str, np.ndarray]]) -> pd.DataFrame:
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    return pd.DataFrame(columns).sort_values("first", ignore_index=True)


class _Found(NamedTuple):
    """The images hold `window` and a frame; `boxes` are those of the tile's own objects."""

    window: Window
    levels: Array
    marks: Array
    labels: Array
    boxes: np.ndarray
    cells: np.ndarray | None
    too_long: bool


def _locate(field: Field, plane: Plane, core: Window, backend: Backend, local: bool) -> _Found:
    """Label a tile's objects. Nuclei are not `local`: they need only the global threshold."""
    device, ops, cut = backend.device, backend.objects, plane.levels.cut
    for halo in HALOS:
        window = core.grow(halo, field.shape)
        levels = plane.levels.quantize(plane.read(window), backend)
        levels = device.xp.pad(levels, FRAME, mode="symmetric")
        if local:
            marks = ops.outline(levels, cut, plane.levels.margin)
        else:
            above = levels[FRAME:-FRAME, FRAME:-FRAME] > cut
            marks = device.xp.pad(above, FRAME) * np.uint8(INSIDE | CLEAR)
        cells = None
        if field.cells:
            cells = np.pad(field.cells(window), FRAME)
            marks *= device.to_device(_within_one_cell(cells, device.to_host(marks) > 0))
        # Near the window's edge the local mean is wrong, unless the image ends there too.
        sound = core.grow(halo - FRAME, field.shape)
        framed = window.widen(FRAME)
        inside = device.xp.zeros(marks.shape, bool)
        inside[sound.within(framed)] = True
        marks *= inside
        labels, count = ops.label(marks > 0)
        boxes = device.to_host(ops.boxes(labels, count))

        y, x = np.divmod(boxes[:, 0], labels.shape[1])
        y, bottom = y + framed.y0, boxes[:, 1] + framed.y0
        x, left, right = x + framed.x0, boxes[:, 2] + framed.x0, boxes[:, 3] + framed.x0
        own = (core.y0 <= y) & (y < core.y1) & (core.x0 <= x) & (x < core.x1)
        fits = np.maximum(bottom - y, right - left) < MAX_SPAN
        cut_off = (bottom == sound.y1 - 1) & (sound.y1 < field.shape[0])
        cut_off |= (right == sound.x1 - 1) & (sound.x1 < field.shape[1])
        cut_off |= (left == sound.x0) & (sound.x0 > 0)
        if not (own & fits & cut_off).any():
            break
    return _Found(window, levels, marks, labels, boxes[own & fits], cells, (own & ~fits).any())


def _within_one_cell(cells: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The mask inside cells, less a line of pixels wherever it runs from one into another."""
    mask = mask & (cells != 0)
    kept = mask.copy()
    here = np.s_[1:, 1:-1]
    for earlier in (np.s_[1:, :-2], np.s_[:-1, :-2], np.s_[:-1, 1:-1], np.s_[:-1, 2:]):
        kept[here] &= ~mask[earlier] | (cells[earlier] == cells[here])
    return kept


def _tally(found: _Found, backend: Backend) -> dict[str, np.ndarray]:
    """The tallies of the objects that are neither specks nor noise, and their places."""
    boxes = backend.device.to_device(found.boxes)
    sums = backend.objects.tally(found.labels, found.marks, found.levels, boxes)
    tally = dict(zip(TALLY, backend.device.to_host(sums).T, strict=True))
    y, x = np.divmod(found.boxes[:, 0].astype(np.int64), found.labels.shape[1])
    if found.cells is not None:
        tally["CellID"] = found.cells[y, x]
    y0, x0 = found.window.y0 - FRAME, found.window.x0 - FRAME
    tally["first"] = (y + y0) << 32 | (x + x0)
    tally["centre_y"] = y + y0 + tally["light_y"] / tally["light"]
    tally["centre_x"] = found.boxes[:, 2] + x0 + tally["light_x"] / tally["light"]
    real = (tally["size"] >= MIN_SIZE) & (tally["clear"] > 0)
    return {name: column[real] for name, column in tally.items()}
