"""`run`, `quantify` and `normalize`: open and check everything, then take the stages in order.

The later stages are imported where they are used: `quantify` starts sooner without pandas.
"""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Unpack, overload

from gpu_restore.api.parameters import takes
from gpu_restore.api.results import Results
from gpu_restore.errors import InputError
from gpu_restore.executor.progress import timed
from gpu_restore.inputs.images import Slide, open_slides
from gpu_restore.inputs.options import NormalizeOptions, QuantifyOptions, RunOptions
from gpu_restore.inputs.sampling import Sampling
from gpu_restore.inputs.types import AnnDataLike, Annotated, AnyPath, NormalizeKeywords, Tables
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.results.records import Outcomes, SlideRecord, finished, panels_of
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.pipeline.folder.run import Run, open_run
from gpu_restore.pipeline.folder.store import earlier_names
from gpu_restore.pipeline.quantify.slide import quantify_slides

if TYPE_CHECKING:
    from anndata import AnnData

    from gpu_restore.pipeline.normalize.cohort import Choices
    from gpu_restore.steps.thresholds import Looks


@takes(RunOptions)
def run(options: RunOptions) -> Results:
    """Images to cells, thresholds, clusters and a report: `quantify`, then `normalize`.

    A slide that fails midway does not stop the others, and is listed in the results' `failed`.
    """
    started = time.perf_counter()
    from gpu_restore.pipeline.normalize.cohort import read_choices
    from gpu_restore.steps.choices import markers_of
    from gpu_restore.steps.slide_cells import SlideCells
    from gpu_restore.steps.thresholds import Looks

    slides, corrections = _open_images(options)
    choices = read_choices([slide.channels for slide in slides], options, corrections)
    # A mistyped gate should not cost hours. Only the cores of an array are not known yet.
    gates, arrays = choices.gating.gates, [slide.name for slide in slides if slide.sampling.tma]
    markers = {s.name: [channel.name for channel in s.channels if channel.marker] for s in slides}
    samples = {n: markers[s.name] for s in slides for n in s.sampling.known_samples(s.name)}
    gates.named(samples, arrays)
    with open_run(
        "run", options, slides, corrections, started, [s.image for s in slides]
    ) as current:
        for slide in slides:
            if slide.sampling.tma and not current.store.saved(slide.name):
                from gpu_restore.pipeline.quantify.core_names import check_core_names

                check_core_names(slide, list(markers), gates, current.executor)
        early, expected = Looks(), markers_of(slide.channels for slide in slides)

        def look(record: SlideRecord) -> None:
            cells = SlideCells.open(record, current.store.path(record, "cells"))
            early.add(cells, choices.gating, expected, len(samples), current.executor)

        outcomes = quantify_slides(slides, options, current, None if arrays else look)
        try:
            gates.for_cohort(outcomes)
        except InputError:  # a gate for a core that was not found; the cells are good
            if current.store.has_new_slides and not current.store.is_finished:
                current.finish(outcomes)
            raise
        return _normalize(current, outcomes, choices, options.report, early)


@takes(QuantifyOptions)
def quantify(options: QuantifyOptions) -> Results:
    """Segment and measure images, stopping at the labels and cell tables."""
    started = time.perf_counter()
    slides, corrections = _open_images(options)
    with open_run(
        "quantify", options, slides, corrections, started, [s.image for s in slides]
    ) as current:
        return Results.of(current.finish(quantify_slides(slides, options, current)))


@overload
def normalize(  # type: ignore[overload-overlap]
    tables: Annotated,
    out: AnyPath | None = None,
    *,
    copy: Literal[True],
    **options: Unpack[NormalizeKeywords],
) -> Annotated: ...
@overload
def normalize(  # type: ignore[overload-overlap]
    tables: AnnDataLike,
    out: AnyPath | None = None,
    *,
    copy: Literal[False] = False,
    **options: Unpack[NormalizeKeywords],
) -> None: ...
@overload
def normalize(
    tables: Results | Tables,
    out: AnyPath | None = None,
    **options: Unpack[NormalizeKeywords],
) -> Results: ...
@takes(  # type: ignore[misc]
    NormalizeOptions,
    tables="What `quantify` returned, or its folder; or a path, DataFrame, AnnData or array of "
    "cells by markers, a list of them, or a dict from slide names to them. Values are linear.",
    layer="The layer of an AnnData to read, in place of `X`.",
    key_added="The name of the results in an AnnData's `layers`, `obs` and `uns`.",
    copy="Annotate and return a copy of an AnnData.",
)
def normalize(options: NormalizeOptions) -> Results | AnnData | None:
    """Cell tables to thresholds, normalized values, clusters and a report.

    One AnnData is annotated in place, as scanpy does it. Files and a report are then kept only if
    `out` is given.
    """
    started, tables = time.perf_counter(), options.tables
    from gpu_restore.api.annotate import annotate, is_anndata
    from gpu_restore.inputs.tables import open_tables
    from gpu_restore.pipeline.normalize.cohort import read_choices
    from gpu_restore.pipeline.normalize.tables import keep_tables, read_tables

    out = None if options.out is None else local_path(options.out)
    corrections = Corrections(out, options.reset_corrections)

    def corrected(slide: str, file: Path | None, given: Sampling) -> Sampling:
        if not (out and file == slide_path(out, "cells", slide).resolve()):
            return corrections.with_regions(slide, given)
        corrections.require_regions_kept(slide)  # the table has its ignored cells marked already
        return given

    slides = open_tables(options, earlier_names(out), corrected)
    choices = read_choices([slide.channels for slide in slides], options, corrections)
    with open_run("normalize", options, slides, corrections, started) as current:
        outcomes = read_tables(slides, current.store, current.executor, options.progress)
        choices.gating.gates.for_cohort(outcomes)
        report = options.report and (out is not None or not is_anndata(tables))
        results = _normalize(current, keep_tables(outcomes, current.store), choices, report)
    if not is_anndata(tables):
        return results
    adata = tables.to_memory(copy=True) if options.copy else tables
    annotate(adata, results, slides[0].table.positions, options.key_added)
    return adata if options.copy else None


def _open_images(options: QuantifyOptions) -> tuple[list[Slide], Corrections]:
    out = None if options.out is None else local_path(options.out)
    kept = Corrections(out, options.reset_corrections)
    slides = open_slides(options, earlier_names(out))
    return [replace(s, sampling=kept.with_regions(s.name, s.sampling)) for s in slides], kept


def _normalize(
    current: Run, outcomes: Outcomes, choices: Choices, report: bool, early: Looks | None = None
) -> Results:
    from gpu_restore.pipeline.normalize.cohort import normalize_cohort

    store, normalization, given = current.store, None, choices.gating.gates.for_cohort(outcomes)
    in_force = store.normalization.gates if store.normalization else ()
    gates = current.corrections.with_gates(given, panels_of(outcomes), in_force)
    choices = replace(choices, gating=replace(choices.gating, gates=gates))
    if finished(outcomes):
        with timed(current.timings, "normalize"):
            progress = current.options.progress
            normalization = normalize_cohort(
                outcomes, choices, store, current.executor, progress, early
            )
    return Results.of(current.finish(outcomes, normalization, report))
