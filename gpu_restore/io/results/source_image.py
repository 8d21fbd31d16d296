"""The image that a finished slide was measured in: finding it again, and reading it as then."""

import copy
from collections.abc import Callable
from pathlib import Path

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.arrays import IN_MEMORY
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.despiked import despiked
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.images.scenes import is_scene
from gpu_restore.io.results.records import FromImage, SlideRecord
from gpu_restore.io.tables.cell_files import read_values
from gpu_restore.window import Window

_CELL_REACH = 256  # pixels from a centroid, within which nearly any cell lies whole


def find_image(
    record: SlideRecord,
    measured: FromImage,
    places: list[str],
    fits: Callable[[Image, Image], bool],
) -> Image:
    """`as_measured`, from the first place that still holds it. `fits` gets both forms of it."""
    slide = record.name
    if places == [IN_MEMORY]:
        raise InputError(f"{slide} was an array in memory; open Results(path, {{slide: array}}).")
    present = [place for place in places if Path(place).exists() or is_scene(Path(place))]
    for place in dict.fromkeys(present or places[:1]):
        stored = open_image(place, len(record.channels))
        if stored.shape == tuple(measured.shape) and len(stored.channels) == len(record.channels):
            image = as_measured(stored, record, measured)
            if fits(stored, image):
                return image
    raise InputError(
        f"{(present or places)[0]} has changed since {slide} was measured, or was copied without "
        "its file times; give the run's command again."
    )


def as_measured(image: Image, record: SlideRecord, measured: FromImage) -> Image:
    if (*image.shape, len(image.channels)) != (*measured.shape, len(record.channels)):
        raise InputError(f"{image.source} is not the image that {record.name} was measured in.")
    image = copy.copy(
        despiked(subtract_background(image, record.channels), measured.hot_pixels.limits)
    )
    image.describe([channel.name for channel in record.channels], measured.pixel_size)
    return image


def gives_stored_means(image: Image, labels: Image | None, table: Path) -> bool:
    """Whether an image, `as_measured`, still has the means of a few cells in the cell table."""
    names = image.channels
    cells = read_values(table, ["CellID", "Area", "Y_centroid", "X_centroid", *names])
    for cell, area, y, x, *means in cells[:: 1 + len(cells) // 8]:
        window = Window(int(y), int(y), int(x), int(x)).grow(_CELL_REACH, image.shape)
        inside = labels is not None and labels.read([0], window)[0] == cell
        if np.count_nonzero(inside) == area:
            pixels = np.ma.masked_invalid(image.read(range(len(names)), window)[:, inside])
            found = pixels.mean(axis=1, dtype=float).filled(np.nan)
            if not np.allclose(found, means, rtol=1e-9, atol=0, equal_nan=True):
                return False
    return True
