"""One slide from pixels to labels and a cell table: survey, label, measure."""

from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.survey import survey
from gpu_restore.io.folder import remove
from gpu_restore.io.images import Image
from gpu_restore.io.layout import slide_path
from gpu_restore.io.zarr_writer import create_labels
from gpu_restore.pipeline import label, matching, measure
from gpu_restore.pipeline.driver import shrinking_tile
from gpu_restore.pipeline.grid import Grid, fitted_tile, make_grid
from gpu_restore.pipeline.progress import Advance, timed
from gpu_restore.pipeline.sampling import write_cells
from gpu_restore.pipeline.segmentation import Segmentation
from gpu_restore.pipeline.slides import Slide
from gpu_restore.pipeline.store import Record
from gpu_restore.pipeline.table_rows import load_rows, plan_ranges, store_rows
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.window import Window, tiles


@dataclass(frozen=True)
class _Passes:
    slide: Slide
    work: Path
    runner: Runner
    advance: Advance
    timings: dict[str, float] = field(default_factory=dict)

    def segmented(self, recipe: Recipe, how: Segmentation, tile: int) -> Record:
        slide, runner, grid = self.slide, self.runner, self._grid(tile)
        channels = slide.segmenter_channels or slide.nuclear
        first = label.Job(slide.image, channels, grid, self.work, runner.backend)
        with timed(self.timings, "label"):
            if how.segmenter:
                found = label.by_segmenter(first, recipe, how.segmenter, runner, self._half)
            else:
                found = label.by_watershed(first, recipe, runner, self._half)
            np.save(measure.seeds_path(self.work), found.seeds)
        with timed(self.timings, "measure"):
            job = self._job(grid, len(found.seeds), with_nuclei=not how.whole_cells)
            tasks = sorted(found.pieces.items())
            measured = runner.map(partial(measure.measure_pieces, job), tasks, self._half)
        return self._table(job, dict(zip(sorted(found.pieces), measured, strict=True)), np.int64)

    def masked(self, mask: Image, tile: int) -> Record:
        grid, largest = self._grid(tile), 0
        windows = list(tiles(grid.shape, grid.window))
        matched, counts, advance = None, None, self.advance
        if self.slide.nuclear_mask:
            matched, advance = matching.Job(mask, self.slide.nuclear_mask, self.work), self._half
            with timed(self.timings, "match"):
                counts = matching.match(matched, windows, self.runner, advance)
        with timed(self.timings, "measure"):
            if mask.dtype.itemsize > 4:  # only then can an id be too large for uint32
                largest = max(self.runner.map(partial(measure.largest_id, mask), windows))
            job = self._job(grid, largest, with_nuclei=matched is not None)
            found = self.runner.map(
                partial(measure.measure_mask, job, mask, matched), windows, advance
            )
        measured = {window: own for window, own in zip(windows, found, strict=True) if own}
        table = self._table(job, measured, np.int64 if largest < 2**63 else np.uint64)
        return {**table, "matching": counts}

    def _half(self, share: float) -> None:
        self.advance(share / 2)

    def _grid(self, tile: int) -> Grid:
        return make_grid(self.slide.image.shape, self.slide.image.chunks[1:], tile)

    def _job(self, grid: Grid, largest: int, with_nuclei: bool) -> measure.Job:
        image = self.slide.image
        kinds = ("cells", "nuclei") if with_nuclei else ("cells",)
        dtype = np.uint32 if largest < 2**32 else np.uint64
        path = slide_path(self.work, "labels", self.slide.name)
        remove(path)  # of a try with a larger tile
        labels = create_labels(path, grid.shape, dtype, grid.label_chunks, kinds, image.pixel_size)
        return measure.Job(image, labels, self.work, self.runner.backend)

    def _table(self, job: measure.Job, found: dict[Window, measure.Measured], ids: type) -> Record:
        slide, names = self.slide, [channel.name for channel in self.slide.channels]
        with timed(self.timings, "table"):
            ranges = plan_ranges({window: own.ids for window, own in found.items()})
            compartments = "nuclei" in job.labels.kinds
            self.runner.map(partial(store_rows, self.work, names, compartments, ids), ranges)
            rows = partial(load_rows, self.work, len(ranges))
            arguments = rows, slide.name, slide.channels, slide.sampling, self.work
            table = self.runner.call(write_cells, *arguments)
        absent = sorted({channel for own in found.values() for channel in own.absent})
        return {**table, "labels": list(job.labels.kinds), "absent_channels": absent}


def quantify_slide(
    slide: Slide, how: Segmentation, work: Path, runner: Runner, advance: Advance
) -> Record:
    """Write a slide's outputs into a work folder, and describe them."""
    passes = _Passes(slide, work, runner, advance)
    if slide.mask:
        with_tile, halo, segmentation = partial(passes.masked, slide.mask), 0, None
    else:
        with timed(passes.timings, "survey"):
            recipe = runner.call(_survey, slide, how, runner.backend)
        with_tile, halo = partial(passes.segmented, recipe, how), recipe.halo
        segmentation = {"nuclear": slide.nuclear, **asdict(recipe)}
    shape = slide.image.shape
    tile = how.tile or runner.call(fitted_tile, runner.backend, shape, runner.workers, halo)
    record, tile = shrinking_tile(with_tile, int(tile))
    return {**record, "segmentation": segmentation, "tile": tile, "timings": passes.timings}


def _survey(slide: Slide, how: Segmentation, backend: Backend) -> Recipe:
    def read(window: Window) -> np.ndarray:
        return slide.image.read([slide.nuclear], window)[0]

    return survey(
        read, slide.image.shape, backend, how.diameter, how.expand, slide.image.pixel_size
    )
