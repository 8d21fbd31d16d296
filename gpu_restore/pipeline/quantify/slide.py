"""Each slide from pixels to labels and a cell table: survey, label, measure, write."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.scattered import count_scattered
from gpu_restore.cells.survey import survey
from gpu_restore.io.images.despiked import find_hot_limits, for_segmenting
from gpu_restore.io.results.folder import remove, scratch
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.paths import public, size_of
from gpu_restore.io.images.chunked import forget_chunks
from gpu_restore.io.images.mask import Mask
from gpu_restore.io.results.records import FromImage, HotPixels, Outcomes, SlideRecord
from gpu_restore.io.images.zarr_writer import create_labels
from gpu_restore.executor.attempts import attempt_each, shrinking_tile
from gpu_restore.executor.progress import Advance, ignore, timed
from gpu_restore.executor.executor import Runner
from gpu_restore.steps.tiling import Tiling, fitted_tile, make_tiling
from gpu_restore.steps.workspace import Workspace, workspace_for
from gpu_restore.pipeline.folder.run import Run
from gpu_restore.pipeline.folder.store import make_key
from gpu_restore.inputs.images import Slide
from gpu_restore.steps.label import LabelPass, nuclear_plane
from gpu_restore.steps.matching import MatchPass
from gpu_restore.steps.measure import Measured, MeasurePass, Rows, hot_pixels_in
from gpu_restore.steps.register import find_shifts
from gpu_restore.pipeline.quantify.resume import (
    RenamedRows,
    describe_input,
    measure_key,
    slide_notes,
)
from gpu_restore.pipeline.quantify.segmentation import Segmentation
from gpu_restore.inputs.sampling import Written, write_cells
from gpu_restore.threads import allowing
from gpu_restore.window import Window


def quantify_slides(slides: list[Slide], how: Segmentation, run: Run, progress: bool) -> Outcomes:
    """A slide that fails does not stop the others."""
    # A user's segmenter may hold a model or a GPU, which should not be copied.
    movable = {} if how.segmenter else {s.name: s.image.shape for s in slides if not s.in_memory}
    update = partial(_update, how, run, run.processes.small(movable))
    shapes = [slide.image.shape for slide in slides]
    attempts = attempt_each(update, slides, shapes, run.runner, "Cells", progress)
    forget_chunks()
    return {
        slide.name: record or run.store.fail(slide.name, public(slide.image.source), error)
        for slide, (record, error) in zip(slides, attempts, strict=True)
    }


def _update(
    how: Segmentation, run: Run, small: set[str], slide: Slide, advance: Advance
) -> SlideRecord:
    """Redo only what has changed. A slide that is `small` goes to a worker process whole."""
    store, source = run.store, public(slide.image.source)
    key = measure_key(slide, how)

    def holds(record: SlideRecord) -> bool:
        earlier, labels = record.image, store.path(record, "labels")
        return bool(
            earlier and earlier.measure_key == key and size_of(labels) >= earlier.label_bytes
        )

    saved = store.saved(slide.name, holds)
    image = describe_input(slide, key, store.out, saved.image if saved else None)
    table_key = make_key(image.measure_key, slide.channels, slide.sampling.identity())
    if saved and saved.table_key == table_key:
        advance(1)
        return replace(store.amend(replace(saved, source=source, image=image)), reused=True)
    with scratch(store.out, run.chores) as work:
        if saved:
            rows = RenamedRows(store.path(saved, "cells"), saved.channels, slide.channels)
            written = run.runner.call(
                write_cells, rows, slide.name, slide.channels, slide.sampling, work
            )
            advance(1)
        elif slide.name in small:
            run.chores.idle()
            written, image = run.processes.alone(_measure, slide, how, image, work)
            advance(1)
        else:
            written, image = _measure(run.runner, slide, how, image, work, advance, run.chores.idle)
        record = SlideRecord(
            name=slide.name,
            source=source,
            cells=written.cells,
            samples=written.samples,
            channels=slide.channels,
            table_key=table_key,
            image=image,
        )
        record = replace(record, notes=slide_notes(record, image) + written.notes)
        labels = store.path(saved, "labels") if saved else None
        return replace(store.replace(record, work, labels), reused=bool(saved))


def _measure(
    runner: Runner,
    slide: Slide,
    how: Segmentation,
    described: FromImage,
    work: Path,
    advance: Advance = ignore,
    before_writing: Callable[[], object] = lambda: None,
) -> tuple[Written, FromImage]:
    """From pixels to the slide's files in `work`."""
    rows, image = _Passes(slide, described, work, runner, advance).run(how)
    slide.require_unchanged()
    before_writing()
    timings = dict(image.timings)
    with timed(timings, "table"):
        written = runner.call(
            write_cells, rows, slide.name, slide.channels, slide.sampling, work, rows.shapes()
        )
    return written, replace(image, timings=timings)


def survey_slide(image: Image, nuclear: int, how: Segmentation, backend: Backend) -> Recipe:
    def read(window: Window) -> np.ndarray:
        return image.read_in_place([nuclear], window)[0]

    # Only this thread has a stream on the GPU.
    with allowing(1) if backend.name == "cuda" else nullcontext():
        return survey(read, image.shape, backend, how.diameter, how.expand, image.pixel_size)


