"""Open a TIFF of any flavour."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import tifffile

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import choose_scene, find_axes, find_frames, guess_letters
from gpu_restore.io.images.image import Image, damaged, is_generic
from gpu_restore.io.images.ome_zarr import SIDE_IMAGE
from gpu_restore.io.images.raw import Raw, Uncompressed
from gpu_restore.io.images.stack import Stack
from gpu_restore.io.images.tiff_checks import check_file, check_page, quietly
from gpu_restore.io.images.tiff_metadata import (
    companion_of,
    describe,
    first_file_of,
    require_few_planes,
    stored_pages,
)
from gpu_restore.io.images.tiff_pages import Page, RowPages

_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def open_tiff(
    path: Path, planes: int | None = None, level: int = 0, scene: int | None = None
) -> Stack:
    """`planes` is the number of channels that the user has named, if any."""
    with _opened(path) as (file, logged):
        check_file(str(path), file, logged)
        scenes = _scenes(file)
        chosen = scenes[choose_scene(path, range(1, len(scenes) + 1), scene) - 1]
        source = str(path / str(scene or ""))
        about = describe(file, chosen)
        held = sum(_planes_held(series) for series in chosen)
        lost = any(page is None for page in stored_pages(chosen[0]))
        if about.samples and (held < about.samples or lost):
            raise damaged(source, f"it declares {about.samples} planes and holds {held}")
        levels = [series.levels[: level + 1][-1] for series in chosen]
        image = Stack(source, [part for each in levels for part in _parts(source, each, planes)])
        image.describe(about.names, about.pixel_size)
    return image


def tiff_scenes(path: Path) -> dict[int, Path]:
    """The file in which each scene of an OME-TIFF begins, by the scene's number.

    There are none if each is one plane, as one slide's channels may be.
    """
    with suppress(InputError), _opened(path) as (file, _):  # opening it will say what is wrong
        if file.is_ome and any(_planes_held(series) > 1 for series in file.series):
            pages = (next(p for p in own[0].pages if p is not None) for own in _scenes(file))
            return {n: Path(p.parent.filehandle.path).resolve() for n, p in enumerate(pages, 1)}
    return {}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, list[str]]]:
    source = str(path)
    try:
        path = first_file_of(path) if path.suffix.lower() == ".ome" else path
        with path.open("rb") as raw:
            # Olympus's .vsi is a TIFF, but of previews only.
            if raw.read(4) not in _MAGIC or path.suffix.lower() == ".vsi":
                raise InputError(
                    f"{source} is neither a TIFF nor another format that is read here; "
                    "convert it to OME-Zarr with bioformats2raw, or to OME-TIFF with bfconvert."
                )
        with quietly() as logged, tifffile.TiffFile(path, omexml=companion_of(path)) as file:
            require_few_planes(source, file)
            yield file, logged
    except InputError:
        raise
    except (ValueError, LookupError, RuntimeError, TypeError, struct.error, ParseError) as error:
        raise damaged(source, f"its headers do not parse ({error})") from error


def _scenes(file: Any) -> list[list[Any]]:
    """For each scene, the series that hold its channels: no label, thumbnail or pyramid level."""
    if file.is_qpi:
        return [file.series[:1]]
    first, *others = [s for s in file.series if not SIDE_IMAGE.fullmatch(s.name)] or file.series
    found = [first]
    for series in others:
        if not any(_is_preview(file, series, slide) for slide in found):
            found.append(series)
    size = first.keyframe.imagelength * first.keyframe.imagewidth
    # Writing planes one by one makes a series of each.
    if all(s.shape == first.shape and s.size == size for s in found) and first.kind != "ome":
        return [found]
    return [[series] for series in found]


def _is_preview(file: Any, series: Any, of: Any) -> bool:
    """Whether a series is a smaller copy of a slide, or a photograph beside it."""
    page, slide = series.keyframe, of.keyframe
    scale = slide.imagewidth / page.imagewidth
    # With all the slide's planes it is a level of its pyramid, whose scale is whole; or a scene.
    if series.kind == "ome" and series.shape[:-2] == of.shape[:-2]:
        scale = (
            round(scale)
            if abs(slide.imagewidth / max(1, round(scale)) - page.imagewidth) <= 1
            else 1
        )
    smaller_copy = scale > 1.9 and abs(slide.imagelength / scale - page.imagelength) <= 2
    if smaller_copy and series.kind == "ome":  # or a smaller field, stained with another panel
        own, other = describe(file, [series]), describe(file, [of])
        is_as_fine = own.pixel_size and own.pixel_size == other.pixel_size
        has_news = any(not is_generic(name) for name in set(own.names) - set(other.names))
        smaller_copy = not (has_news or (is_as_fine and own.samples != other.samples))
    photograph = page.samplesperpixel == 3 and slide.samplesperpixel == 1
    return page.is_reduced or smaller_copy or photograph


def _planes_held(series: Any) -> int:
    first = series.keyframe
    if series.is_truncated:
        return series.size // (first.imagelength * first.imagewidth)
    return sum(page is not None for page in series.pages) * first.samplesperpixel


def _parts(source: str, series: Any, planes: int | None) -> list[Image]:
    first, shape, letters = series.keyframe, tuple(series.shape), series.axes
    if series.kind == "shaped" and set(letters) <= set("QYXS") and letters.endswith("X"):
        letters = guess_letters(shape) if "Q" in letters else letters
    frames = find_frames(letters, shape, source, planes)
    axes, path = frames[0], Path(first.parent.filehandle.path)
    if not series.is_multifile and series.dataoffset is not None:
        if series.dataoffset + series.nbytes > first.parent.filehandle.size:
            raise damaged(source, "it is shorter than its pixels")
        dtype = first.dtype.newbyteorder(first.parent.byteorder)
        return [Uncompressed(source, path, Raw(series.dataoffset, shape, dtype, a)) for a in frames]
    pages, picked = stored_pages(series), axes.pick(shape)
    if (first.imagelength, first.imagewidth) == picked[1:] and first.imagedepth == 1:
        if axes.frame and axes.c is not None and axes.c < axes.frame[0]:  # cycle by cycle
            pages = [page for at in range(len(frames)) for page in pages[at :: len(frames)]]
        return [_page(source, page) for page in pages]
    if len(pages) == picked[1] and not axes.frame and axes.y < axes.x < (axes.c or math.inf):
        check_page(source, first)
        return [RowPages(source, pages, picked)]
    raise InputError(f"{source}: its pages are not planes of the image; save it channels first.")


def _page(source: str, page: Any) -> Image:
    handle = page.parent.filehandle
    handle.open()  # tifffile closes the other files of a set again
    page = page.aspage()
    check_page(source, page)
    if not page.is_final:
        return Page(source, page)
    path, dtype = Path(handle.path), page.dtype.newbyteorder(page.parent.byteorder)
    axes = find_axes(page.axes, page.shape, source)
    return Uncompressed(source, path, Raw(page.dataoffsets[0], page.shape, dtype, axes))
