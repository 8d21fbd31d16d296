"""A slide divided by its thresholds, as a pyramid with its labels."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from gpu_restore.backends.protocol import Map
from gpu_restore.io.exports.labels import RowsById
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.zarr_writer import (
    ImageWriter,
    LabelWriter,
    create_image,
    create_labels,
    pyramid_levels,
)
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.qc.levelling import Levelling, level_cells
from gpu_restore.tma.regions import Region, locate
from gpu_restore.window import Window, tiles

CHUNK = 1024
DISPLAY = (0.0, 4.0)  # in thresholds
_BLOCK = 16  # pixels are placed in regions one by one only in blocks that a border crosses


@dataclass(frozen=True)
class _Samples:
    """Which of a slide's several samples each pixel is in."""

    names: list[str]
    regions: list[tuple[str, bytes]]  # as WKB, since threads cannot share a prepared geometry
    rows: RowsById
    of_row: np.ndarray

    def at(self, window: Window, cells: np.ndarray) -> np.ndarray:
        """An index into `names`, or -1. A cell across a border is whole in its own sample."""
        regions = [Region(name, shapely.from_wkb(shape)) for name, shape in self.regions]
        numbers = np.array([*(self.names.index(region.name) for region in regions), -1])
        index = numbers[_rasterize(regions, window)]
        inside = cells != 0
        index[inside] = self.of_row[self.rows.of(cells[inside], "The label image")]
        return index


@dataclass(frozen=True)
class _Export:
    image: Image
    channels: list[int | None]  # of each marker of the cohort, if this slide has it
    thresholds: np.ndarray  # samples by markers
    markers: list[str]
    levellings: list[Levelling | None]  # by sample
    samples: _Samples | None  # None if the slide is one sample
    labels: dict[str, Image]
    writer: ImageWriter
    label_writer: LabelWriter


def write_ome_zarr(results: ResultsFolder, slide: str, image: Image, path: Path, each: Map) -> None:
    """The cohort's markers as float32, in one order. NaN has no threshold; 0 is in no sample."""
    record, markers = results.record(slide), results.markers
    wide = results.thresholds.pivot(index="sample", columns="marker", values="threshold")
    thresholds = wide.reindex(index=record.samples, columns=markers).to_numpy(np.float32)
    numbers = {c.name: number for number, c in enumerate(results.channels(slide)) if c.marker}
    labels = {
        kind: found for kind in ("cells", "nuclei") if (found := results.open_labels(slide, kind))
    }
    shape, chunks = image.shape, (min(CHUNK, image.shape[0]), min(CHUNK, image.shape[1]))
    pyramid = image.pixel_size, pyramid_levels(shape, CHUNK // 2)
    export = _Export(
        image,
        [numbers.get(marker) for marker in markers],
        thresholds,
        markers,
        [results.normalization.slides[slide].levellings.get(name) for name in record.samples],
        _samples(results, slide),
        labels,
        create_image(path, shape, np.float32, markers, chunks, *pyramid, DISPLAY),
        create_labels(
            path / "labels", shape, labels["cells"].dtype, chunks, list(labels), *pyramid
        ),
    )
    # Large chunks of the source are taken whole; strips are shared through the reader's cache.
    height, width = (
        CHUNK * (-(-size // CHUNK) if size <= 4 * CHUNK else 1) for size in image.chunks[1:]
    )
    list(each(partial(_write, export), list(tiles(shape, (height, width)))))
    export.writer.finish(each)
    export.label_writer.finish(each)


def _samples(results: ResultsFolder, slide: str) -> _Samples | None:
    names, regions = results.record(slide).samples, results.regions(slide)
    if len(names) == 1 and not regions:
        return None
    cells = results.cells(slide, ["CellID", "Sample"])
    shapes = [(region.name, region.geometry.wkb) for region in regions if region.name in names]
    of_row = pd.Index(names, dtype=object).get_indexer(cells["Sample"].astype(object))
    return _Samples(names, shapes, RowsById(cells["CellID"].to_numpy()), of_row)


def _write(export: _Export, window: Window) -> None:
    planes = {kind: labels.read([0], window)[0] for kind, labels in export.labels.items()}
    for kind, plane in planes.items():
        export.label_writer.write(kind, window, plane)
    index = 0 if export.samples is None else export.samples.at(window, planes["cells"])
    outside = np.less(index, 0)
    if outside.all():
        return
    groups: dict[int, list[tuple[int, int]]] = {}  # markers whose channels share their chunks
    for marker, channel in enumerate(export.channels):
        if channel is None:
            blank = np.where(outside, 0, np.full(window.shape, np.nan, np.float32))
            export.writer.write(window, blank[None], marker)
        else:
            groups.setdefault(channel // export.image.chunks[0], []).append((marker, channel))
    for group in groups.values():
        block = export.image.read([channel for _, channel in group], window)
        for (marker, _), plane in zip(group, block, strict=True):
            if any(export.levellings):
                plane = _levelled(export, export.markers[marker], plane, index, window)
            values = np.divide(plane, export.thresholds[:, marker][index], dtype=np.float32)
            if outside.any():
                values[outside] = 0
            export.writer.write(window, values[None], marker)


def _levelled(
    export: _Export, marker: str, plane: np.ndarray, index: Any, window: Window
) -> np.ndarray:
    values = plane.reshape(-1, 1).astype(np.float32)
    xy = np.mgrid[window.slices].reshape(2, -1)[::-1].T
    level_cells(
        export.levellings, np.broadcast_to(index, plane.shape).ravel(), [marker], values, xy
    )
    return values.reshape(plane.shape)


def _rasterize(regions: list[Region], window: Window) -> np.ndarray:
    """The region of each pixel, or -1."""
    y, x = np.mgrid[window.y0 : window.y1 : _BLOCK, window.x0 : window.x1 : _BLOCK]
    blocks = shapely.STRtree(shapely.box(x, y, x + _BLOCK, y + _BLOCK).ravel())
    borders = np.array([region.geometry.boundary for region in regions], object)
    crossed = np.zeros(x.size, bool)
    crossed[blocks.query(borders, "intersects")[1]] = True

    def pixels(values: np.ndarray) -> np.ndarray:
        spread = values.reshape(x.shape).repeat(_BLOCK, 0).repeat(_BLOCK, 1)
        return spread[: window.shape[0], : window.shape[1]]

    index = pixels(locate(regions, x.ravel(), y.ravel()))
    rows, columns = np.nonzero(pixels(crossed))
    index[rows, columns] = locate(regions, columns + window.x0, rows + window.y0)
    return index
