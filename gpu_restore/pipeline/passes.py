"""One slide from pixels to labels and a cell table: survey, label, measure."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.recipe import Recipe, check_sizes
from gpu_restore.cells.survey import survey
from gpu_restore.channel import Channel
from gpu_restore.io.cell_files import Batch, numbers
from gpu_restore.io.folder import remove
from gpu_restore.io.layout import slide_path
from gpu_restore.io.zarr_writer import create_labels
from gpu_restore.pipeline import label, measure
from gpu_restore.pipeline.driver import shrinking_tile
from gpu_restore.pipeline.grid import Grid, check_tile, fitted_tile, make_grid
from gpu_restore.pipeline.progress import Advance, timed
from gpu_restore.pipeline.sampling import write_cells
from gpu_restore.pipeline.slides import Slide
from gpu_restore.pipeline.store import Record
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.window import Window


@dataclass(frozen=True)
class Segmentation:
    diameter: float | None = None
    expand: int | None = None
    segmenter: label.Segmenter | None = None
    tile: int | None = None

    def __post_init__(self) -> None:
        check_sizes(self.diameter, self.expand)
        check_tile(self.tile)


def quantify_slide(
    slide: Slide, how: Segmentation, work: Path, runner: Runner, advance: Advance
) -> Record:
    """Write a slide's outputs into a work folder, and describe them."""
    timings: dict[str, float] = {}
    with timed(timings, "survey"):
        recipe = None if slide.mask else runner.call(_survey, slide, how, runner.backend)
    shape, halo = slide.image.shape, recipe.halo if recipe else 0

    def passes(tile: int) -> Record:
        remove(slide_path(work, "labels", slide.name))  # of a try with a larger tile
        grid = make_grid(shape, slide.image.chunks[1:], tile)
        first = label.Job(slide.mask or slide.image, slide.nuclear, grid, work, runner.backend)
        with timed(timings, "label"):
            found = _label(first, recipe, how, runner, lambda share: advance(share / 2))
        return _measure(slide, found, grid, work, runner, advance, timings)

    tile = how.tile or runner.call(fitted_tile, runner.backend, shape, runner.workers, halo)
    record, tile = shrinking_tile(passes, int(tile))
    segmentation = recipe and {"nuclear": slide.nuclear, **asdict(recipe)}
    return {**record, "segmentation": segmentation, "tile": tile, "timings": timings}


def _survey(slide: Slide, how: Segmentation, backend: Backend) -> Recipe:
    def read(window: Window) -> np.ndarray:
        return slide.image.read([slide.nuclear], window)[0]

    return survey(read, slide.image.shape, backend, how.diameter, how.expand)


def _label(
    job: label.Job, recipe: Recipe | None, how: Segmentation, runner: Runner, advance: Advance
) -> label.Labelled:
    if recipe is None:
        return label.by_mask(job, runner, advance)
    if how.segmenter:
        return label.by_segmenter(job, recipe, how.segmenter, runner, advance)
    return label.by_watershed(job, recipe, runner, advance)


def _measure(
    slide: Slide,
    found: label.Labelled,
    grid: Grid,
    work: Path,
    runner: Runner,
    advance: Advance,
    timings: dict[str, float],
) -> Record:
    segmented = slide.mask is None
    kinds = ("cells", "nuclei") if segmented else ("cells",)
    largest = len(found.seeds) if segmented else int(found.seeds.max(initial=0))
    dtype = np.dtype(np.uint32 if largest < 2**32 else np.uint64)
    id_dtype = np.dtype(np.int64 if largest < 2**63 else np.uint64)
    windows = sorted(found.pieces.items())
    with timed(timings, "measure"):
        np.save(measure.seeds_path(work), found.seeds)
        path, pixel_size = slide_path(work, "labels", slide.name), slide.image.pixel_size
        writer = create_labels(path, grid.shape, dtype, grid.label_chunks, kinds, pixel_size)
        job = measure.Job(slide.image, writer, dtype, segmented, work, runner.backend)
        task = partial(measure.measure_window, job)
        absent = runner.map(task, windows, lambda share: advance(share / 2))
    with timed(timings, "table"):
        rows = partial(_rows, job, [window for window, _ in windows], slide.channels, id_dtype)
        table = runner.call(write_cells, rows, slide.name, slide.channels, slide.sampling, work)
    return {**table, "labels": list(kinds), "absent_channels": sorted(set().union(*absent))}


def _rows(
    job: measure.Job, windows: list[Window], channels: list[Channel], id_dtype: np.dtype
) -> Iterator[Batch]:
    for batch in measure.rows(job, windows, [channel.name for channel in channels]):
        batch["CellID"] = batch["CellID"].astype(id_dtype)
        yield {name: numbers(values) for name, values in batch.items()}
