"""Bring cell tables, ours or another tool's, into a results folder."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.channel import Channel, renamed_columns
from gpu_restore.errors import InputError
from gpu_restore.io.layout import slide_path
from gpu_restore.io.paths import local_path, public
from gpu_restore.io.tables import Table, open_table
from gpu_restore.pipeline.driver import attempt
from gpu_restore.pipeline.inputs import is_path, join_panels, listed, name_slides
from gpu_restore.pipeline.progress import bar
from gpu_restore.pipeline.sampling import Sampling, sample_name, write_cells
from gpu_restore.pipeline.store import Record, Store, make_key
from gpu_restore.pipeline.tasks import Runner

_AT_ONCE = 3  # a table is whole in memory while it is read


@dataclass(frozen=True)
class TableSlide:
    name: str
    table: Table
    channels: list[Channel]  # the table's, in the cohort's spelling
    sampling: Sampling
    key: str
    file: Path | None
    prefixed: bool = False  # its samples take its name first, as another table has their names

    held_image = None

    @property
    def in_memory(self) -> bool:
        return self.file is None

    @property
    def metadata(self) -> dict[str, str]:
        return {}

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
) -> list[TableSlide]:
    sources, given = listed(tables)
    names = name_slides(sources, given)
    if len(names) > 1 and (sampling.regions or sampling.ignored):
        raise InputError(f"Regions belong to one slide, and {len(names)} tables were given.")
    opened = [open_table(source, sample_column, markers, exclude, layer) for source in sources]
    panels = join_panels([table.channels for table in opened], exclude)
    slides = []
    for name, source, table, panel in zip(names, sources, opened, panels, strict=True):
        if table.micrometres and (sampling.regions or sampling.ignored):
            raise InputError(
                f"{table.source} has positions in micrometres, and regions are in pixels; "
                "export the table in pixels, or with a column of samples."
            )
        key = make_key(table.fingerprint(), sample_column, panel, sampling.identity())
        file = local_path(source).resolve() if is_path(source) else None
        slides.append(TableSlide(name, table, panel, sampling, key, file))
    return slides


def read_tables(
    slides: list[TableSlide], store: Store, work: Path, runner: Runner, progress: bool
) -> dict[str, Record]:
    """Each slide's record. Those not `reused` wait in `work`, so a refusal changes nothing."""
    records = {slide.name: _reusable(slide, store) for slide in slides}

    def read(wanted: list[TableSlide]) -> None:
        with bar("Tables", 1, progress and bool(wanted)) as shown:
            found = runner.map(partial(_attempt_read, work), wanted, shown.update, _AT_ONCE)
        records.update({record["name"]: record for record in found})

    read([slide for slide in slides if not records[slide.name]])
    errors = [record["error"] for record in records.values() if "error" in record]
    if len(errors) == len(slides):
        raise InputError(errors[0])
    # Samples of the same name in two tables were stained apart, so they are kept apart.
    own = {name: record.get("own_samples", []) for name, record in records.items()}
    counts = Counter(sample for samples in own.values() for sample in samples)
    wanted = [replace(s, prefixed=any(counts[x] > 1 for x in own[s.name])) for s in slides]
    read([s for s in wanted if s.prefixed != records[s.name].get("prefixed", False)])
    return records


def keep_tables(records: dict[str, Record], store: Store, work: Path) -> None:
    for name, record in records.items():
        if "error" in record:
            records[name] = store.fail(name, record["source"], record["error"])
        elif not record["reused"]:
            store.replace(name, record, work)


def _reusable(slide: TableSlide, store: Store) -> Record:
    saved = store.saved(slide.name)
    if slide.is_stored_in(store.out):
        stored = [channel.name for channel in slide.table.channels]
        if (
            not saved
            or slide.sampling.needs_centroids
            or slide.table.sample_column != "Sample"
            or stored != [c.name for c in slide.channels]
        ):
            raise InputError(f"{slide.file} would be rewritten by this run; name another folder.")
        channels = [asdict(channel) for channel in slide.channels]
        return {**saved, "channels": channels, "own_samples": [], "prefixed": False, "reused": True}
    if slide_path(store.out, "labels", slide.name).exists():
        raise InputError(
            f"{store.out} holds the measured slide {slide.name!r}, which the table of that name "
            "would replace; name another folder."
        )
    if saved.get("input_key") != slide.key:
        return {}
    return {**saved, "source": public(slide.table.source), "reused": True}


def _attempt_read(work: Path, slide: TableSlide) -> Record:
    record, error = attempt(_read, work, slide)
    outcome = {"status": "done", **record} if record else {"status": "failed", "error": error}
    return {"name": slide.name, "source": public(slide.table.source), **outcome}


def _read(work: Path, slide: TableSlide) -> Record:
    table = pa.Table.from_pandas(slide.table.read(), preserve_index=False, nthreads=1)
    renamed = renamed_columns(slide.table.channels, slide.channels)
    batch = {renamed.get(name, name): table[name] for name in table.column_names}
    if slide.sampling.needs_centroids and not {"X_centroid", "Y_centroid"} <= set(batch):
        raise InputError(f"{slide.table.source} has no cell positions, so it cannot have regions.")
    own = []
    if "Sample" in batch:
        batch["Sample"] = batch["Sample"].cast(pa.string())
        own = batch["Sample"].drop_null().unique().to_pylist()
        if slide.sampling.needs_centroids and len(own) > 1:
            raise InputError(
                f"{slide.table.source} holds {len(own)} samples, whose positions may overlap; "
                "regions and --tma need a table of one slide."
            )
        if slide.prefixed:
            prefix = sample_name(slide.name, "")
            batch["Sample"] = pc.binary_join_element_wise(prefix, batch["Sample"], "")
    record = write_cells(lambda: iter([batch]), slide.name, slide.channels, slide.sampling, work)
    if own and not slide.sampling.splits:
        record["samples"] = [sample_name(slide.name, s) if slide.prefixed else s for s in own]
    else:
        own = record["samples"]
    return {
        **record,
        "channels": [asdict(channel) for channel in slide.channels],
        "own_samples": own,
        "prefixed": slide.prefixed,
        "input_key": slide.key,
        "table_key": make_key(slide.key, slide.prefixed),
        "notes": [] if record["cells"] else ["The table has no cells."],
        "reused": False,
    }
