"""A slide as a folder: a TIFF for each channel, or a subfolder of them for each cycle."""

import os
import re
from pathlib import Path

from gpu_restore.errors import InputError
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.stack import Stack
from gpu_restore.io.images.tiff import open_tiff
from gpu_restore.limits import CHANNELS, require_at_most
from gpu_restore.markers.channel_names import parse
from gpu_restore.markers.names import some

_SUFFIX = re.compile(r"(\.ome)?\.(tiff?|btf|tf[28]|qptiff)$", re.IGNORECASE)
_NO_STAIN = re.compile(r"mask|label|seg|thumb|overview|preview", re.IGNORECASE)
_CYCLE = re.compile(r"(.*[ _-])?(cycle|cyc|round|rnd)[ _-]?\d+.*|[cr][ _-]?\d+", re.IGNORECASE)


def open_folder(folder: Path, planes: int | None) -> Image:
    """The channels come in the order of the files' names, with 2 before 10."""
    cycles = [path for path in _listed(folder) if _CYCLE.fullmatch(path.name) and path.is_dir()]
    paths, in_cycles = _tiffs(folder), [path for cycle in cycles for path in _tiffs(cycle)]
    if by_cycle := bool(in_cycles) and not _make_a_slide(paths, planes):
        paths = in_cycles
    if not paths:
        raise InputError(f"{folder} is not an OME-Zarr and holds no TIFF; name the image itself.")
    require_at_most(len(paths), CHANNELS, "TIFF files", folder)
    planes = planes // len(paths) if planes and by_cycle else planes  # of each file
    first = open_tiff(paths[0], planes)
    files = {getattr(part, "path", None) for part in first.parts}
    if len(first.channels) > 1 and files == {path.resolve() for path in paths}:
        return first  # one OME-TIFF in several files, or alone in its folder
    stems = [_SUFFIX.sub("", path.name) for path in paths]
    if len(regions := sorted({parse(stem).region for stem in stems} - {""})) > 1:
        raise InputError(f"{folder} holds the regions {some(regions)}; give each its own folder.")
    images = [first, *(open_tiff(path, planes) for path in paths[1:])]
    for path, image in zip(paths, images, strict=True):
        if len(image.channels) > 1 and not by_cycle:
            raise InputError(
                f"{path} has {len(image.channels)} channels, but a folder is read as one TIFF for "
                "each channel; name the files if they are slides."
            )
        if image.shape != first.shape:
            raise InputError(
                f"{path} has shape {image.shape} and {paths[0].name} has {first.shape}; "
                "the TIFFs in a folder must be channels of one slide."
            )
    stack = Stack(str(folder), images)
    stack.describe(_names(images, stems), first.pixel_size)
    return stack


def _make_a_slide(paths: list[Path], planes: int | None) -> bool:
    """Of the files beside a folder's cycles: masks, thumbnails and a lone plane do not."""
    paths = [path for path in paths if not _NO_STAIN.search(path.stem)]
    return len(paths) > 1 or any(len(open_tiff(path, planes).channels) > 1 for path in paths)


def _names(images: list[Stack], stems: list[str]) -> list[str | None]:
    """Names that the same panel has on every slide, so with nothing of the slide's own name."""
    if any(len(image.channels) > 1 for image in images):
        return [name if image.named else None for image in images for name in image.channels]
    if any(parse(stem).is_file_name for stem in stems):
        return [_marker_in(stem) for stem in stems]
    own = [image.channels[0] for image in images if image.named]
    antibodies = [name for name in own if parse(name).kind not in ("dna", "blank")]
    if len(own) == len(images) and len(set(antibodies)) == len(antibodies):
        return list(own)
    return list(_without_shared_ends(stems))


def _marker_in(stem: str) -> str:
    """Of a file that an instrument has named. A blank keeps a name that says so."""
    name = parse(stem)
    if not name.is_file_name:
        return stem
    is_unsaid = name.kind == "blank" and parse(name.marker).kind != "blank"
    return f"{name.marker}_blank" if is_unsaid else name.marker


def _without_shared_ends(stems: list[str]) -> list[str]:
    """`slide1_CD3_final` and `slide1_DAPI_final` are CD3 and DAPI."""
    stains = [_words(stem) for stem in stems if parse(stem).kind != "blank"]
    if len(stains) < 2:
        return stems
    start = "".join(os.path.commonprefix(stains))  # noqa: RUF071 (lists of words)
    end = os.path.commonprefix([each[::-1] for each in stains])[::-1]  # noqa: RUF071

    def shortened(stem: str) -> str:
        name = f"{stem}_".removeprefix(start).removesuffix("".join(end))[:-1]
        # What is left must still name the channel; a bare number does not.
        return name if re.search(r"[^\W\d_]", name) else stem

    return [shortened(stem) for stem in stems]


def _words(stem: str) -> list[str]:
    """Each with the gap that follows it. A known marker, such as `CD45 RA`, is one word."""
    marker = re.escape(parse(stem).marker) if parse(stem).known else ""
    return re.findall(rf"(?:{marker})?[^_ ]*[_ ]", f"{stem}_")


def _tiffs(folder: Path) -> list[Path]:
    return [path for path in _listed(folder) if _SUFFIX.search(path.name)]


def _listed(folder: Path) -> list[Path]:
    paths = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(paths, key=lambda p: re.sub(r"\d+", lambda n: n[0].zfill(20), p.name.casefold()))
