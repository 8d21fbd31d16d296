"""`run`, `quantify` and `normalize`: open and check everything, then take the stages in order.

Each keyword is the command-line option of the same name.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gpu_restore.errors import InputError
from gpu_restore.io.results import Results
from gpu_restore.pipeline.inputs import as_names
from gpu_restore.pipeline.job import Job, open_job
from gpu_restore.pipeline.quantify import quantify_slides
from gpu_restore.pipeline.sampling import open_sampling
from gpu_restore.pipeline.segmentation import Segmenter, read_segmentation
from gpu_restore.pipeline.slides import Slide, open_slides

if TYPE_CHECKING:
    from anndata import AnnData

    from gpu_restore.pipeline.choices import Choices


def quantify(
    images: Any,
    out: str | Path | None = None,
    *,
    markers: Any = None,
    nuclear: str | None = None,
    nucleus_diameter: float | None = None,
    expand: int | None = None,
    segmenter: Segmenter | None = None,
    segmenter_channels: Sequence[str] | None = None,
    segmenter_finds: str = "nuclei",
    mask: Any = None,
    nuclear_mask: Any = None,
    exclude: Sequence[str] = (),
    tma: bool = False,
    regions: str | Path | None = None,
    ignore_regions: str | Path | None = None,
    metadata: Any = None,
    backend: str = "auto",
    tile: int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = False,
) -> Results:
    """Segment and measure images, stopping at the labels and cell tables.

    `images` is a path, URL or array (NumPy, CuPy, Dask or Zarr; channels first), a list of them,
    a mapping from slide names to them, or a sample sheet. `segmenter` turns a 2-D tile of the
    nuclear channel, or a channels-first tile of `segmenter_channels`, into a 2-D label array of
    what `segmenter_finds`: "nuclei", which get a ring, or whole "cells". Without `out`, the
    results live in a temporary folder for as long as the returned object. Slides that fail midway
    are in its `failed`.
    """
    settings = dict(locals())
    how = read_segmentation(
        nucleus_diameter, expand, segmenter, segmenter_channels, segmenter_finds, tile
    )
    slides = open_slides(images, settings, nuclear, how.channels, as_names(exclude), tma)
    with open_job("quantify", settings, slides) as job:
        return job.finish(quantify_slides(slides, how, job.store, job.runner, progress))


def run(
    images: Any,
    out: str | Path | None = None,
    *,
    markers: Any = None,
    nuclear: str | None = None,
    nucleus_diameter: float | None = None,
    expand: int | None = None,
    segmenter: Segmenter | None = None,
    segmenter_channels: Sequence[str] | None = None,
    segmenter_finds: str = "nuclei",
    mask: Any = None,
    nuclear_mask: Any = None,
    exclude: Sequence[str] = (),
    tma: bool = False,
    regions: str | Path | None = None,
    ignore_regions: str | Path | None = None,
    metadata: Any = None,
    pairs: Any = None,
    gates: Any = None,
    cell_types: Any = None,
    clusters: int = 10,
    method: str = "ssc",
    rule: str = "background",
    scope: str = "local",
    backend: str = "auto",
    tile: int | None = None,
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = False,
) -> Results:
    """Images to cells, thresholds, clusters and a report: `quantify`, then `normalize`."""
    settings = dict(locals())
    from gpu_restore.pipeline.choices import read_choices
    from gpu_restore.pipeline.normalize import check_samples

    how = read_segmentation(
        nucleus_diameter, expand, segmenter, segmenter_channels, segmenter_finds, tile
    )
    slides = open_slides(images, settings, nuclear, how.channels, as_names(exclude), tma)
    choices = read_choices(slides, pairs, gates, cell_types, clusters, method, rule, scope)
    _check_known_samples(slides, choices)
    with open_job("run", settings, slides) as job:
        records = quantify_slides(slides, how, job.store, job.runner, progress)
        try:
            check_samples(records, choices)
        except InputError:  # a gate for a core that was not found; the cells are good
            if job.store.changed:
                job.finish(records)
            raise
        return _normalize(job, records, choices)


def normalize(
    tables: Any,
    out: str | Path | None = None,
    *,
    sample_column: str | None = None,
    markers: Any = None,
    exclude: Sequence[str] = (),
    tma: bool = False,
    regions: str | Path | None = None,
    ignore_regions: str | Path | None = None,
    metadata: Any = None,
    pairs: Any = None,
    gates: Any = None,
    cell_types: Any = None,
    clusters: int = 10,
    method: str = "ssc",
    rule: str = "background",
    scope: str = "local",
    backend: str = "auto",
    workers: int | None = None,
    scheduler: Any = None,
    progress: bool = False,
    layer: str | None = None,
    key_added: str = "restore",
    copy: bool = False,
) -> Results | AnnData | None:
    """Cell tables to thresholds, normalized values, clusters and a report.

    `tables` is a path, a DataFrame or an array of cells by `markers`, a list of them, or a
    mapping from slide names to them.

    One AnnData is annotated in place, or a copy is and is returned if `copy`: its `X` (or
    `layer`) is read, and the results go to `layers`, `obs` and `uns` under `key_added`.
    Files and a report are then kept only if `out` is given.
    """
    settings = dict(locals())
    from gpu_restore.pipeline.annotate import annotate, is_anndata
    from gpu_restore.pipeline.choices import read_choices
    from gpu_restore.pipeline.normalize import check_samples
    from gpu_restore.pipeline.tables import keep_tables, open_tables, read_tables

    in_place = is_anndata(tables)
    sampling = open_sampling(tma, regions, ignore_regions)
    slides = open_tables(tables, sample_column, markers, as_names(exclude), layer, sampling)
    choices = read_choices(slides, pairs, gates, cell_types, clusters, method, rule, scope)
    with open_job("normalize", settings, slides) as job:
        records = read_tables(slides, job.store, job.work, job.runner, progress)
        check_samples(records, choices)
        keep_tables(records, job.store, job.work)
        results = _normalize(job, records, choices, report=out is not None or not in_place)
    if not in_place:
        return results
    adata = tables.to_memory(copy=True) if copy else tables
    annotate(adata, results, slides[0].table.positions, key_added)
    return adata if copy else None


def _check_known_samples(slides: list[Slide], choices: Choices) -> None:
    """A mistyped gate should not cost hours. Only the cores of an array are not known yet."""
    panels = {
        sample: [channel.name for channel in slide.channels if channel.marker]
        for slide in slides
        for sample in slide.sampling.known_samples(slide.name)
    }
    choices.gates.named(panels, [slide.name for slide in slides if slide.sampling.tma])


def _normalize(job: Job, records: dict, choices: Choices, report: bool = True) -> Results:
    from gpu_restore.pipeline.normalize import normalize_cohort
    from gpu_restore.pipeline.progress import timed
    from gpu_restore.pipeline.report import write_report

    normalization = None
    if any("error" not in record for record in records.values()):
        with timed(job.timings, "normalize"):
            normalization = normalize_cohort(
                records, choices, job.store, job.work, job.runner, job.settings["progress"]
            )
    results = job.finish(records, normalization)
    if report and not (results.path / "report.html").exists():
        write_report(results, job.runner)
    return results
