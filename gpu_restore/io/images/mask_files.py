"""Formats that only masks come in: PNG, NumPy's `.npy`, and QuPath's cells as GeoJSON."""

import re
import struct
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import Axes, find_axes, guess_letters
from gpu_restore.io.images.image import Image, damaged
from gpu_restore.io.images.raw import Raw, Uncompressed
from gpu_restore.io.images.whole import Whole
from gpu_restore.window import Window

_PNG_HEADER = struct.Struct(">8s8xIIBB")  # signature, width, height, bits and kind of colour
_GREY = 0


def open_png(path: Path) -> Image:
    with path.open("rb") as file:
        signature, width, height, bits, colour = _PNG_HEADER.unpack(
            file.read(_PNG_HEADER.size).ljust(_PNG_HEADER.size)
        )
    if not signature.startswith(b"\x89PNG"):
        raise damaged(path, "it does not start as a PNG does")
    if colour != _GREY or bits < 8:
        raise InputError(
            f"{path} holds colours, not ids; save the labels as a 16-bit grey PNG, or as a TIFF."
        )
    return Whole(str(path), path, (1, height, width), f"u{bits // 8}", partial(_read_png, path))


def open_npy(path: Path) -> Image:
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        if not re.search("pickle|Python objects", str(error)):
            raise damaged(path, f"it is cut short ({error})") from None
        raise InputError(
            f"{path} is no plain array of labels. Cellpose's _seg.npy is a pickle, which is not "
            "safe to open; give the PNG or TIFF of its masks."
        ) from None
    axes, shape = find_axes(guess_letters(array.shape), array.shape, str(path)), array.shape
    if np.isfortran(array):
        axes = Axes._make(None if axis is None else array.ndim - 1 - axis for axis in axes)
        shape = shape[::-1]
    return Uncompressed(str(path), path, Raw(array.offset, shape, array.dtype, axes))


class Outlines(Image):
    """QuPath's cells, numbered from 1 in the file's order and painted as they are read."""

    def __init__(self, path: Path, shape: tuple[int, int]) -> None:
        import shapely

        self.path, planes = path, _shapes(path)
        super().__init__(str(path), (len(planes), *shape), np.uint32, (1, 1, 1))
        self.cache.get(self.token, lambda: planes)
        self.describe(["cells", "nuclei"][: len(planes)], None)
        *_, right, bottom = shapely.total_bounds(planes[0].geometries)
        if right > shape[1] + 2 or bottom > shape[0] + 2:
            raise InputError(
                f"{path} has cells beyond an image of shape {shape}; give that image's."
            )

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        import shapely

        planes = self.cache.get(self.token, partial(_shapes, self.path))
        for slot, channel in wanted.items():
            out[slot] = 0
            tree = planes[channel]
            touching = tree.query(shapely.box(window.x0, window.y0, window.x1, window.y1))
            for index in np.sort(touching):
                # A copy, since testing points prepares a geometry, which threads cannot share.
                outline = shapely.from_wkb(tree.geometries[index].wkb)
                x0, y0, x1, y1 = map(int, outline.bounds)
                box = Window(y0, y1 + 1, x0, x1 + 1).clip(window)
                y, x = np.ogrid[box.slices]
                shapely.prepare(outline)
                # In QuPath a pixel's middle lies half a pixel from its corner.
                inside = shapely.contains_xy(outline, x + 0.5, y + 0.5)
                out[slot][box.within(window)][inside] = index + 1


def _shapes(path: Path) -> list[Any]:
    """A search tree of the cells, and one of their nuclei if they have any."""
    import shapely

    from gpu_restore.io.sheets.regions import area_of, kind_of, read_features

    features = read_features(path)
    cells = [each for each in features if kind_of(each) in ("cell", "detection")]
    cells = cells or [
        each for each in features if kind_of(each) not in ("annotation", "tmacore", "tile", "root")
    ]
    if not cells:
        raise InputError(
            f"{path} holds no cells; export QuPath's detections, or give it as --regions."
        )
    planes = [
        [each.get("geometry", each) for each in cells],
        [each.get("nucleusGeometry") for each in cells],
    ]
    return [
        shapely.STRtree([area_of(each, str(path)) for each in plane])
        for plane in planes
        if any(plane)
    ]


def _read_png(path: Path) -> np.ndarray:
    from imagecodecs import png_decode

    return png_decode(path.read_bytes())[None]
