"""The single steps on pixels: `segment` and `measure`. Nothing is written."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Unpack, overload

import numpy as np

from gpu_restore.api.parameters import documented, takes
from gpu_restore.backends.backend import like
from gpu_restore.backends.protocol import Array
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.executor.opening import open_executor
from gpu_restore.inputs.images import open_masks, open_slides
from gpu_restore.inputs.naming import as_names, join_panels, name_slides
from gpu_restore.inputs.options import QuantifyOptions, SegmentOptions
from gpu_restore.inputs.types import BackendName, ImageLike, Markers, Names, OnGpu, SegmentKeywords
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.opening import open_with_panel
from gpu_restore.limits import check_tile
from gpu_restore.markers.channel import note_channels
from gpu_restore.steps.label import label_images
from gpu_restore.steps.masks import measure_masks
from gpu_restore.steps.notes import size_notes

if TYPE_CHECKING:
    from pandas import DataFrame


@overload
def segment(image: OnGpu, **options: Unpack[SegmentKeywords]) -> tuple[OnGpu, OnGpu]: ...  # type: ignore[overload-overlap]
@overload
def segment(
    image: ImageLike, **options: Unpack[SegmentKeywords]
) -> tuple[np.ndarray, np.ndarray]: ...
@takes(SegmentOptions, image="The nuclear channel as a 2-D array, or a whole image that has one.")  # type: ignore[misc]
def segment(options: SegmentOptions) -> tuple[Array, Array]:
    """The uint32 label images of cells and of nuclei: CuPy's for a CuPy image, else NumPy's.

    A nucleus has its cell's id. If a segmenter finds only whole cells, both images are the same.
    """
    keywords = vars(options).copy()
    image = keywords.pop("image")
    slide, *others = open_slides(QuantifyOptions([image], **keywords))
    if others:
        raise InputError(f"`segment` takes one image, such as {slide.image.source}.")
    images = [slide.image]
    with open_executor(options.backend, options.workers, local=True, images=images) as executor:
        cells, nuclei, recipe = label_images(slide, options, executor)
    for note in size_notes(recipe.diameter, recipe.other_diameter):
        warnings.warn(note, InputWarning, stacklevel=3)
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
