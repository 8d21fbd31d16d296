"""Bring cell tables, ours or another tool's, into a results folder."""

import shutil
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.markers.channel import Channel, renamed_columns
from gpu_restore.errors import InputError
from gpu_restore.io.tables.cell_files import Batch
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.paths import local_path, public, relative_source
from gpu_restore.io.results.records import FailedSlide, FromTable, Outcomes, SlideRecord, finished
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.table import Table, open_table
from gpu_restore.limits import SAMPLES, require_at_most
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.executor.attempts import attempt
from gpu_restore.executor.progress import bar
from gpu_restore.executor.executor import Runner
from gpu_restore.pipeline.folder.store import Store, earlier_names, make_key
from gpu_restore.inputs.naming import check_pixel_size, is_path, join_panels, listed, name_slides
from gpu_restore.inputs.sampling import Sampling, sample_name, write_cells
from gpu_restore.threads import each

_SWELLING = 8  # a table is whole in memory while it is read, at up to this many times its file


@dataclass(frozen=True)
class TableSlide:
    name: str
    table: Table
    channels: list[Channel]  # the table's, in the cohort's spelling
    sampling: Sampling
    key: str
    file: Path | None
    prefixed: bool = False  # its samples take its name first, as another table has their names

    measured_in: ResultsFolder | None = None  # from where its labels and image come along
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # of earlier results
    pixel_size: float | None = None
    fingerprint: str = ""  # when it was opened

    @property
    def in_memory(self) -> bool:
        return self.file is None

    @property
    def held_image(self) -> Any:
        return self.measured_in and self.measured_in.held_images.get(self.name)

    def understood(self) -> str:
        if self.measured_in:
            return "measured earlier"
        split = f"; {self.sampling.understood()}" if self.sampling.splits else ""
        return self.table.understood() + split

    def files(self, out: Path) -> list[Any]:
        return [] if self.is_stored_in(out) else [self.file]

    def is_stored_in(self, out: Path) -> bool:
        """Whether this is a cell table of the very folder that the results go to."""
        return self.file == slide_path(out, "cells", self.name).resolve()


def open_tables(
    tables: Any,
    sample_column: str | None,
    markers: Any,
    exclude: Sequence[str],
    layer: str | None,
    sampling: Sampling,
    pixel_size: float | None = None,
    out: Path | None = None,
    corrections: Corrections | None = None,
) -> list[TableSlide]:
    check_pixel_size(pixel_size)
    folder = _as_results(tables)
    if folder:
        tables = {name: folder.table_path("cells", name) for name in folder.slides}
    sources, given = listed(tables)
    names = name_slides(sources, given, earlier_names(out))
    if len(names) > 1 and (sampling.regions or sampling.ignored):
        raise InputError(f"Regions belong to one slide, and {len(names)} tables were given.")
    opened = [open_table(source, sample_column, markers, exclude, layer) for source in sources]
    panels = join_panels([table.channels for table in opened], exclude)
    slides = []
    for name, source, table, panel in zip(names, sources, opened, panels, strict=True):
        own, file = sampling, local_path(source).resolve() if is_path(source) else None
        if corrections and not (out and file == slide_path(out, "cells", name).resolve()):
            own = corrections.with_regions(name, sampling)
        elif corrections:  # the table has its ignored cells marked already
            corrections.require_regions_kept(name)
        if table.micrometres and (own.regions or own.ignored):
            if not pixel_size:
                raise InputError(
                    f"{table.source} has positions in micrometres, and regions are in pixels; "
                    "give --pixel-size, or export the table in pixels."
                )
            own = replace(own, unit=1 / pixel_size)
        fingerprint = table.fingerprint()
        key = make_key(fingerprint, sample_column, panel, own.identity(), pixel_size)
        slide = TableSlide(
            name, table, panel, own, key, file, pixel_size=pixel_size, fingerprint=fingerprint
        )
        is_resampled = bool(sample_column or own.needs_centroids)
        slides.append(_from_results(slide, folder, is_resampled) if folder else slide)
    return slides


def _from_results(slide: TableSlide, folder: ResultsFolder, is_resampled: bool) -> TableSlide:
    """Cells that are sorted into other samples, or renamed, no longer go with their old record."""
    slide, before = replace(slide, metadata=folder.info["metadata"]), folder.channels(slide.name)
    if is_resampled or [c.name for c in before] != [c.name for c in slide.channels]:
        return slide
    channels = [
        replace(now, background=then.background, background_scale=then.background_scale)
        for now, then in zip(slide.channels, before, strict=True)
    ]
    return replace(slide, channels=channels, measured_in=folder)


