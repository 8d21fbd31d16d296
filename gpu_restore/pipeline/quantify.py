"""A cohort of images to labels and cell tables, redoing only what has changed."""

import os
import uuid
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

from gpu_restore.channel import Channel, renamed_columns
from gpu_restore.io.cell_files import Batch, read_batches
from gpu_restore.io.folder import scratch
from gpu_restore.io.layout import slide_path
from gpu_restore.io.paths import public
from gpu_restore.pipeline.driver import attempt_each
from gpu_restore.pipeline.matching import matching_notes
from gpu_restore.pipeline.passes import quantify_slide
from gpu_restore.pipeline.progress import Advance
from gpu_restore.pipeline.sampling import write_cells
from gpu_restore.pipeline.segmentation import Segmentation
from gpu_restore.pipeline.slides import Slide
from gpu_restore.pipeline.store import Record, Store, make_key
from gpu_restore.pipeline.tasks import Runner


def quantify_slides(
    slides: list[Slide], how: Segmentation, store: Store, runner: Runner, progress: bool
) -> dict[str, Record]:
    """Every slide's record; a slide that fails does not stop the others."""
    update, shapes = partial(_update, how, store, runner), [slide.image.shape for slide in slides]
    outcomes = attempt_each(update, slides, shapes, runner, "Cells", progress)
    return {
        slide.name: {**record, "notes": _notes(slide, record)}
        if record
        else store.fail(slide.name, public(slide.image.source), error)
        for slide, (record, error) in zip(slides, outcomes, strict=True)
    }


def _update(
    how: Segmentation, store: Store, runner: Runner, slide: Slide, advance: Advance
) -> Record:
    source, fingerprint = public(slide.image.source), slide.opened.fingerprint()
    measure_key = _measure_key(slide, fingerprint, how)
    described = {
        "source": source,
        "relative_source": None if slide.held_image else _relative(source, store.out),
        "fingerprint": fingerprint,
        "mask": slide.mask and public(slide.mask.source),
        "nuclear_mask": slide.nuclear_mask and public(slide.nuclear_mask.source),
        "shape": list(slide.image.shape),
        "pixel_size": slide.image.pixel_size,
        "channels": [asdict(channel) for channel in slide.channels],
        "measure_key": measure_key,
        "table_key": make_key(measure_key, slide.channels, slide.sampling.identity()),
    }
    store.bring_back(slide.name)
    saved = store.saved(slide.name)
    if saved.get("table_key") == described["table_key"]:
        advance(1)
        return store.describe(slide.name, described) | {"reused": True}
    reused = saved.get("measure_key") == measure_key
    with scratch(store.out) as work:
        if reused:
            before = [Channel(**fields) for fields in saved["channels"]]
            path = slide_path(store.out, "cells", slide.name)
            rows = partial(_renamed, path, before, slide.channels)
            table = runner.call(write_cells, rows, slide.name, slide.channels, slide.sampling, work)
            found = {**saved, **table}
            advance(1)
        else:
            found = quantify_slide(slide, how, work, runner, advance)
        record = store.replace(slide.name, {**found, **described}, work, keep_labels=reused)
    return {**record, "reused": reused}


def _relative(source: str, out: Path) -> str | None:
    """On Windows there is no such path from one drive to another."""
    return os.path.relpath(source, out) if Path(source).drive == out.drive else None


def _measure_key(slide: Slide, fingerprint: str, how: Segmentation) -> str:
    """Everything that the labels and the means depend on. Tile, workers and backend do not."""
    if slide.mask:
        cells: object = [mask.fingerprint() for mask in (slide.mask, slide.nuclear_mask) if mask]
    else:
        # Nothing tells whether a user's function has changed, so its cells are never reused.
        diameter = how.diameter and float(how.diameter)
        cells = slide.nuclear, diameter, how.expand, how.segmenter and uuid.uuid4()
    index = {channel.name: i for i, channel in enumerate(slide.channels)}
    subtracted = [
        c.background and (index[c.background], c.background_scale) for c in slide.channels
    ]
    return make_key(fingerprint, subtracted, cells)


def _renamed(path: Path, before: list[Channel], after: list[Channel]) -> Iterator[Batch]:
    """A stored table under new channel names, without its samples."""
    renamed = renamed_columns(before, after)
    for batch in read_batches(path):
        yield {renamed.get(n, n): v for n, v in batch.items() if n not in ("Sample", "Excluded")}


def _notes(slide: Slide, record: Record) -> list[str]:
    notes = []
    if record["absent_channels"]:
        names = ", ".join(slide.channels[i].name for i in record["absent_channels"])
        notes.append(
            f"Chunks of {names} are absent under cells and were read as the fill value; "
            "check that the image was copied whole."
        )
    if other := (record["segmentation"] or {}).get("other_diameter"):
        notes.append(
            f"Many nuclei are about {other:.0f} px wide, where the typical one is "
            f"{record['segmentation']['diameter']:.0f} px, and may be split or missed. Check their "
            f"outlines; --nucleus-diameter {other:.0f} would suit them."
        )
    if slide.nuclear_mask:
        notes += matching_notes(record["matching"], record["cells"])
    if not record["cells"]:
        notes.append("No cells were found.")
    elif not record["samples"]:
        notes.append("No cores were found.")
    return notes
