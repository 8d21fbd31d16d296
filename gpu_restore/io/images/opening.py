"""Open images and masks in the formats that labs have. Nothing is ever written to them."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from gpu_restore.errors import InputError
from gpu_restore.io.images import imc, mask_files
from gpu_restore.io.images.arrays import open_array
from gpu_restore.io.images.axes import NAME_PLANES, NoSlide
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.lazy import LazyImage
from gpu_restore.io.images.mask import Mask, as_mask, find_planes
from gpu_restore.io.images.ome_zarr import is_zarr, open_zarr
from gpu_restore.io.images.scenes import is_scene, open_scene
from gpu_restore.io.paths import local_path, public
from gpu_restore.io.sheets.markers import read_markers
from gpu_restore.io.sheets.panel import make_panel
from gpu_restore.markers.channel import Channel

_SUFFIXES = re.compile(
    r"(?<=.)(\.(ome|zarr|tiff?|btf|tf[28]|qptiff|csv|tsv|txt|parquet|pq|h5ad|fcs|xls[xm]?|ods|mcd|czi|lif|nd2|companion|gz|bz2|xz|zst|zip))+$",
    re.IGNORECASE,
)


def open_image(source: Any, planes: int | None = None, level: int = 0) -> Image:
    """An OME-Zarr by path or URL, a file or one of its scenes, a folder of TIFFs, or an array.

    `planes` is the number of channels that the user has named; see `find_frames`. A `level` is a
    smaller copy in the file's pyramid, or the smallest that it has.
    """
    return _open(source, None, planes, level=level)


def open_with_panel(
    source: Any, markers: Any, exclude: Sequence[str] = ()
) -> tuple[Image, list[Channel]]:
    """An image and its channels, as the user's `markers` name them or else as the file does."""
    listing = None if markers is None else read_markers(markers)
    image = open_image(source, listing and len(listing.channels))
    return image, make_panel(image.channels, listing, exclude, image.source)


def open_mask(source: Any, shape: tuple[int, int], kind: str = "cells") -> Mask:
    """The `cells` or `nuclei` of a slide of that shape, as one channel of unsigned ids."""
    try:
        return as_mask(_open(source, kind, None, shape), shape, kind)
    except NoSlide as error:
        raise InputError(error.with_flags.removesuffix(NAME_PLANES)) from None


def nuclei_beside(cells: Mask) -> Mask | None:
    """The nuclei in another plane of the file that holds the cells, if it has them."""
    has_nuclei = len(cells.image.channels) > 1 and "nuclei" in find_planes(cells.image)
    return as_mask(cells.image, cells.shape, "nuclei") if has_nuclei else None


def default_name(source: Any) -> str:
    """A file's name without its format suffixes: `a.ome.tif` and `a.csv.gz` give `a`."""
    if not isinstance(source, str | os.PathLike):
        return "slide"
    text = os.fspath(source)
    path = Path(unquote(urlsplit(text).path) if "://" in text else os.path.abspath(text))  # noqa: PTH100
    name = _SUFFIXES.sub("", path.name) or "slide"
    if name.isdigit() and (path.parent.suffix.lower() == ".zarr" or is_scene(path)):
        return f"{default_name(path.parent)}_{name}"
    return name


def _open(
    source: Any,
    labels: str | None,
    planes: int | None,
    shape: tuple[int, int] | None = None,
    level: int = 0,
) -> Image:
    if isinstance(source, Image | LazyImage):
        return source.stored if isinstance(source, LazyImage) else source
    # A Zarr array in a folder is read as that folder: faster, and with its absent chunks known.
    root = getattr(getattr(source, "store", None), "root", None)
    if isinstance(root, Path) and hasattr(source, "shape"):
        source = root / source.path
    if not isinstance(source, str | os.PathLike):
        return open_array(source, planes)
    text = os.fspath(source)
    if "://" in text:
        name = public(text).rstrip("/")
        if re.search(r"tiff?$", name, re.IGNORECASE):
            raise InputError(f"{name}: only OME-Zarr is read by URL; download the TIFF first.")
        return open_zarr(text, labels, planes, level)
    path = Path(os.path.abspath(local_path(text)))  # noqa: PTH100 (links keep their names)
    try:
        if is_zarr(path):
            return open_zarr(str(path), labels, planes, level)
        if imc.is_imc_text(path):
            return imc.open_imc_text(path)
        if shape and (suffix := path.suffix.lower()) in (".geojson", ".json"):
            return mask_files.Outlines(path, shape)
        if shape and suffix in (".png", ".npy"):
            return (mask_files.open_png if suffix == ".png" else mask_files.open_npy)(path)
        from gpu_restore.io.images.tiff_folder import open_folder

        return open_folder(path, planes) if path.is_dir() else open_scene(path, planes, level)
    except FileNotFoundError as error:
        raise InputError(f"{text} does not exist; check the path.") from error
    except OSError as error:
        raise InputError(f"{text} cannot be read: {error.strerror or error}.") from error