def _as_results(tables: Any) -> ResultsFolder | None:
    if isinstance(tables, list) and len(tables) == 1:
        tables = tables[0]
    if is_path(tables) and (local_path(tables) / "run.json").is_file():
        return ResultsFolder(tables)
    return tables if isinstance(tables, ResultsFolder) else None


def read_tables(
    slides: list[TableSlide],
    store: Store,
    work: Path,
    runner: Runner,
    progress: bool,
    before_writing: Callable[[], object],
) -> Outcomes:
    """The files of slides that are not `reused` wait in `work`, so a refusal changes nothing."""
    known = {slide.name: record for slide in slides if (record := _known(slide, store, work))}
    outcomes: Outcomes = dict(known)
    read_one = partial(_attempt_read, work, before_writing if runner.shares_memory else None)

    def read(wanted: list[TableSlide]) -> None:
        largest = max((slide.file.stat().st_size for slide in wanted if slide.file), default=0)
        at_once = runner.fitting(len(wanted), largest * _SWELLING)
        with bar("Tables", 1, progress and bool(wanted)) as shown:
            found = runner.map(read_one, wanted, shown.update, at_once)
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


def sharing_samples(
    samples: Mapping[str, Sequence[str]], earlier: Mapping[str, bool]
) -> dict[str, bool]:
    """Which tables put their name before their samples', since another has samples so named.

    Those were stained apart, so they must be kept apart. A table does as it did `earlier`, if it
    can, because gates go by the samples' names.
    """
    uses = Counter(sample for own in samples.values() for sample in own)
    found = {slide: any(uses[sample] > 1 for sample in own) for slide, own in samples.items()}
    taken: set[str] = set()
    for slide, was_prefixed in earlier.items():
        found[slide] = was_prefixed or not taken.isdisjoint(samples[slide])
        taken.update(() if found[slide] else samples[slide])
    return found


def prefix_samples(batch: Batch, slide: str) -> None:
    batch["Sample"] = pc.binary_join_element_wise(sample_name(slide, ""), batch["Sample"], "")


def keep_tables(outcomes: Outcomes, store: Store, work: Path) -> Outcomes:
    """Move what `read_tables` left in `work` into the results folder."""

    def keep(outcome: SlideRecord | FailedSlide) -> SlideRecord | FailedSlide:
        if isinstance(outcome, FailedSlide):
            return store.fail(outcome.name, outcome.source, outcome.error)
        return outcome if outcome.reused else store.replace(outcome, work)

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
        copy and saved and copy.table_key == saved.table_key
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


def _attempt_read(
    work: Path, before_writing: Callable[[], object] | None, slide: TableSlide
) -> SlideRecord | FailedSlide:
    record, error = attempt(_store_table, work, before_writing, slide)
    return record or FailedSlide(slide.name, public(slide.table.source), error)


def load_table(slide: TableSlide) -> tuple[Batch, list[str]]:
    """The whole table in our layout, and the samples that it names."""
    frame = slide.table.read()
    columns = each(pa.Array.from_pandas, [frame[name] for name in frame], len(frame))
    table = pa.table(columns, names=list(frame))
    if slide.file and slide.table.fingerprint() != slide.fingerprint:
        raise InputError(f"{slide.table.source} changed while it was read; run again.")
    renamed = renamed_columns(slide.table.channels, slide.channels)
    batch = {renamed.get(name, name): table[name] for name in table.column_names}
    if "Sample" not in batch:
        return batch, []
    batch["Sample"] = batch["Sample"].cast(pa.string())
    samples = batch["Sample"].drop_null().unique()
    require_at_most(len(samples), SAMPLES, "samples", slide.table.source)
    return batch, samples.to_pylist()


def table_record(
    slide: TableSlide, cells: int, samples: list[str], named: list[str]
) -> SlideRecord:
    """`named` are the `samples` as the table itself calls them."""
    return SlideRecord(
        name=slide.name,
        source=public(slide.table.source),
        cells=cells,
        samples=samples,
        channels=slide.channels,
        table_key=make_key(slide.key, slide.prefixed),
        notes=[] if cells else ["The table has no cells."],
        table=FromTable(
            slide.key, named, slide.prefixed, slide.table.micrometres, slide.pixel_size
        ),
    )


def _store_table(
    work: Path, before_writing: Callable[[], object] | None, slide: TableSlide
) -> SlideRecord:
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
    if before_writing:
        before_writing()
    cells, samples, notes = write_cells([batch], slide.name, slide.channels, slide.sampling, work)
    if not named or slide.sampling.splits:
        record = table_record(slide, cells, samples, samples)
        return replace(record, notes=[*record.notes, *notes])
    samples = [sample_name(slide.name, name) if slide.prefixed else name for name in named]
    return table_record(slide, cells, samples, named)
