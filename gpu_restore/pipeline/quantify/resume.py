"""Which of an image's earlier results still hold, and what to tell the user of the new ones."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpu_restore.markers.channel import Channel, renamed_columns
from gpu_restore.io.tables.cell_files import Batch, read_batches
from gpu_restore.io.paths import public, relative_source
from gpu_restore.io.results.records import FromImage, SlideRecord
from gpu_restore.io.results.reader import counted
from gpu_restore.pipeline.folder.store import make_key
from gpu_restore.inputs.images import Slide
from gpu_restore.steps.matching import matching_notes
from gpu_restore.steps.register import shift_notes
from gpu_restore.pipeline.quantify.segmentation import Segmentation


def describe_input(slide: Slide, key: str, out: Path, earlier: FromImage | None) -> FromImage:
    """What is known of a slide before it is measured, with what an `earlier` measuring found."""
    start = earlier or FromImage(fingerprint="", shape=(), pixel_size=None)
    return replace(
        start,
        fingerprint=slide.fingerprints[0],
        shape=list(slide.image.shape),
        pixel_size=slide.image.pixel_size,
        relative_source=None
        if slide.held_image
        else relative_source(public(slide.image.source), out),
        mask=public(slide.mask.source) if slide.mask else None,
        nuclear_mask=public(slide.nuclear_mask.source) if slide.nuclear_mask else None,
        measure_key=key,
    )


def measure_key(slide: Slide, how: Segmentation) -> str:
    """Everything that the labels and the means depend on. Tile, workers and backend do not."""
    cells = None
    if not slide.mask:
        # Nothing tells whether a user's function has changed, so its cells are never reused.
        diameter = how.diameter and float(how.diameter)
        cells = slide.nuclear, diameter, how.expand, how.segmenter and uuid.uuid4()
    index = {channel.name: i for i, channel in enumerate(slide.channels)}
    subtracted = [
        c.background and (index[c.background], c.background_scale) for c in slide.channels
    ]
    return make_key(
        slide.fingerprints, slide.image.pixel_size, subtracted, cells, slide.keep_artefacts
    )


@dataclass(frozen=True)
class RenamedRows:
    """A stored table under new channel names, without its samples."""

    path: Path
    before: list[Channel]
    after: list[Channel]

    def __iter__(self) -> Iterator[Batch]:
        renamed = renamed_columns(self.before, self.after)
        for batch in read_batches(self.path):
            yield {
                renamed.get(n, n): v for n, v in batch.items() if n not in ("Sample", "Excluded")
            }


def slide_notes(record: SlideRecord, image: FromImage) -> list[str]:
    notes = absence_notes(record.channels, image.absent_channels)
    if recipe := image.segmentation:
        notes += size_notes(recipe["diameter"], recipe["other_diameter"])
    if image.matching:
        notes += matching_notes(image.matching, record.cells)
    notes += scatter_notes(image.scattered_ids) + shift_notes(record.channels, image.shifts)
    if not record.cells:
        notes.append("No cells were found.")
    elif not record.samples:
        notes.append("No cores were found.")
    return notes


def absence_notes(channels: Sequence[Channel], absent: Sequence[int]) -> list[str]:
    if not absent:
        return []
    return [
        f"Chunks of {', '.join(channels[i].name for i in absent)} are absent under cells and were "
        "read as the fill value; check that the image was copied whole."
    ]


def scatter_notes(count: int) -> list[str]:
    note = (
        f"The mask has {counted(count, 'id')} on pieces far apart, which are measured as one cell."
    )
    return [note] if count else []


def size_notes(diameter: float, other_diameter: float | None) -> list[str]:
    if other_diameter is None:
        return []
    return [
        f"Many nuclei are about {other_diameter:.0f} px wide, where the typical one is "
        f"{diameter:.0f} px, and may be split or missed. Check their outlines; "
        f"--nucleus-diameter {other_diameter:.0f} would suit them."
    ]
