"""Bring cell tables, ours or another tool's, into a results folder."""

import shutil
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from gpu_restore.errors import InputError
from gpu_restore.executor.attempts import attempt
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import bar
from gpu_restore.inputs.sampling import sample_name, write_cells
from gpu_restore.inputs.tables import (
    TableSlide,
    load_table,
    prefix_samples,
    sharing_samples,
    table_record,
)
from gpu_restore.io.paths import public, relative_source
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import FailedSlide, Outcomes, SlideRecord, finished
from gpu_restore.pipeline.folder.store import Store


def read_tables(
    slides: list[TableSlide], store: Store, executor: Executor, progress: bool
) -> Outcomes:
    """The files of slides that are not `reused` wait in the work folder: a refusal may follow."""
    work = store.swap.work
    known = {slide.name: record for slide in slides if (record := _known(slide, store, work))}
    outcomes: Outcomes = dict(known)

    def read(wanted: list[TableSlide]) -> None:
        largest = max((s.table.bytes_in_memory(s.file) for s in wanted if s.file), default=0)
        with bar("Tables", progress and bool(wanted)) as shown:
            found = executor.distribute(partial(_attempt_read, work), wanted, shown.update, largest)
        outcomes.update({outcome.name: outcome for outcome in found})

    read([slide for slide in slides if slide.name not in known])
    if isinstance(first := outcomes[slides[0].name], FailedSlide) and not finished(outcomes):
        raise InputError(first.error)
    ours = {s.name for s in slides if s.measured_in or s.is_stored_in(store.out)}
    tables = {r.name: r.table for r in finished(outcomes) if r.table and r.name not in ours}
    # The slides of the last results come first, so that they are the ones to keep their names.
    in_order = [name for name in {**store.previous.get("slides", {}), **tables} if name in tables]
    earlier = {n: r.table.prefixed for n in in_order if (r := store.saved(n)) and r.table}
    clashes = sharing_samples({n: table.own_samples for n, table in tables.items()}, earlier)
    wrong = [s for s in slides if s.name in tables and tables[s.name].prefixed != clashes[s.name]]
    read([replace(slide, prefixed=clashes[slide.name]) for slide in wrong])
    return {slide.name: outcomes[slide.name] for slide in slides}


def keep_tables(outcomes: Outcomes, store: Store) -> Outcomes:
    """Move what `read_tables` left in the work folder into the results folder."""

    def keep(outcome: SlideRecord | FailedSlide) -> SlideRecord | FailedSlide:
        if isinstance(outcome, FailedSlide):
            return store.fail(outcome.name, outcome.source, outcome.error)
        if outcome.table and not outcome.reused and Path(outcome.source).is_absolute():
            beside = relative_source(outcome.source, store.out)
            outcome = replace(outcome, table=replace(outcome.table, relative_source=beside))
        return outcome if outcome.reused else store.replace(outcome, store.swap.work)

    return {name: keep(outcome) for name, outcome in outcomes.items()}


def _known(slide: TableSlide, store: Store, work: Path) -> SlideRecord | None:
    """The record of a slide whose table need not be read."""
    saved = store.saved(slide.name, may_wait=False)
    if slide.is_stored_in(store.out):
        if not saved and slide.measured_in:  # its resume record is lost, but `run.json` has it too
            saved = slide.measured_in.record(slide.name)
        stored = [channel.name for channel in slide.table.channels]
        if (
            not saved
            or slide.sampling.needs_centroids
            or slide.table.sample_column != "Sample"
            or stored != [c.name for c in slide.channels]
        ):
            raise InputError(f"{slide.file} would be rewritten by this run; name another folder.")
        return _sized(replace(saved, channels=slide.channels, reused=True), slide.pixel_size)
    copy = slide.measured_in and slide.measured_in.record(slide.name)
    if slide_path(store.out, "labels", slide.name).exists() and not (
        copy and saved and _are_of_one_image(copy, saved)
    ):
        raise InputError(
            f"{store.out} holds the measured slide {slide.name!r}, which the table of that name "
            "would replace; name another folder."
        )
    if slide.measured_in:
        return _copy(slide, slide.measured_in, store.out, work)
    if saved := store.saved(slide.name, lambda r: r.table and r.table.input_key == slide.key):
        return replace(saved, source=public(slide.table.source), reused=True)
    return None


def _are_of_one_image(first: SlideRecord, second: SlideRecord) -> bool:
    stamps = [record.image and record.image.fingerprint for record in (first, second)]
    is_same = first.source == second.source and stamps[0] == stamps[1]
    return is_same or first.table_key == second.table_key


def _copy(slide: TableSlide, folder: ResultsFolder, out: Path, work: Path) -> SlideRecord:
    """A slide's files from another results folder, which stays as it is."""
    record = folder.record(slide.name)
    for part in record.parts:
        source, target = (slide_path(root, part, slide.name) for root in (folder.path, work))
        target.parent.mkdir(exist_ok=True)
        (shutil.copytree if source.is_dir() else shutil.copy)(source, target)
    if (image := record.image) and image.relative_source:
        beside = relative_source(folder.places(slide.name)[-1], out)
        record = replace(record, image=replace(image, relative_source=beside))
    return _sized(
        replace(record, channels=slide.channels, excluded={}, reused=False), slide.pixel_size
    )


def _sized(record: SlideRecord, pixel_size: float | None) -> SlideRecord:
    """An earlier record, with the pixel size that the user gives now."""
    if pixel_size and record.image:
        return replace(record, image=replace(record.image, pixel_size=pixel_size))
    if pixel_size and record.table:
        return replace(record, table=replace(record.table, pixel_size=pixel_size))
    return record


def _attempt_read(work: Path, slide: TableSlide) -> SlideRecord | FailedSlide:
    record, error = attempt(_store_table, work, slide)
    if record and not record.is_small:
        pa.default_memory_pool().release_unused()  # the later steps cannot reuse Arrow's memory
    return record or FailedSlide(slide.name, public(slide.table.source), error)


def _store_table(work: Path, slide: TableSlide) -> SlideRecord:
    batch, named = load_table(slide)
    if slide.sampling.needs_centroids and not {"X_centroid", "Y_centroid"} <= set(batch):
        raise InputError(f"{slide.table.source} has no cell positions, so it cannot have regions.")
    if slide.sampling.needs_centroids and len(named) > 1:
        raise InputError(
            f"{slide.table.source} holds {len(named)} samples, whose positions may overlap; "
            "regions and --tma need a table of one slide."
        )
    if slide.prefixed and "Sample" in batch:
        prefix_samples(batch, slide.name)
    cells, samples, notes = write_cells([batch], slide.name, slide.channels, slide.sampling, work)
    if not named or slide.sampling.splits:
        record = table_record(slide, cells, samples, samples)
        return replace(record, notes=[*record.notes, *notes])
    samples = [sample_name(slide.name, name) if slide.prefixed else name for name in named]
    return table_record(slide, cells, samples, named)
