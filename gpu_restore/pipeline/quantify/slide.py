"""Each slide from pixels to labels and a cell table: survey, label, measure, write."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

import numpy as np

from gpu_restore.executor.attempts import attempt, each_slide, shrinking_tile
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.heap import hand_back_memory
from gpu_restore.executor.progress import Advance, bar, ignore, timed
from gpu_restore.inputs.images import Slide
from gpu_restore.inputs.naming import is_local
from gpu_restore.inputs.options import Segmenting
from gpu_restore.inputs.sampling import Written, write_cells
from gpu_restore.io.atomic import remove
from gpu_restore.io.images.despiked import find_hot_limits
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.zarr_writer import create_labels
from gpu_restore.io.paths import public, size_of
from gpu_restore.io.results.folder import scratch
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.results.records import FromImage, Matching, Outcomes, SlideRecord, make_key
from gpu_restore.io.tables.cell_files import Batch, read_values
from gpu_restore.markers.channel import Channel
from gpu_restore.pipeline.folder.run import Run
from gpu_restore.pipeline.folder.store import Store
from gpu_restore.pipeline.quantify.resume import (
    describe_input,
    measure_key,
    renamed_rows,
    slide_notes,
)
from gpu_restore.qc.hot_pixels import HotPixels
from gpu_restore.steps.label import LabelPass, nuclear_plane, survey_slide
from gpu_restore.steps.matching import MatchPass
from gpu_restore.steps.measure import Measurement, MeasurePass
from gpu_restore.steps.notes import nucleus_notes
from gpu_restore.steps.register import find_shifts
from gpu_restore.steps.tiling import make_tiling, tile_for
from gpu_restore.steps.workspace import workspace_for
from gpu_restore.window import Window

# A slide up to this size goes to one process whole. A larger one gains more from all threads.
_FEW_PIXELS, _FEW_PIXELS_PER_WORKER = 4096**2, 1024**2


def quantify_slides(
    slides: list[Slide],
    how: Segmenting,
    run: Run,
    then: Callable[[SlideRecord], None] | None = None,
) -> Outcomes:
    """A slide that fails does not stop the others. `then` gets each large one that was measured."""
    most = min(_FEW_PIXELS, run.executor.workers * _FEW_PIXELS_PER_WORKER)
    # A user's segmenter may hold a model or a GPU, which should not be copied to other processes.
    movable = [] if how.segmenter else [slide for slide in slides if not slide.in_memory]
    small = {slide.name for slide in movable if math.prod(slide.image.shape) <= most}
    for_small = run.executor.for_small_slides(len(small))

    def update(slide: Slide, advance: Advance) -> tuple[SlideRecord | None, str]:
        executor = for_small if slide.name in small else run.executor

        def on_progress(share: float) -> None:
            run.import_ahead()  # the survey is over, and pixels flow
            advance(share)

        record, error = attempt(_update, slide, how.segmenting, run.store, executor, on_progress)
        slide.clear_caches()
        if record and not record.is_small:
            hand_back_memory()
        if then and record and not (record.reused or slide.name in small):
            attempt(then, record)  # an error can be dropped: the later stage will meet it again
        return record, error

    with bar("Cells", run.options.progress) as shown:
        driver = for_small if len(small) == len(slides) else run.executor
        attempts = each_slide(update, slides, [s.image.shape for s in slides], driver, shown)
    return {
        slide.name: record or run.store.fail(slide.name, public(slide.image.source), error)
        for slide, (record, error) in zip(slides, attempts, strict=True)
    }


def _update(
    slide: Slide, how: Segmenting, store: Store, executor: Executor, advance: Advance
) -> SlideRecord:
    """Redo only what has changed."""
    if not all(slide.fingerprints) and not all(is_local(each.source) for each in slide.inputs):
        # A request failed when it was opened, which says nothing of whether it has changed.
        slide = replace(slide, fingerprints=[each.fingerprint() for each in slide.inputs])
    source, key = public(slide.image.source), measure_key(slide, how)

    def holds(record: SlideRecord) -> bool:
        image, labels = record.image, store.path(record, "labels")
        if not (image and image.measure_key == key and size_of(labels) >= image.label_bytes):
            return False
        if image.absent_channels and not is_local(source):  # a URL's fingerprint may miss them
            return False
        if slide.keep_artefacts or record.channels == slide.channels:
            return True
        # Names say which channels are metals, DNA or blank, and so which pixels count as hot.
        then, now = image.hot_pixels, executor.call(find_hot_limits, slide.image, slide.channels)
        return [*then.limits] == [*now.limits] and [*then.suspects] == [*now.suspects]

    saved = store.saved(slide.name, holds)
    image = describe_input(slide, key, store.out, saved.image if saved else None)
    table_key = make_key(image.measure_key, slide.channels, slide.sampling.identity())
    if saved and saved.table_key == table_key:
        advance(1)
        saved = replace(saved, source=source, image=image, channels=slide.channels)
        return replace(store.amend(saved), reused=True)
    with scratch(store.out) as work:
        if saved:
            rows = partial(renamed_rows, store.path(saved, "cells"), saved.channels)
            written = executor.call(_write_table, rows, slide, work)
            advance(1)
        elif executor.remote and not executor.is_cluster:  # a small slide goes to a process whole
            written, image = executor.call(_measure, slide, how, image, work, executor)
            advance(1)
        else:
            written, image = _measure(slide, how, image, work, executor, advance)
        table = slide_path(work, "cells", slide.name)
        if how.segmenter_finds == "both" and not slide.mask:
            means = read_values(table, [slide.channels[slide.nuclear].column("nucleus")])
            written.notes.extend(nucleus_notes(int(np.isnan(means).sum()), written.cells))
        if not saved or saved.channels != slide.channels:  # names say which channels are DNA
            image = replace(image, shifts=find_shifts(slide.image, slide.channels, table, executor))
        record = SlideRecord(
            name=slide.name,
            source=source,
            cells=written.cells,
            samples=written.samples,
            channels=slide.channels,
            table_key=table_key,
            notes=list(slide_notes(slide.channels, image, written)),
            image=image,
        )
        labels = store.path(saved, "labels") if saved else None
        return replace(store.replace(record, work, labels), reused=bool(saved))


def _measure(
    slide: Slide,
    how: Segmenting,
    described: FromImage,
    work: Path,
    executor: Executor,
    advance: Advance = ignore,
) -> tuple[Written, FromImage]:
    """From pixels to the slide's label images and table in `work`."""
    timings: dict[str, float] = {}
    image, path = slide.image, slide_path(work, "labels", slide.name)
    has_nuclei = bool(slide.nuclear_mask) if slide.mask else how.segmenter_finds != "cells"
    kinds, halo = ["cells", "nuclei"] if has_nuclei else ["cells"], 0
    if not slide.mask:
        with timed(timings, "survey"):
            plane = nuclear_plane(image, slide.nuclear, work, executor)
            stain, stains, recipe = executor.call(survey_slide, slide, plane, how, executor)
        described = replace(described, segmentation={"nuclear": slide.nuclear, **asdict(recipe)})
        halo = recipe.halo
    hot = HotPixels()
    if not slide.keep_artefacts:
        hot = executor.call(find_hot_limits, image, slide.channels)

    def half(share: float) -> None:
        advance(share / 2)

    def with_tile(tile: int) -> tuple[Measurement, Matching | None]:
        tiling = make_tiling(image.shape, image.chunks[1:], tile, executor.backend.name == "cuda")
        windows, workspace = tiling.windows(), workspace_for(image.shape, executor, work)

        def measuring(largest_id: int = 0) -> MeasurePass:
            remove(path)  # of a try with a larger tile
            dtype = np.uint32 if largest_id < 2**32 else np.uint64
            writer = create_labels(
                path, image.shape, dtype, tiling.label_chunks, kinds, image.pixel_size
            )
            return MeasurePass(image, writer, workspace, executor.backend, hot, has_nuclei)

        if not (mask := slide.mask):
            with timed(timings, "label"):
                labelling = LabelPass(stain, stains, recipe, tiling, workspace, executor.backend)
                places = labelling.run(how, executor, half)
            with timed(timings, "measure"):
                return measuring().run_on_labels(places, executor, half), None
        nuclei, matching, largest = None, None, 0
        if slide.nuclear_mask:
            with timed(timings, "match"):
                nuclei = MatchPass(mask, slide.nuclear_mask, workspace)
                matching = nuclei.run(windows, executor, half)
        with timed(timings, "measure"):
            if mask.dtype.itemsize > 4:  # only then can an id be too large for uint32
                largest = max(executor.distribute(partial(_largest_id, mask), windows))
            step = half if nuclei else advance
            return measuring(largest).run_on_mask(mask, nuclei, windows, executor, step), matching

    first_tile = tile_for(how.tile, image.shape, halo, executor)
    (found, matching), tile = shrinking_tile(with_tile, first_tile)
    described = replace(
        described,
        labels=kinds,
        label_bytes=size_of(path),
        tile=tile,
        timings=timings,
        matching=matching,
        absent_channels=found.absent,
        hot_pixels=found.hot_pixels,
        scattered_ids=executor.call(found.scattered_ids, slide.mask) if slide.mask else 0,
    )
    slide.require_unchanged()
    with timed(timings, "table"):
        rows = partial(found.batches, ahead=executor.ahead)
        return executor.call(_write_table, rows, slide, work), described


def _write_table(
    rows: Callable[[Sequence[Channel]], Iterable[Batch]], slide: Slide, work: Path
) -> Written:
    """`rows` gives the table for those channels. Finding an array's cores needs none of them."""
    return write_cells(
        rows(slide.channels), slide.name, slide.channels, slide.sampling, work, rows([])
    )


def _largest_id(mask: Image, window: Window) -> int:
    return int(mask.read_in_place([0], window).max())
