"""What the flavours of TIFF say of their channels, their pixel size and their planes."""

import math
from typing import Any, NamedTuple
from xml.etree import ElementTree

from gpu_restore.io.readers.axes import micrometres

# Page layout programs and defaults give 72 to 1200 dpi, which says nothing about a microscope.
_COARSEST = 20.0  # micrometres
_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}


class Description(NamedTuple):
    names: list[str | None]
    pixel_size: float | None
    samples: int | None = None  # the planes declared, with a page's samples counted singly


def describe(file: Any, series: Any, number: int = 0) -> Description:
    """`number` is the place of the series in its file."""
    if file.is_ome:
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image/{*}Pixels")
        if images:
            return _ome(images[number])
    first = series.keyframe
    if file.is_imagej:
        return _imagej(file.imagej_metadata, first)
    pages = [first] if series.is_truncated else series.pages
    if file.is_qpi:
        names = [_qpi_name(page.aspage().description) for page in pages]
    elif first.tags.valueof("PageName"):
        names = [page.aspage().tags.valueof("PageName") for page in pages]
    else:
        names = []
    size = micrometres(_pixel_width(first), _UNITS.get(first.resolutionunit))
    declared = math.prod(file.shaped_metadata[0]["shape"]) if file.shaped_metadata else 0
    return Description(
        names,
        size if size and size < _COARSEST else None,
        declared // (first.imagelength * first.imagewidth) or None,
    )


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
    size = micrometres(_pixel_width(page), metadata.get("unit"))
    return Description(names, size, metadata.get("images"))


def _qpi_name(description: str) -> str | None:
    root = ElementTree.fromstring(description)
    marker = (root.findtext("Biomarker") or "").strip() or root.findtext("Biomarker/Name")
    return marker or root.findtext("Name")


def _pixel_width(page: Any) -> float | None:
    pixels, length = page.tags.valueof("XResolution", (0, 0))[:2]
    return length / pixels if pixels else None
