"""The single steps on pixels: `segment` and `measure`. They are the passes of `run`, in memory."""

from __future__ import annotations

import warnings
from functools import partial
from typing import TYPE_CHECKING, overload

import numpy as np
import pyarrow as pa

from gpu_restore.api.arrays import like
from gpu_restore.api.parameters import documented
from gpu_restore.inputs.types import BackendName, Finds, ImageLike, Markers, Names, OnGpu, Segmenter
from gpu_restore.backends import get_backend
from gpu_restore.backends.protocol import Array
from gpu_restore.cells.scattered import count_scattered
from gpu_restore.markers.channel import note_channels
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.host import wait_for
from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.despiked import find_hot_limits, for_segmenting
from gpu_restore.io.images.opening import open_with_panel
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.records import HotPixels, Matching
from gpu_restore.io.results.reader import counted
from gpu_restore.executor.progress import ignore
from gpu_restore.executor.executor import Runner
from gpu_restore.steps.tiling import check_tile, fitted_tile, make_tiling
from gpu_restore.executor.opening import open_runner
from gpu_restore.steps.workspace import InMemory
from gpu_restore.inputs.naming import as_names, join_panels, name_slides
from gpu_restore.inputs.images import SlideOptions, open_masks, open_slides
from gpu_restore.steps.label import LabelPass, load_window
from gpu_restore.steps.matching import MatchPass, NumberedLikeCells, matching_notes
from gpu_restore.steps.measure import MeasurePass, Nuclei, Rows, hot_pixels_in
from gpu_restore.pipeline.quantify.resume import absence_notes, scatter_notes, size_notes
from gpu_restore.pipeline.quantify.segmentation import read_segmentation
from gpu_restore.pipeline.quantify.slide import survey_slide
from gpu_restore.window import Window

if TYPE_CHECKING:
    from typing import Unpack

    from pandas import DataFrame

    from gpu_restore.inputs.types import SegmentOptions


@overload
def segment(image: OnGpu, **options: Unpack[SegmentOptions]) -> tuple[OnGpu, OnGpu]: ...  # type: ignore[overload-overlap]
@overload
def segment(
    image: ImageLike, **options: Unpack[SegmentOptions]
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
    segmenter: Segmenter | None = None,
    segmenter_channels: Names | None = None,
    segmenter_finds: Finds = "nuclei",
    backend: BackendName = "auto",
    tile: int | None = None,
    workers: int | None = None,
) -> tuple[Array, Array]:
    """The uint32 label images of cells and of nuclei: CuPy's for a CuPy image, else NumPy's.

    A nucleus has its cell's id. If a segmenter finds whole cells, both images are the same.
    """
    how = read_segmentation(
        nucleus_diameter, expand, segmenter, segmenter_channels, segmenter_finds, tile
    )
    options = SlideOptions(
        markers=markers, nuclear=nuclear, segmenter_channels=how.channels, pixel_size=pixel_size
    )
    slide, *others = open_slides([image], options)
    if others:
        raise InputError(f"`segment` takes one image, such as {slide.image.source}.")
    pixels, shape = slide.image, slide.image.shape
    with open_runner(backend, workers, local=True) as runner:
        stain = runner.call(for_segmenting, pixels, slide.nuclear)
        recipe = runner.call(survey_slide, stain, slide.nuclear, how, runner.backend)
        side = tile or runner.call(fitted_tile, runner.backend, shape, runner.workers, recipe.halo)
        # Labels wait where the caller wants them, so those of a host image do not fill the GPU.
        workspace = InMemory(runner.backend if pixels.on_gpu else get_backend("numpy"))
        tiling, own = make_tiling(shape, (1, 1), side), slide.segmenter_channels
        read: tuple[Image, int | list[int]] = (pixels, own) if own else (stain, slide.nuclear)
        labelling = LabelPass(*read, recipe, tiling, workspace, runner.backend)
        labelled = labelling.run(how.segmenter, runner, ignore)
        cells, nuclei = (workspace.backend.device.xp.zeros(shape, np.uint32) for _ in range(2))
        wait_for(cells)  # they were cleared on the caller's stream, and tasks have their own
        paint = partial(_paint, workspace, cells, nuclei)
        runner.map(paint, labelled.windows, at_once=1 if pixels.on_gpu else None)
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
    windows = make_tiling(pixels.shape, pixels.chunks[1:], tile or max(pixels.shape)).windows()
    with open_runner(backend, workers, local=True) as runner:
        workspace = InMemory(runner.backend)
        matched, matching = None, None
        if nuclear_mask:
            matched, matching = _match(mask, nuclear_mask, windows, workspace, runner)
        hot = HotPixels() if keep_artefacts else runner.call(find_hot_limits, pixels, channels)
        measuring = MeasurePass(pixels, None, workspace, runner.backend, hot.limits)
        measured = measuring.run_on_mask(mask, matched, windows, runner, ignore)
        rows = Rows.of(measured, workspace, [c.name for c in channels], matched is not None)
        batches = runner.call(lambda: list(rows))
    absent = sorted({channel for each in measured.values() for channel in each.absent})
    table = pa.concat_tables(map(pa.table, batches)).to_pandas()
    notes = absence_notes(channels, absent)
    if replaced := hot_pixels_in(measured, hot).count:
        notes.append(f"Replaced {counted(replaced, 'hot pixel')}; --keep-artefacts keeps them.")
    notes += scatter_notes(count_scattered(batches, mask.image.dtype, mask.source))
    for note in notes + (matching_notes(matching, len(table)) if matching else []):
        warnings.warn(note, InputWarning, stacklevel=2)
    table.insert(1, "Sample", sample or name_slides([image], [None])[0])
    note_channels(table, channels)
    return table


def _match(
    cells: Image, nuclei: Image, windows: list[Window], workspace: InMemory, runner: Runner
) -> tuple[Nuclei, Matching | None]:
    alike = NumberedLikeCells(cells, nuclei, runner.backend)
    if all(runner.map(alike.holds_in, windows)):
        return alike, None
    by_overlap = MatchPass(cells, nuclei, workspace)
    return by_overlap, by_overlap.run(windows, runner, ignore)


def _paint(
    workspace: InMemory, cells: Array, nuclei: Array, place: tuple[Window, list[Window]]
) -> None:
    where = place[0].slices
    cells[where], nuclei[where] = workspace.backend.labels.final_labels(
        *load_window(workspace, *place)
    )