@dataclass(frozen=True)
class _Passes:
    """The label images are written into `work`."""

    slide: Slide
    described: FromImage
    work: Path
    runner: Runner
    advance: Advance
    timings: dict[str, float] = field(default_factory=dict)

    def run(self, how: Segmentation) -> tuple[Rows, FromImage]:
        slide, runner = self.slide, self.runner
        if slide.mask:
            with_tile, halo, segmentation = partial(self._with_mask, slide.mask), 0, None
        else:
            with timed(self.timings, "survey"):
                plane, channel = nuclear_plane(slide.image, slide.nuclear, self.work, runner)
                stain = runner.call(for_segmenting, plane, channel), channel
                recipe = runner.call(survey_slide, *stain, how, runner.backend)
            own = slide.segmenter_channels
            read: tuple[Image, int | list[int]] = (slide.image, own) if own else stain
            with_tile, halo = partial(self._with_segmenting, *read, recipe, how), recipe.halo
            segmentation = {"nuclear": slide.nuclear, **asdict(recipe)}
        shape = slide.image.shape
        tile = how.tile or runner.call(fitted_tile, runner.backend, shape, runner.workers, halo)
        (rows, found), tile = shrinking_tile(with_tile, int(tile))
        found = replace(found, label_bytes=size_of(slide_path(self.work, "labels", slide.name)))
        return rows, replace(found, segmentation=segmentation, tile=tile, timings=self.timings)

    def _with_segmenting(
        self, image: Image, channels: int | list[int], recipe: Recipe, how: Segmentation, tile: int
    ) -> tuple[Rows, FromImage]:
        runner, (tiling, workspace) = self.runner, self._plan(tile)
        with timed(self.timings, "label"):
            labelling = LabelPass(image, channels, recipe, tiling, workspace, runner.backend)
            labelled = labelling.run(how.segmenter, runner, self._advance_half)
        with timed(self.timings, "measure"):
            measuring = self._measuring(tiling, workspace, labelled.cells, not how.whole_cells)
            measured = measuring.run_on_labels(labelled, runner, self._advance_half)
        return self._rows(measured, workspace, not how.whole_cells)

    def _with_mask(self, mask: Mask, tile: int) -> tuple[Rows, FromImage]:
        runner, (tiling, workspace) = self.runner, self._plan(tile)
        nuclei, matching, advance, largest = None, None, self.advance, 0
        if self.slide.nuclear_mask:
            nuclei, advance = (
                MatchPass(mask, self.slide.nuclear_mask, workspace),
                self._advance_half,
            )
            with timed(self.timings, "match"):
                matching = nuclei.run(tiling.windows(), runner, advance)
        with timed(self.timings, "measure"):
            if mask.dtype.itemsize > 4:  # only then can an id be too large for uint32
                largest = max(runner.map(partial(_largest_id, mask), tiling.windows()))
            measuring = self._measuring(tiling, workspace, largest, nuclei is not None)
            measured = measuring.run_on_mask(mask, nuclei, tiling.windows(), runner, advance)
        rows, found = self._rows(measured, workspace, nuclei is not None)
        scattered = runner.call(count_scattered, rows.shapes(), mask.image.dtype, mask.source)
        return rows, replace(found, matching=matching, scattered_ids=scattered)

    def _advance_half(self, share: float) -> None:
        self.advance(share / 2)

    def _plan(self, tile: int) -> tuple[Tiling, Workspace]:
        image = self.slide.image
        tiling = make_tiling(image.shape, image.chunks[1:], tile)
        return tiling, workspace_for(image.shape, self.runner, self.work)

    def _measuring(
        self, tiling: Tiling, workspace: Workspace, largest_id: int, has_nuclei: bool
    ) -> MeasurePass:
        image, dtype = self.slide.image, np.uint32 if largest_id < 2**32 else np.uint64
        path = slide_path(self.work, "labels", self.slide.name)
        remove(path)  # of a try with a larger tile
        layout = image.shape, dtype, tiling.label_chunks, _label_kinds(has_nuclei), image.pixel_size
        writer = create_labels(path, *layout)
        return MeasurePass(image, writer, workspace, self.runner.backend, self._hot.limits)

    @cached_property
    def _hot(self) -> HotPixels:
        slide = self.slide
        return (
            HotPixels()
            if slide.keep_artefacts
            else self.runner.call(find_hot_limits, slide.image, slide.channels)
        )

    def _rows(
        self, measured: dict[Window, Measured], workspace: Workspace, has_nuclei: bool
    ) -> tuple[Rows, FromImage]:
        names = [channel.name for channel in self.slide.channels]
        rows = Rows.of(measured, workspace, names, has_nuclei)
        absent = sorted({channel for each in measured.values() for channel in each.absent})
        return rows, replace(
            self.described,
            labels=_label_kinds(has_nuclei),
            absent_channels=absent,
            hot_pixels=hot_pixels_in(measured, self._hot),
            shifts=find_shifts(
                self.slide.image, self.slide.channels, measured, workspace, self.runner
            ),
        )


def _label_kinds(has_nuclei: bool) -> list[str]:
    return ["cells", "nuclei"] if has_nuclei else ["cells"]


def _largest_id(mask: Image, window: Window) -> int:
    return int(mask.read_in_place([0], window).max())
