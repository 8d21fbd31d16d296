"""A slide divided by its thresholds, as a pyramid with its labels."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from gpu_restore.backends.protocol import Map
from gpu_restore.io.exports.labels import RowsById
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.zarr_writer import create_image, create_labels, pyramid_levels
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.summary import by_sample_and_marker
from gpu_restore.markers.channel import Channel
from gpu_restore.qc.levelling import Levelling, level_cells
from gpu_restore.tma.regions import Region, locate
from gpu_restore.window import Window, tiles

CHUNK = 1024
DISPLAY = (0.0, 4.0)  # in thresholds
_BLOCK = 16  # pixels are placed in regions one by one only in blocks that a border crosses


def write_ome_zarr(results: ResultsFolder, slide: str, image: Image, path: Path, each: Map) -> None:
    """The cohort's markers as float32, in one order. NaN has no threshold; 0 is in no sample."""
    samples, markers = results.record(slide).samples, results.markers
    thresholds = by_sample_and_marker(results, "threshold").loc[samples].to_numpy(np.float32)
    levellings = [results.normalization.slides[slide].levellings.get(name) for name in samples]
    samples_at = _sample_finder(results, slide)
    labels = {
        kind: found for kind in ("cells", "nuclei") if (found := results.open_labels(slide, kind))
    }
    shape, chunks = image.shape, (min(CHUNK, image.shape[0]), min(CHUNK, image.shape[1]))
    pyramid = image.pixel_size, pyramid_levels(shape, CHUNK // 2)
    writer = create_image(path, shape, np.float32, markers, chunks, *pyramid, DISPLAY)
    id_type = labels["cells"].dtype
    label_writer = create_labels(path / "labels", shape, id_type, chunks, list(labels), *pyramid)

    def write(window: Window) -> None:
        planes = {kind: stored.read([0], window)[0] for kind, stored in labels.items()}
        for kind, plane in planes.items():
            label_writer.write(kind, window, plane)
        index = samples_at(window, planes["cells"])
        outside = np.less(index, 0)
        if outside.all():
            return
        for marker, plane in _marker_planes(image, results.channels(slide), markers, window):
            if any(levellings):
                plane = _levelled(levellings, markers[marker], plane, index, window)
            values = np.divide(plane, thresholds[:, marker][index], dtype=np.float32)
            if outside.any():
                values[outside] = 0
            writer.write(window, values[None], marker)

    # Large chunks of the source are taken whole; strips are shared through the reader's cache.
    height, width = (
        CHUNK * (-(-size // CHUNK) if size <= 4 * CHUNK else 1) for size in image.chunks[1:]
    )
    list(each(write, list(tiles(shape, (height, width)))))
    writer.finish(each)
    label_writer.finish(each)


def _marker_planes(
    image: Image, panel: Sequence[Channel], markers: list[str], window: Window
) -> Iterator[tuple[int, np.ndarray]]:
    """Each marker's number and pixels, which are NaN if the panel lacks it."""
    numbers = {channel.name: number for number, channel in enumerate(panel) if channel.marker}
    groups: dict[int, dict[int, int]] = {}  # channels that share their chunks are read together
    for marker, name in enumerate(markers):
        if name in numbers:
            groups.setdefault(numbers[name] // image.chunks[0], {})[marker] = numbers[name]
        else:
            yield marker, np.full(window.shape, np.nan, np.float32)
    for group in groups.values():
        yield from zip(group, image.read(list(group.values()), window), strict=True)


def _sample_finder(results: ResultsFolder, slide: str) -> Callable[[Window, np.ndarray], Any]:
    """From a window and its cells' labels to each pixel's place among the samples, or -1."""
    names, drawn = results.record(slide).samples, results.regions(slide)
    if len(names) == 1 and not drawn:
        return lambda window, cells: 0
    table = results.cells(slide, ["CellID", "Sample"])
    rows = RowsById(table["CellID"].to_numpy())
    of_row = pd.Index(names, dtype=object).get_indexer(table["Sample"].astype(object))
    # As WKB, since threads cannot share a prepared geometry.
    shapes = [(region.name, region.geometry.wkb) for region in drawn if region.name in names]
    of_region = np.array([*(names.index(name) for name, _ in shapes), -1])

    def samples_at(window: Window, cells: np.ndarray) -> np.ndarray:
        regions = [Region(name, shapely.from_wkb(shape)) for name, shape in shapes]
        index, inside = of_region[_rasterize(regions, window)], cells != 0
        # A cell across a border is whole in its own sample.
        index[inside] = of_row[rows.of(cells[inside], "The label image")]
        return index

    return samples_at


def _levelled(
    levellings: list[Levelling | None], marker: str, plane: np.ndarray, index: Any, window: Window
) -> np.ndarray:
    values = plane.reshape(-1, 1).astype(np.float32)
    xy = np.mgrid[window.slices].reshape(2, -1)[::-1].T
    level_cells(levellings, np.broadcast_to(index, plane.shape).ravel(), [marker], values, xy)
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
