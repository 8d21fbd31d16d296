"""Bring each slide's labels and cell table up to date."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpu_restore.io.folder import scratch
from gpu_restore.io.layout import slide_path
from gpu_restore.io.paths import public
from gpu_restore.io.readers.chunked import forget_chunks
from gpu_restore.io.records import FromImage, Outcomes, SlideRecord
from gpu_restore.pipeline.execution.attempts import attempt_each
from gpu_restore.pipeline.execution.progress import Advance, ignore, timed
from gpu_restore.pipeline.execution.runner import Runner
from gpu_restore.pipeline.folder.run import Run
from gpu_restore.pipeline.folder.store import make_key
from gpu_restore.pipeline.quantify.images import Slide
from gpu_restore.pipeline.quantify.passes import Passes
from gpu_restore.pipeline.quantify.resume import RenamedRows, describe_input, slide_notes
from gpu_restore.pipeline.quantify.segmentation import Segmentation
from gpu_restore.pipeline.sampling import Written, write_cells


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
    store.bring_back(slide.name)
    saved = store.saved(slide.name)
    image, still_measured = describe_input(slide, how, store.out, saved.image if saved else None)
    table_key = make_key(image.measure_key, slide.channels, slide.sampling.identity())
    if saved and still_measured and saved.table_key == table_key:
        advance(1)
        return replace(store.amend(replace(saved, source=source, image=image)), reused=True)
    with scratch(store.out, run.chores) as work:
        if saved and still_measured:
            stored = slide_path(store.out, "cells", slide.name)
            rows = RenamedRows(stored, saved.channels, slide.channels)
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
        return replace(
            store.replace(record, work, keep_labels=still_measured), reused=still_measured
        )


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
    rows, image = Passes(slide, described, work, runner, advance).run(how)
    slide.require_unchanged()
    before_writing()
    timings = dict(image.timings)
    with timed(timings, "table"):
        written = runner.call(
            write_cells, rows, slide.name, slide.channels, slide.sampling, work, rows.shapes()
        )
    return written, replace(image, timings=timings)
