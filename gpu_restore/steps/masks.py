"""Measure the cells of label images, with everything in memory."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import ignore
from gpu_restore.io.images.despiked import find_hot_limits
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.mask import Mask
from gpu_restore.io.results.records import Matching
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import counted
from gpu_restore.qc.hot_pixels import HotPixels
from gpu_restore.steps.matching import MatchPass, Nuclei, NumberedLikeCells
from gpu_restore.steps.measure import MeasurePass
from gpu_restore.steps.notes import absence_notes, matching_notes, scatter_notes
from gpu_restore.steps.tiling import make_tiling
from gpu_restore.steps.workspace import InMemory


def measure_masks(
    image: Image,
    channels: Sequence[Channel],
    masks: tuple[Mask, Mask | None],
    keep_artefacts: bool,
    tile: int | None,
    executor: Executor,
) -> tuple[pa.Table, list[str]]:
    """The table of the cells, with means over their nuclei if those are given; and its notes."""
    windows = make_tiling(image.shape, image.chunks[1:], tile or max(image.shape)).windows()
    (mask, nuclear_mask), workspace, matching = masks, InMemory(executor.backend), None
    nuclei: Nuclei | None = None
    if nuclear_mask:
        nuclei = alike = NumberedLikeCells(mask, nuclear_mask, executor.backend)
        if not all(executor.map(alike.holds_in, windows)):
            nuclei = by_overlap = MatchPass(mask, nuclear_mask, workspace)
            matching = by_overlap.run(windows, executor, ignore)
    hot = HotPixels() if keep_artefacts else executor.call(find_hot_limits, image, channels)
    measuring = MeasurePass(image, None, workspace, executor.backend, hot, bool(nuclei))
    found = measuring.run_on_mask(mask, nuclei, windows, executor, ignore)
    table = pa.concat_tables(map(pa.table, found.batches(channels, executor.map)))
    if nuclei and not matching:  # each lies in its own cell, but a cell may have none
        known = [np.isfinite(table[channel.column("nucleus")]) for channel in channels]
        matching = Matching(int(np.any(known, axis=0).sum()), 0, 0, 0, 0)
    notes = list(absence_notes(channels, found.absent))
    if count := found.hot_pixels.count:
        notes.append(f"Replaced {counted(count, 'hot pixel')}; --keep-artefacts keeps them.")
    notes += scatter_notes(found.scattered_ids(mask))
    notes += matching_notes(matching, len(table)) if matching else ()
    return table, notes
