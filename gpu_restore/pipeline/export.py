"""`export`: hand a results folder to other tools."""

import warnings
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.exports.cohort import Cohort, Note
from gpu_restore.io.exports.destination import destination
from gpu_restore.io.exports.geojson import write_geojson
from gpu_restore.io.exports.ome_zarr import write_ome_zarr
from gpu_restore.io.exports.text import csv_notes, write_cells, write_gates
from gpu_restore.io.results.folder import file_name
from gpu_restore.io.paths import local_path
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.steps.gates import named
from gpu_restore.pipeline.folder.corrections import waiting_gates
from gpu_restore.executor.attempts import drive_each
from gpu_restore.executor.progress import Advance, bar
from gpu_restore.executor.opening import open_runner

FORMATS = ("h5ad", "csv", "scimap-gates", "geojson", "ome-zarr")
# Formats with a file for each slide: its suffix, then others that mean one file and no folder.
_SUFFIXES = {"csv": (".csv",), "geojson": (".geojson", ".json"), "ome-zarr": (".ome.zarr", ".zarr")}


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
    single = Path(out).name.lower().endswith(_SUFFIXES.get(to, ""))
    single &= not per_image or len(slides) == 1
    with destination(results, target, to, is_folder=to == "ome-zarr" or not single) as path:
        if to == "h5ad":
            from gpu_restore.io.exports.h5ad import write_h5ad

            with open_runner("numpy", workers) as pool:
                pool.call(write_h5ad, results, path)
        elif to == "scimap-gates":
            write_gates(results, path)
        elif to == "csv" and single:
            cohort = Cohort(results)
            with open_runner("numpy", workers) as pool:
                pool.call(write_cells, cohort, csv_notes(cohort), slides, path)
        else:
            paths = {
                s: path if single else path / (file_name(s) + _SUFFIXES[to][0]) for s in slides
            }
            _write_slides(results, to, paths, workers, progress)
        if _state(ResultsFolder(results.path)) != _state(results):
            raise InputError(f"The results in {results.path} have been replaced; export again.")
    if results.is_normalized and (waiting := waiting_gates(results)):
        message = (
            f"{out} lacks the corrections for {named(waiting)}, which are saved but not applied; "
            "press Apply in the viewer, or give the run's command again."
        )
        warnings.warn(message, InputWarning, stacklevel=2)
    if results.failed:
        message = f"{out} lacks the slides that failed: {', '.join(results.failed)}."
        warnings.warn(message, InputWarning, stacklevel=2)
    return local_path(out)


def _state(results: ResultsFolder) -> list:
    cohort = results.is_normalized and results.normalization.key
    return [cohort, *(results.record(slide).table_key for slide in results.slides)]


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
    results: ResultsFolder, to: str, paths: dict[str, Path], workers: int | None, progress: bool
) -> None:
    """Images go a tile to a worker; the others a slide to a worker."""
    with open_runner("numpy", workers) as pool:
        if to == "ome-zarr":
            # A slide that has moved is refused before the first is written.
            images = {slide: image for slide in paths if (image := results.open_image(slide))}

            def write_image(slide: str, advance: Advance) -> None:
                write_ome_zarr(results, slide, images[slide], paths[slide], pool.map)
                advance(1)

            shapes = [image.shape for image in images.values()]
            drive_each(write_image, list(images), shapes, pool, "Export", progress)
        else:
            cohort = Cohort(results)
            notes = csv_notes(cohort) if to == "csv" else cohort.notes()
            write: Callable = partial(_write_text, cohort, notes, to)
            with bar("Export", 1, progress) as shown:
                pool.map(write, list(paths.items()), shown.update)


def _write_text(cohort: Cohort, notes: dict[str, Note], to: str, target: tuple[str, Path]) -> None:
    slide, path = target
    if to == "csv":
        write_cells(cohort, notes, [slide], path)
    elif labels := cohort.results.open_labels(slide):
        write_geojson(cohort, notes, slide, labels, path)
