"""The single steps on pixels: `segment` and `measure`. Nothing is written."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, overload

import numpy as np

from gpu_restore.api.parameters import documented
from gpu_restore.backends.backend import like
from gpu_restore.backends.protocol import Array
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.executor.opening import open_executor
from gpu_restore.inputs.images import open_masks, open_slides
from gpu_restore.inputs.naming import as_names, join_panels, name_slides
from gpu_restore.inputs.options import QuantifyOptions
from gpu_restore.inputs.types import BackendName, Finds, ImageLike, Markers, Names, OnGpu, Segmenter
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.opening import open_with_panel
from gpu_restore.limits import check_tile
from gpu_restore.markers.channel import note_channels
from gpu_restore.steps.label import label_images
from gpu_restore.steps.masks import measure_masks
from gpu_restore.steps.notes import size_notes

if TYPE_CHECKING:
    from typing import Unpack

    from pandas import DataFrame

    from gpu_restore.inputs.types import SegmentKeywords


@overload
def segment(image: OnGpu, **options: Unpack[SegmentKeywords]) -> tuple[OnGpu, OnGpu]: ...  # type: ignore[overload-overlap]
@overload
def segment(
    image: ImageLike, **options: Unpack[SegmentKeywords]
) -> tuple[np.ndarray, np.ndarray]: ...
@documented(image="The nuclear channel as a 2-D array, or a whole image that has one.")
def segment(  # type: ignore[misc]
    image: ImageLike,
    *,
    markers: Markers | None = None,
    nuclear: str | None = None,
    nucleus_diameter: float | None = None,
    expand: int | None = None,
    pixel_size: float | None = None,
    segmenter: Segmenter | str | None = None,
    segmenter_channels: Names | None = None,
    segmenter_finds: Finds = "nuclei",
    backend: BackendName = "auto",
    tile: int | None = None,
    workers: int | None = None,
) -> tuple[Array, Array]:
    """The uint32 label images of cells and of nuclei: CuPy's for a CuPy image, else NumPy's.

    A nucleus has its cell's id. If a segmenter finds only whole cells, both images are the same.
    """
    options = QuantifyOptions(
        [image],
        markers=markers,
        nuclear=nuclear,
        nucleus_diameter=nucleus_diameter,
        expand=expand,
        pixel_size=pixel_size,
        segmenter=segmenter,
        segmenter_channels=segmenter_channels,
        segmenter_finds=segmenter_finds,
        tile=tile,
    )
    slide, *others = open_slides(options)
    if others:
        raise InputError(f"`segment` takes one image, such as {slide.image.source}.")
    with open_executor(backend, workers, local=True, images=[slide.image]) as executor:
        cells, nuclei, recipe = label_images(slide, options, executor)
    for note in size_notes(recipe.diameter, recipe.other_diameter):
        warnings.warn(note, InputWarning, stacklevel=2)
    return like(image, cells), like(image, nuclei)


@documented(
    image="A path or an array, channels first.",
    cells="The label image of the cells.",
    nuclei="That of their nuclei, for the means over nucleus and ring. Unless they have their "
    "cells' ids, they are matched by overlap.",
    sample="The value of the `Sample` column. By default the file's name, else `slide1`.",
)
def measure(
    image: ImageLike,
    cells: ImageLike,
    nuclei: ImageLike | None = None,
    *,
    markers: Markers | None = None,
    exclude: Names = (),
    sample: str | None = None,
    keep_artefacts: bool = False,
    backend: BackendName = "auto",
    tile: int | None = None,
    workers: int | None = None,
) -> DataFrame:
    """A row for each cell, with its means, position and shape, as `Results.cells` has it."""
    check_tile(tile)
    opened, panel = open_with_panel(image, markers, as_names(exclude))
    (channels,) = join_panels([panel], as_names(exclude))
    pixels = subtract_background(opened, channels)
    mask, nuclear_mask = open_masks(cells, nuclei, opened.shape, "`nuclei`")
    if mask is None:
        raise InputError("`cells` is a label image; `segment` makes one.")
    with open_executor(backend, workers, local=True, images=[pixels]) as executor:
        found, notes = measure_masks(
            pixels, channels, (mask, nuclear_mask), keep_artefacts, tile, executor
        )
    table = found.to_pandas()
    for note in notes:
        warnings.warn(note, InputWarning, stacklevel=2)
    table.insert(1, "Sample", sample or name_slides([image], [None])[0])
    note_channels(table, channels)
    return table
