"""`export`: hand a results folder to other tools."""

import re
import warnings
from os import PathLike
from pathlib import Path

from tqdm import tqdm

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.executor.attempts import each_slide
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.opening import open_executor
from gpu_restore.executor.progress import Advance, bar
from gpu_restore.io.exports.cohort import Cohort
from gpu_restore.io.exports.destination import destination
from gpu_restore.io.exports.geojson import write_geojson
from gpu_restore.io.exports.ome_zarr import write_ome_zarr
from gpu_restore.io.exports.text import csv_notes, write_cells, write_gates
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.folder import file_name
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.pipeline.folder.corrections import warn_of_waiting

# Each format's suffixes, its usual one first. They mean one file, not a folder with one a slide.
_SUFFIXES = {
    "h5ad": (".h5ad",),
    "csv": (".csv",),
    "scimap-gates": (".csv",),
    "geojson": (".geojson", ".json"),
    "ome-zarr": (".ome.zarr", ".zarr"),
}
FORMATS = tuple(_SUFFIXES)
# Endings that promise a kind of file. Any other may be part of a folder's name, as in `run.v2`.
_KIND_OF_FILE = re.compile(
    r"\.(csv|h5ad|json|geojson|zarr|gz|bz2|xz|zst|zip|tsv|txt|xlsx?|parquet|tiff?)$", re.IGNORECASE
)


def export_results(
    results: ResultsFolder, to: str, out: str | PathLike[str], workers: int | None, progress: bool
) -> Path:
    if to not in FORMATS:
        raise InputError(f"--to is {to!r}, which is no format; choose from {', '.join(FORMATS)}.")
    if not results.slides:
        raise InputError(f"No slide in {results.path} finished, so there is nothing to export.")
    if to not in ("csv", "geojson") and not results.is_normalized:
        raise InputError(f"{results.path} has no thresholds yet; use `run` or `normalize` first.")
    # Following a link keeps it a link, and shows what would really be replaced.
    target = local_path(out).resolve()
    per_image = to in ("geojson", "ome-zarr")
    slides = _with_pixels(results, to) if per_image else results.slides
    single = to in ("h5ad", "scimap-gates") or Path(out).name.lower().endswith(_SUFFIXES[to])
    ending = _KIND_OF_FILE.search(Path(out).name)
    if ending and ending[0].lower() not in _SUFFIXES[to]:
        raise InputError(f"The {to} export cannot write a {ending[0]} file; name another path.")
    single &= not per_image or len(slides) == 1
    with (
        destination(results, target, to, is_folder=to == "ome-zarr" or not single) as path,
        open_executor("numpy", workers) as executor,
    ):
        if to == "h5ad":
            from gpu_restore.io.exports.h5ad import write_h5ad

            executor.call(write_h5ad, results, path, executor.ahead)
        elif to == "scimap-gates":
            write_gates(results, path)
        elif to == "csv" and single:
            cohort = Cohort(results)
            executor.call(write_cells, cohort, csv_notes(cohort), slides, path, executor.ahead)
        else:
            paths = {
                s: path if single else path / (file_name(s) + _SUFFIXES[to][0]) for s in slides
            }
            with bar("Export", progress) as shown:
                _write_slides(results, to, paths, executor, shown)
        if results.is_replaced():
            raise InputError(f"The results in {results.path} have been replaced; export again.")
    if results.is_normalized:
        warn_of_waiting(results, out)
    if results.failed:
        message = f"{out} lacks the slides that failed: {', '.join(results.failed)}."
        warnings.warn(message, InputWarning, stacklevel=2)
    return local_path(out)


def _with_pixels(results: ResultsFolder, to: str) -> list[str]:
    slides = [slide for slide in results.slides if results.record(slide).image]
    if not slides:
        raise InputError(
            f"{results.path} was made from cell tables, and {to} needs images; export h5ad or csv."
        )
    if others := [slide for slide in results.slides if slide not in slides]:
        message = f"Left out, since they came as cell tables: {', '.join(others)}."
        warnings.warn(message, InputWarning, stacklevel=3)
    return slides


def _write_slides(
    results: ResultsFolder, to: str, paths: dict[str, Path], executor: Executor, shown: tqdm
) -> None:
    if to == "ome-zarr":
        # A slide that has moved is refused before the first is written.
        images = {slide: image for slide in paths if (image := results.open_image(slide))}

        def write_image(slide: str, advance: Advance) -> None:
            write_ome_zarr(results, slide, images[slide], paths[slide], executor.map)
            images[slide].cache.clear()
            advance(1)

        each_slide(write_image, list(images), [i.shape for i in images.values()], executor, shown)
        return
    cohort = Cohort(results)
    notes = csv_notes(cohort) if to == "csv" else cohort.notes()

    def write_text(slide: str) -> None:
        if to == "csv":
            write_cells(cohort, notes, [slide], paths[slide], executor.ahead)
        elif labels := results.open_labels(slide):
            write_geojson(cohort, notes, slide, labels, paths[slide], executor.ahead)

    executor.map(write_text, paths, shown.update)
