"""Open and check cell tables, ours or another tool's, and read them in our layout."""

import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.inputs.naming import as_names, is_path, join_panels, listed, name_slides
from gpu_restore.inputs.options import NormalizeOptions
from gpu_restore.inputs.sampling import Sampling, open_sampling, sample_name
from gpu_restore.io.paths import local_path, public
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import FromTable, SlideRecord, make_key
from gpu_restore.io.tables.cell_files import Batch
from gpu_restore.io.tables.table import Table, open_table
from gpu_restore.limits import SAMPLES, check_pixel_size, require_at_most
from gpu_restore.markers.channel import Channel, renamed_columns
from gpu_restore.markers.names import some


@dataclass(frozen=True)
class TableSlide:
    name: str
    table: Table
    channels: list[Channel]  # the table's, in the cohort's spelling
    sampling: Sampling
    key: str
    file: Path | None
    pixel_size: float | None
    fingerprint: str  # when it was opened
    prefixed: bool = False  # whether its name goes before its samples', which another table shares
    measured_in: ResultsFolder | None = None  # the results that also hold its labels and image
    metadata: dict[str, dict[str, str]] = field(default_factory=dict)  # of earlier results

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
    options: NormalizeOptions,
    earlier: Mapping[str, str] | None = None,
    corrected: Callable[[str, Path | None, Sampling], Sampling] = lambda name, file, given: given,
) -> list[TableSlide]:
    """A file keeps the name that it had `earlier`. `corrected` adds a slide's kept regions."""
    tables, sample_column = options.tables, options.sample_column
    sampling = open_sampling(options.tma, options.regions, options.ignore_regions)
    check_pixel_size(options.pixel_size)
    folder, exclude = _as_results(tables), as_names(options.exclude)
    if folder:
        tables = {name: folder.table_path("cells", name) for name in folder.slides}
        if failed := some(list(folder.failed)):
            message = f"Left out, since they failed in {folder.path}: {failed}."
            warnings.warn(message, InputWarning, stacklevel=2)
    sources, given = listed(tables)
    names = name_slides(sources, given, earlier)
    if len(names) > 1 and (sampling.regions or sampling.ignored):
        raise InputError(f"Regions belong to one slide, and {len(names)} tables were given.")
    opened = [
        open_table(s, sample_column, options.markers, exclude, options.layer) for s in sources
    ]
    panels = join_panels([table.channels for table in opened], exclude)
    slides = []
    for name, source, table, panel in zip(names, sources, opened, panels, strict=True):
        file = local_path(source).resolve() if is_path(source) else None
        own = corrected(name, file, sampling)
        pixel_size = options.pixel_size or (folder.record(name).pixel_size if folder else None)
        if table.micrometres and pixel_size and own.needs_centroids:
            own = replace(own, unit=1 / pixel_size)
        elif table.micrometres and (own.regions or own.ignored):
            raise InputError(
                f"{table.source} has positions in micrometres, and regions are in pixels; "
                "give --pixel-size, or export the table in pixels."
            )
        fingerprint = table.fingerprint()
        key = make_key(
            fingerprint, sample_column, panel, table.positions, own.identity(), pixel_size
        )
        slide = TableSlide(name, table, panel, own, key, file, pixel_size, fingerprint)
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


def sharing_samples(
    samples: Mapping[str, Sequence[str]], earlier: Mapping[str, bool]
) -> dict[str, bool]:
    """Which tables need their name before their samples', because another has the same samples.

    Samples of different tables were stained apart, and must not be merged. Where it can, a table
    keeps its `earlier` choice, because gates go by the samples' names.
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


def load_table(slide: TableSlide) -> tuple[Batch, list[str]]:
    """The whole table in our layout, and the samples that it names."""
    frame = slide.table.read()
    # NaN stays NaN among floats, which saves a pass over them.
    columns = [pa.array(own, from_pandas=own.dtype != float) for _, own in frame.items()]
    table = pa.table(columns, names=list(frame))
    if slide.file and slide.table.fingerprint() != slide.fingerprint:
        raise InputError(f"{slide.table.source} changed while it was read; run again.")
    renamed = renamed_columns(slide.table.channels, slide.channels)
    batch = {renamed.get(name, name): table[name] for name in table.column_names}
    if "Excluded" in batch:
        batch["Excluded"] = batch["Excluded"].cast(pa.string())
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
