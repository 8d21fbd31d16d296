"""What the flavours of TIFF say of their channels, their pixel size and their planes."""

import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import tifffile

from gpu_restore.io.images.axes import micrometres
from gpu_restore.io.images.tiff_checks import quietly
from gpu_restore.limits import PLANES, require_at_most

_PLACE = re.compile(r"^([czt]:\d+/\d+ ?)+(- ?)?")
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


class Description(NamedTuple):
    names: list[str | None]
    pixel_size: float | None
    samples: int | None  # the planes declared, with a page's samples counted singly


def companion_of(path: Path) -> str | None:
    """The OME-XML in a file beside a TIFF, if the TIFF says that its metadata is there."""
    with quietly(), tifffile.TiffFile(path) as file:
        text = file.ome_metadata if len(file.pages) else None
    if not text or "BinaryOnly" not in text:
        return None
    pointer = ElementTree.fromstring(text).find("{*}BinaryOnly")
    if pointer is None:
        return None
    companion = path.with_name(Path(pointer.get("MetadataFile", "")).name)
    if companion.suffix.lower() != ".ome" or not companion.is_file():
        return None
    return companion.read_text(encoding="utf-8")


def first_file_of(companion: Path) -> Path:
    name = ElementTree.parse(companion).findall(".//{*}UUID")[0].get("FileName", "")
    return companion.with_name(Path(name).name)


def require_few_planes(source: str, file: Any) -> None:
    """Before tifffile makes a list as long as the header says."""
    declared = [1]
    if file.is_ome:
        for image in _ome_images(file):
            declared.append(_ome(image).samples or 1)
            declared += [int(each.get("PlaneCount", 1)) for each in image.findall("{*}TiffData")]
    elif file.is_imagej:
        sizes = [file.imagej_metadata.get(name, 1) for name in ("channels", "slices", "frames")]
        declared += [file.imagej_metadata.get("images", 1), math.prod(sizes)]
    require_at_most(max(declared), PLANES, "planes by its header", source)


def _ome_images(file: Any) -> list[ElementTree.Element]:
    return ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")


def stored_pages(series: Any) -> list[Any]:
    # A truncated series has one header for all its planes, as ImageJ's files over 4 GB do.
    return [series.keyframe] if series.is_truncated else list(series.pages)


def _with_pixels(images: list[ElementTree.Element], file: Any) -> list[ElementTree.Element]:
    own, folder = (
        ElementTree.fromstring(file.ome_metadata).get("UUID"),
        Path(file.filehandle.dirname),
    )

    def is_there(planes: ElementTree.Element) -> bool:
        other = planes.find("{*}UUID")
        return other is None or other.text == own or (folder / other.get("FileName", "")).is_file()

    return [image for image in images if any(map(is_there, image.findall("{*}TiffData")))]


def describe(file: Any, chosen: list[Any]) -> Description:
    """`chosen` are the series of the slide."""
    number = file.series.index(chosen[0])
    if file.is_ome and (images := _ome_images(file)):
        if len(images) > len(file.series):  # tifffile makes no series of an image without pixels
            images = _with_pixels(images, file) or images
        return _ome(images[number])
    first = chosen[0].keyframe
    if file.is_imagej:
        return _imagej(file.imagej_metadata, first)
    pages = [page for series in chosen for page in stored_pages(series)]
    # inForm's masks have a QPTIFF's kind of XML on each page, and nothing else of one.
    if file.is_qpi or re.search("<(TissueClassMap|SegmentationImage)>", first.description):
        names = [_qpi_name(page.aspage().description) for page in pages]
    elif first.tags.valueof("PageName"):
        names = [page.aspage().tags.valueof("PageName") for page in pages]
    else:
        names = []
    size = micrometres(_pixel_width(first), _UNITS.get(first.resolutionunit))
    shaped = (file.shaped_metadata or ())[number:]  # tifffile notes the shape of each series
    declared = math.prod(shaped[0]["shape"]) if shaped else 0
    return Description(names, size, declared // (first.imagelength * first.imagewidth) or None)


def _ome(pixels: ElementTree.Element) -> Description:
    return Description(
        [channel.get("Name") or channel.get("Fluor") for channel in pixels.findall("{*}Channel")],
        micrometres(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "um")),
        math.prod(int(pixels.get(f"Size{axis}", 1)) for axis in "CZT"),
    )


def _imagej(metadata: dict[str, Any], page: Any) -> Description:
    labels = metadata.get("Labels", [])
    # A label's first line is the name; ImageJ keeps the source file's notes below it.
    names = [label.split("\n")[0] for label in ([labels] if isinstance(labels, str) else labels)]
    # Bio-Formats writes each plane's place, and then by default the same title for all.
    if all(map(_PLACE.match, names)):
        names = [_PLACE.sub("", name) for name in names]
        names = names if len(set(names)) > 1 else []
    size = micrometres(_pixel_width(page), metadata.get("unit"))
    return Description(names, size, metadata.get("images"))


def _qpi_name(description: str) -> str | None:
    root = ElementTree.fromstring(description)
    marker = (root.findtext("Biomarker") or "").strip() or root.findtext("Biomarker/Name")
    return marker or root.findtext("Name") or root.findtext(".//CompartmentType")


def _pixel_width(page: Any) -> float | None:
    pixels, length = page.tags.valueof("XResolution", (0, 0))[:2]
    return length / pixels if pixels else None
