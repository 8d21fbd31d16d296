"""Open images and masks in the formats that labs have. Nothing is ever written to them."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from gpu_restore.errors import InputError
from gpu_restore.io.lazy import LazyImage
from gpu_restore.io.paths import public
from gpu_restore.io.readers.arrays import ArrayImage
from gpu_restore.io.readers.image import Image
from gpu_restore.io.readers.mask import as_mask
from gpu_restore.io.readers.ome_zarr import MARKS, open_zarr

__all__ = ["Image", "default_name", "open_image", "open_mask"]

_SUFFIXES = re.compile(
    r"(?<=.)(\.(ome|zarr|tiff?|btf|tf[28]|qptiff|csv|tsv|txt|parquet|pq|h5ad|gz|bz2|xz|zst|zip))+$",
    re.IGNORECASE,
)


def open_image(source: Any) -> Image:
    """An OME-Zarr by path or URL, a TIFF, a folder of one TIFF per channel, or an array."""
    return _open(source, labels=None)


def open_mask(source: Any, shape: tuple[int, int], kind: str = "cells") -> Image:
    """The `cells` or `nuclei` of a slide of that shape, as one channel of unsigned ids."""
    return as_mask(_open(source, labels=kind), shape)


def default_name(source: Any) -> str:
    """A file's name without its format suffixes: `a.ome.tif` and `a.csv.gz` give `a`."""
    if not isinstance(source, str | os.PathLike):
        return "slide"
    text = os.fspath(source)
    path = Path(unquote(urlsplit(text).path) if "://" in text else os.path.abspath(text))  # noqa: PTH100
    name = _SUFFIXES.sub("", path.name) or "slide"
    if name.isdigit() and path.parent.suffix == ".zarr":  # one series of bioformats2raw
        return f"{default_name(path.parent)}_{name}"
    return name


def _open(source: Any, labels: str | None) -> Image:
    if isinstance(source, Image | LazyImage):
        return source.stored if isinstance(source, LazyImage) else source
    if not isinstance(source, str | os.PathLike):
        return _from_array(source)
    text = os.fspath(source)
    if "://" in text:
        name = public(text).rstrip("/")
        if re.search(r"tiff?$", name, re.IGNORECASE):
            raise InputError(f"{name}: only OME-Zarr is read by URL; download the TIFF first.")
        return open_zarr(text, labels)
    path = Path(os.path.abspath(Path(text).expanduser()))  # noqa: PTH100 (links keep their names)
    try:
        if any((path / mark).is_file() for mark in MARKS):
            return open_zarr(str(path), labels)
        from gpu_restore.io.readers.tiff import open_folder, open_tiff

        return open_folder(path) if path.is_dir() else open_tiff(path)
    except FileNotFoundError as error:
        raise InputError(f"{text} does not exist; check the path.") from error
    except OSError as error:
        raise InputError(f"{text} cannot be read: {error.strerror or error}.") from error


def _from_array(array: Any) -> Image:
    # A Zarr array in a folder is read as that folder: faster, and with its absent chunks known.
    root = getattr(getattr(array, "store", None), "root", None)
    if isinstance(root, Path) and hasattr(array, "shape"):
        return open_zarr(os.path.abspath(root / array.path))  # noqa: PTH100
    return ArrayImage(array)
