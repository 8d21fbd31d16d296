"""Whether an image's earlier results can be reused, and what its record tells the user."""

import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gpu_restore.inputs.images import Slide
from gpu_restore.inputs.options import Segmenting
from gpu_restore.inputs.sampling import Written
from gpu_restore.io.images.scenes import is_scene
from gpu_restore.io.paths import public, relative_source
from gpu_restore.io.results.records import FINGERPRINT_KIND, FromImage, make_key
from gpu_restore.io.tables.cell_files import Batch, read_batches
from gpu_restore.markers.channel import Channel, renamed_columns
from gpu_restore.steps import notes


def describe_input(slide: Slide, key: str, out: Path, earlier: FromImage | None) -> FromImage:
    """What is known of a slide before it is measured, with what an `earlier` measuring found."""
    source = public(slide.image.source)
    start = earlier or FromImage(fingerprint="", shape=(), pixel_size=None)
    return replace(
        start,
        fingerprint=FINGERPRINT_KIND + slide.fingerprints[0],
        shape=list(slide.image.shape),
        pixel_size=slide.image.pixel_size,
        relative_source=None if slide.held_image else relative_source(source, out),
        mask=public(slide.mask.source) if slide.mask else None,
        nuclear_mask=public(slide.nuclear_mask.source) if slide.nuclear_mask else None,
        measure_key=key,
    )


def measure_key(slide: Slide, how: Segmenting) -> str:
    """Everything that the labels and the means depend on. Tile, workers and backend do not."""
    cells = None
    if not slide.mask:
        # Nothing tells whether a user's function has changed, so its cells are never reused.
        diameter = how.nucleus_diameter and float(how.nucleus_diameter)
        cells = slide.nuclear, diameter, how.expand, how.segmenter and uuid.uuid4()
    index = {channel.name: i for i, channel in enumerate(slide.channels)}
    minus = [c.background and (index[c.background], c.background_scale) for c in slide.channels]
    # A fingerprint is of a whole file, which may have several scenes.
    places = (Path(each.source) for each in slide.inputs)
    pixels = slide.fingerprints, [is_scene(place) and place.name for place in places]
    return make_key(pixels, slide.image.pixel_size, minus, cells, slide.keep_artefacts)


def renamed_rows(path: Path, before: list[Channel], after: Sequence[Channel]) -> Iterator[Batch]:
    """A stored table without its samples, and under the channels' new names if any are given."""
    renamed = renamed_columns(before, after or before)
    for batch in read_batches(path):
        yield {renamed.get(n, n): v for n, v in batch.items() if n not in ("Sample", "Excluded")}


def slide_notes(channels: list[Channel], image: FromImage, written: Written) -> Iterator[str]:
    yield from notes.absence_notes(channels, image.absent_channels)
    if recipe := image.segmentation:
        yield from notes.size_notes(recipe["diameter"], recipe["other_diameter"])
    if image.matching:
        yield from notes.matching_notes(image.matching, written.cells)
    yield from notes.scatter_notes(image.scattered_ids)
    yield from notes.shift_notes(channels, image.shifts)
    if not written.cells:
        yield "No cells were found."
    yield from written.notes
