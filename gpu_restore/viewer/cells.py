"""The cells of one map: which of them each pixel shows, and their values."""

import math
from functools import cached_property, partial
from typing import Any

import numpy as np
import shapely

from gpu_restore.io.results.called import Called, cell_diameter, nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import read_column
from gpu_restore.pipeline.report.scenes import Scene, marks_of
from gpu_restore.positions import bounds, is_placed
from gpu_restore.report.packing import number
from gpu_restore.report.tissue import frame, paint
from gpu_restore.viewer.pixels import MOST_HALVINGS, SIDE, Tile
from gpu_restore.viewer.remember import made_once

_POINT_WIDTH = 24  # pixels at the finest level, for a table's cells
_FOR_CONTRAST = 20_000  # cells


class SceneCells:
    """A cell's number here is its place among the scene's rows."""

    def __init__(self, results: ResultsFolder, scene: Scene, called: Called) -> None:
        self.results, self.scene, self.called = results, scene, called
        self.rows, self.image = scene.rows(called), results.record(scene.slide).image
        self.is_usable = called.excluded.codes[self.rows] < 0
        xy = np.full((len(called.clusters), 2), np.nan) if called.xy is None else called.xy
        self.xy = xy[self.rows]
        self.origin, self.size, self.diameter = np.zeros(2), np.ones(2), 1.0
        self.has_map = bool(self.image or is_placed(self.xy).any())
        if self.image:
            self.xy += 0.5  # a position counts from the middle of the first pixel
            self.size = np.array(self.image.shape[::-1], float)
            self.diameter = cell_diameter(self._column("Area"))
        elif self.has_map:
            self.origin, self.size, self.diameter = frame(self.xy[is_placed(self.xy)])
        self.unit = 1.0 if self.image else self.diameter / _POINT_WIDTH
        self.top = max(0, math.ceil(math.log2(self.size.max() / self.unit / SIDE)))
        self._labels = made_once(2)(partial(results.open_labels, scene.slide))
        self.values = made_once(2)(self._values)
        self.owners, self.means = made_once(32)(self._owners), made_once(5)(self._means)

    @cached_property
    def described(self) -> dict[str, Any]:
        boxes = {}
        for sample in self.scene.samples:
            xy = self.xy[self.called.members[sample]] if self.scene.is_whole_slide else self.xy
            if len(xy := xy[is_placed(xy)]):
                corner, size = bounds(xy)
                boxes[sample] = [*(corner - self.diameter), *(size + 2 * self.diameter)]
        slide, record = self.scene.slide, self.results.record(self.scene.slide)
        is_in_micrometres = record.table and record.table.in_micrometres
        return {
            **{"slide": slide, "sample": "" if self.scene.is_whole_slide else self.scene.name},
            "micrometres": 1 if is_in_micrometres else record.pixel_size,  # in a unit of the map
            "pixels": record.pixels_per_unit or 1,  # in that unit too
            "hasNuclei": bool(self._labels("nuclei") and len(self.rows)),
            "suspects": self._suspects(),
            "box": [*self.origin, *self.size] if self.has_map else None,
            **{"unit": self.unit, "top": self.top, "diameter": self.diameter, "boxes": boxes},
            "samples": self.called.samples.names,
            "channels": [c.name for c in self.results.channels(slide)] if self.image else [],
            "nuclear": nuclear_channel(self.results, slide),
            "marks": marks_of(self.results, self.scene, self.called),
        }

    def _suspects(self) -> list[dict[str, Any]]:
        """Each piece by itself, the largest first."""
        regions = self.results.regions(self.scene.slide, "suspects")
        parts = shapely.get_parts([r.geometry for r in regions if r.name in self.scene.samples])
        # They were drawn round positions, which count from the middle of the first pixel.
        parts = shapely.transform(parts, lambda xy: xy + 0.5 * bool(self.image))
        return [part.__geo_interface__ for part in sorted(parts, key=lambda part: -part.area)]

    def codes(self) -> np.ndarray:
        """Each cell's sample, then each one's type, then zone; -1 for none, or if left out."""
        columns = self.called.samples, self.called.types, self.called.zones
        codes = [column.codes[self.rows] for column in columns]
        return np.where(self.is_usable, codes, -1).astype("<i2")

    def _values(self, marker: str) -> np.ndarray:
        """In 64 bits, since fewer would put some cells on the other side of their gate."""
        return self.results.judged(self.scene.slide, self.rows, [marker])[:, 0].astype("<f8")

    def contrast(self, channel: int) -> list[float]:
        """Black and white to start with, from the usable cells' means."""
        usable = np.flatnonzero(self.is_usable)
        means = self.means(channel)[usable[:: 1 + len(usable) // _FOR_CONTRAST]]
        if not len(means := means[np.isfinite(means)]):
            return [0.0, 1.0]
        dim, usual, bright = np.quantile(means, [0.02, 0.5, 0.995]).tolist()
        black = dim - 0.2 * abs(dim)
        # Without a floor, a channel with no stained cell would show its noise as bright.
        return [black, black + (max(1.6 * (bright - black), 3 * (usual - black)) or 1.0)]

    def draft(self, channel: int, tile: Tile) -> np.ndarray:
        """A stand-in for pixels that are not read yet: every cell in its mean."""
        return self.means(channel)[self.owners(tile)]

    def cell(self, place: int) -> dict[str, Any]:
        results, called = self.results, self.called
        slide, row = self.scene.slide, self.rows[[place]]
        sample, kind, zone, excluded = (
            next(iter(coded.counts(row)), "")
            for coded in (called.samples, called.types, called.zones, called.excluded)
        )
        levelling = results.normalization.slides[slide].levellings.get(sample)
        others = [channel.name for channel in results.channels(slide) if channel.dna][:1]
        others += ["Area"] * bool(self.image)
        measured = results.numbers(slide, others, row)[0]
        return {
            "others": list(zip(others, map(number, measured), strict=True)),
            "place": [number(along) for along in self.xy[place]],
            "levelled": [bool(levelling and levelling.described(m)) for m in results.markers],
            "id": str(self._ids[row[0]]),
            **{"sample": sample, "type": kind, "zone": zone, "excluded": excluded},
            "cluster": int(called.clusters[row[0]]),
            "values": [number(value) for value in results.judged(slide, row)[0]],
        }

    def _means(self, channel: int) -> np.ndarray:
        """With one more at the end, for the pixels that show no cell."""
        name = self.results.channels(self.scene.slide)[channel].name
        return np.append(self._column(name), np.nan).astype(np.float32)

    def _owners(self, tile: Tile) -> np.ndarray:
        """The cell that each pixel shows, or -1: by its outline when near, else as a disc."""
        if self._labels("cells") and tile.level <= MOST_HALVINGS and len(self.rows):
            return self.outlined("cells", tile)
        pixel = self.unit * 2**tile.level
        radius = self.diameter / pixel / 2
        rim = math.ceil(radius) + 1
        x, y = ((self.xy[:, i] - self.origin[i]) / pixel - SIDE * tile[1 + i] for i in (0, 1))
        (near,) = np.nonzero((x > -rim) & (x < SIDE + rim) & (y > -rim) & (y < SIDE + rim))
        owner = paint(np.c_[x[near], y[near]] + rim, radius, (SIDE + 2 * rim,) * 2)
        return np.append(near, -1).astype(np.int32)[owner[rim:-rim, rim:-rim]]

    def outlined(self, kind: str, tile: Tile) -> np.ndarray:
        """The cell that each pixel shows, or -1, by the label image of "cells" or "nuclei"."""
        if not (image := self._labels(kind)) or tile.level > MOST_HALVINGS or not len(self.rows):
            raise LookupError("no outlines")
        step, ids = 1 << tile.level, self._ids  # the table of an image is sorted by them
        labels = image.read([0], tile.window(image.shape))[0, step // 2 :: step, step // 2 :: step]
        places = np.searchsorted(ids, labels.astype(ids.dtype)).clip(max=len(ids) - 1)
        found = np.where(ids[places] == labels, places, -1).astype(np.int32)
        return np.pad(found, [(0, SIDE - size) for size in found.shape], constant_values=-1)

    def _column(self, name: str) -> np.ndarray:
        return self.results.numbers(self.scene.slide, [name], self.rows)[:, 0]

    @cached_property
    def _ids(self) -> np.ndarray:
        return read_column(self.results.table_path("cells", self.scene.slide), "CellID").to_numpy()
