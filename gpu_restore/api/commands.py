"""`run`, `quantify` and `normalize`: open and check everything, then take the stages in order.

The later stages are imported where they are used: `quantify` starts sooner without pandas.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, Literal, Unpack, overload

from gpu_restore.api.parameters import documented
from gpu_restore.api.results import Results
from gpu_restore.inputs.types import (
    AnnDataLike,
    Annotated,
    AnyPath,
    BackendName,
    Finds,
    Gates,
    ImageLike,
    Images,
    Markers,
    Method,
    Names,
    NormalizeOptions,
    Pairs,
    Rule,
    Rules,
    Scheduler,
    Scope,
    Segmenter,
    Sheet,
    Tables,
)
from gpu_restore.errors import InputError
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.records import Outcomes, finished, panels_of
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.executor.progress import timed
from gpu_restore.pipeline.folder.run import Run, open_run
from gpu_restore.pipeline.folder.store import earlier_names
from gpu_restore.inputs.naming import as_names
from gpu_restore.inputs.images import Slide, SlideOptions, open_slides
from gpu_restore.pipeline.quantify.segmentation import Segmentation, read_segmentation
from gpu_restore.pipeline.quantify.slide import quantify_slides
from gpu_restore.inputs.sampling import may_belong, open_sampling

if TYPE_CHECKING:
    from anndata import AnnData

    from gpu_restore.steps.choices import Choices


@documented()
def run(
    images: Images,
    out: AnyPath | None = None,
    *,
    markers: Markers | None = None,
    nuclear: str | None = None,
    nucleus_diameter: float | None = None,
    expand: int | None = None,
    segmenter: Segmenter | None = None,
    segmenter_channels: Names | None = None,
    segmenter_finds: Finds = "nuclei",
    mask: ImageLike | None = None,
    nuclear_mask: ImageLike | None = None,
    pixel_size: float | None = None,
    exclude: Names = (),
    tma: bool = False,
    regions: AnyPath | None = None,
    ignore_regions: AnyPath | None = None,
    keep_artefacts: bool = False,
    metadata: Sheet | None = None,
    reset_corrections: bool = False,
    pairs: Pairs | None = None,
    gates: Gates | None = None,
    cell_types: Rules | None = None,
    clusters: int | None = 10,
    method: Method = "ssc",
    rule: Rule = "background",
    scope: Scope = "local",
    levelling: bool = True,
    report: bool = True,
    backend: BackendName = "auto",
    tile: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: bool = False,
) -> Results:
    """Images to cells, thresholds, clusters and a report: `quantify`, then `normalize`.

    A slide that fails midway does not stop the others, and is listed in the results' `failed`.
    """
    arguments, started = dict(locals()), time.perf_counter()
    from gpu_restore.pipeline.normalize.cohort import check_samples

    slides, how, corrections = _open_images(arguments)
    choices = _read_choices(slides, arguments, corrections)
    _check_known_samples(slides, choices)
    with open_run("run", arguments, slides, corrections, started) as current:
        _check_cores(slides, choices, current)
        with current.chores.loading(_needed_later(choices)):
            outcomes = quantify_slides(slides, how, current, progress)
        try:
            check_samples(outcomes, choices)
        except InputError:  # a gate for a core that was not found; the cells are good
            if current.store.has_new_slides and not current.store.is_finished:
                current.finish(outcomes)
            raise
        return _normalize(current, outcomes, choices, report)


@documented()
def quantify(
    images: Images,
    out: AnyPath | None = None,
    *,
    markers: Markers | None = None,
    nuclear: str | None = None,
    nucleus_diameter: float | None = None,
    expand: int | None = None,
    segmenter: Segmenter | None = None,
    segmenter_channels: Names | None = None,
    segmenter_finds: Finds = "nuclei",
    mask: ImageLike | None = None,
    nuclear_mask: ImageLike | None = None,
    pixel_size: float | None = None,
    exclude: Names = (),
    tma: bool = False,
    regions: AnyPath | None = None,
    ignore_regions: AnyPath | None = None,
    keep_artefacts: bool = False,
    metadata: Sheet | None = None,
    reset_corrections: bool = False,
    backend: BackendName = "auto",
    tile: int | None = None,
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: bool = False,
) -> Results:
    """Segment and measure images, stopping at the labels and cell tables."""
    arguments, started = dict(locals()), time.perf_counter()
    slides, how, corrections = _open_images(arguments)
    with open_run("quantify", arguments, slides, corrections, started) as current:
        outcomes = quantify_slides(slides, how, current, progress)
        return Results.of(current.finish(outcomes))


@overload
def normalize(  # type: ignore[overload-overlap]
    tables: Annotated,
    out: AnyPath | None = None,
    *,
    copy: Literal[True],
    **options: Unpack[NormalizeOptions],
) -> Annotated: ...
@overload
def normalize(  # type: ignore[overload-overlap]
    tables: AnnDataLike,
    out: AnyPath | None = None,
    *,
    copy: Literal[False] = False,
    **options: Unpack[NormalizeOptions],
) -> None: ...
@overload
def normalize(
    tables: Results | Tables,
    out: AnyPath | None = None,
    **options: Unpack[NormalizeOptions],
) -> Results: ...
@documented(
    tables="What `quantify` returned, or its folder; or a path, DataFrame, AnnData or array of "
    "cells by markers, a list of them, or a dict from slide names to them. Values are linear.",
    layer="The layer of an AnnData to read, in place of `X`.",
    key_added="The name of the results in an AnnData's `layers`, `obs` and `uns`.",
    copy="Annotate and return a copy of an AnnData.",
)
def normalize(  # type: ignore[misc]
    tables: Results | Tables,
    out: AnyPath | None = None,
    *,
    sample_column: str | None = None,
    markers: Markers | None = None,
    pixel_size: float | None = None,
    exclude: Names = (),
    tma: bool = False,
    regions: AnyPath | None = None,
    ignore_regions: AnyPath | None = None,
    keep_artefacts: bool = False,
    metadata: Sheet | None = None,
    reset_corrections: bool = False,
    pairs: Pairs | None = None,
    gates: Gates | None = None,
    cell_types: Rules | None = None,
    clusters: int | None = 10,
    method: Method = "ssc",
    rule: Rule = "background",
    scope: Scope = "local",
    levelling: bool = True,
    report: bool = True,
    backend: BackendName = "auto",
    workers: int | None = None,
    scheduler: Scheduler | None = None,
    progress: bool = False,
    layer: str | None = None,
    key_added: str = "restore",
    copy: bool = False,
) -> Results | AnnData | None:
    """Cell tables to thresholds, normalized values, clusters and a report.

    One AnnData is annotated in place, as scanpy does it. Files and a report are then kept only if
    `out` is given.
    """
    arguments, started = dict(locals()), time.perf_counter()
    from gpu_restore.api.annotate import annotate, is_anndata
    from gpu_restore.pipeline.normalize.cohort import check_samples
    from gpu_restore.pipeline.normalize.tables import keep_tables, open_tables, read_tables

    sampling = open_sampling(tma, regions, ignore_regions)
    folder = None if out is None else local_path(out)
    corrections = Corrections(folder, reset_corrections)
    how = sample_column, markers, as_names(exclude), layer, sampling, pixel_size
    slides = open_tables(tables, *how, folder, corrections)
    choices = _read_choices(slides, arguments, corrections)
    with open_run("normalize", arguments, slides, corrections, started) as current:
        with current.chores.loading(_needed_later(choices)):
            outcomes = read_tables(
                slides, current.store, current.work, current.runner, progress, current.chores.idle
            )
        check_samples(outcomes, choices)
        outcomes = keep_tables(outcomes, current.store, current.work)
        is_kept = out is not None or not is_anndata(tables)
        results = _normalize(current, outcomes, choices, report and is_kept)
    if not is_anndata(tables):
        return results
    adata = tables.to_memory(copy=True) if copy else tables
    annotate(adata, results, slides[0].table.positions, key_added)
    return adata if copy else None


def _open_images(arguments: Mapping[str, Any]) -> tuple[list[Slide], Segmentation, Corrections]:
    names = (
        "nucleus_diameter",
        "expand",
        "segmenter",
        "segmenter_channels",
        "segmenter_finds",
        "tile",
    )
    how = read_segmentation(*(arguments[name] for name in names))
    options = {option.name: arguments[option.name] for option in fields(SlideOptions)}
    options |= {"segmenter_channels": how.channels, "exclude": as_names(arguments["exclude"])}
    out = None if arguments["out"] is None else local_path(arguments["out"])
    kept = Corrections(out, arguments["reset_corrections"])
    slides = open_slides(arguments["images"], SlideOptions(**options), earlier_names(out))
    return [replace(s, sampling=kept.with_regions(s.name, s.sampling)) for s in slides], how, kept


def _read_choices(
    slides: Sequence[Any], arguments: Mapping[str, Any], corrections: Corrections
) -> Choices:
    from gpu_restore.steps.choices import read_choices

    names = (
        "pairs",
        "gates",
        "cell_types",
        "clusters",
        "method",
        "rule",
        "scope",
        "levelling",
        "keep_artefacts",
    )
    return read_choices(
        [slide.channels for slide in slides],
        **{name: arguments[name] for name in names},
        corrections=corrections,
    )


def _needed_later(choices: Choices) -> list[str]:
    """The libraries that take longest to load."""
    return ["scipy.spatial", "scipy.ndimage", *["sklearn.cluster"] * bool(choices.clusters)]


def _check_known_samples(slides: list[Slide], choices: Choices) -> None:
    """A mistyped gate should not cost hours. Only the cores of an array are not known yet."""
    panels = {
        sample: [channel.name for channel in slide.channels if channel.marker]
        for slide in slides
        for sample in slide.sampling.known_samples(slide.name)
    }
    choices.gates.named(panels, [slide.name for slide in slides if slide.sampling.tma])


def _check_cores(slides: list[Slide], choices: Choices, current: Run) -> None:
    """An array that was measured here before is soon done, and its cores are then known."""
    from gpu_restore.pipeline.quantify.core_names import check_core_names

    gates = choices.gates
    for slide in slides:
        if slide.sampling.tma and not current.store.saved(slide.name):
            # Of the slides `a` and `a_2`, the sample `a_2_B1` is the second's.
            longer = [s.name for s in slides if len(s.name) > len(slide.name)]
            typed = [
                g.sample for g in gates.rows if not any(may_belong(g.sample, s) for s in longer)
            ]
            check_core_names(slide, typed, gates.where, current.runner)


def _normalize(current: Run, outcomes: Outcomes, choices: Choices, report: bool) -> Results:
    from gpu_restore.pipeline.normalize.cohort import check_samples, normalize_cohort

    store, normalization, progress = current.store, None, current.arguments["progress"]
    in_force = (store.normalization and store.normalization.gates) or ()
    given = check_samples(outcomes, choices)
    choices = replace(
        choices, gates=current.corrections.with_gates(given, panels_of(outcomes), in_force)
    )
    if finished(outcomes):
        runner = current.processes.runner_for(finished(outcomes))
        with timed(current.timings, "normalize"):
            normalization = normalize_cohort(outcomes, choices, store, runner, progress)
    return Results.of(current.finish(outcomes, normalization, report))
