"""The measuring pass: final labels and partial sums per window."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.measure import compact, final_labels, measure_tile, merge
from gpu_restore.io.images import Image
from gpu_restore.io.zarr_writer import LabelWriter
from gpu_restore.pipeline import matching, pieces
from gpu_restore.pipeline.table_rows import store_sums
from gpu_restore.window import Window, tiles

_BLOCK_BYTES = 4 << 20  # pixels held at once by a task, unless one chunk holds more


@dataclass(frozen=True)
class Job:
    """What every task of one slide's measuring needs."""

    image: Image
    labels: LabelWriter
    work: Path
    backend: Backend


class Measured(NamedTuple):
    """What a window held."""

    ids: np.ndarray
    absent: list[int]  # the channels with absent chunks under its cells


def seeds_path(work: Path) -> Path:
    return work / "seeds.npy"


def measure_pieces(job: Job, task: tuple[Window, list[Window]]) -> Measured:
    """Write a window's labels and sums."""
    window, window_pieces = task
    codes, seeds = pieces.load(job.work, window, window_pieces)
    ids = 1 + np.searchsorted(np.load(seeds_path(job.work), mmap_mode="r"), seeds)
    for kind, labels in zip(("cells", "nuclei"), final_labels(codes, ids), strict=True):
        if kind in job.labels.kinds:
            job.labels.write(kind, window, labels)
    return _measure(job, window, codes, ids)


def measure_mask(
    job: Job, mask: Image, matched: matching.Job | None, window: Window
) -> Measured | None:
    """The same for a window of a user's mask; None if it has no cells."""
    cells = mask.read([0], window)[0]
    if not cells.any():
        return None
    job.labels.write("cells", window, cells)
    codes, ids = compact(cells)
    if matched:
        matched.mark(window, codes, ids)
        job.labels.write("nuclei", window, cells * (codes & 1).astype(bool))
    return _measure(job, window, codes, ids)


def largest_id(mask: Image, window: Window) -> int:
    return int(mask.read([0], window).max())


def _measure(job: Job, window: Window, codes: np.ndarray, ids: np.ndarray) -> Measured:
    blocks = channel_blocks(job.image, window, job.backend)
    sums = measure_tile(codes, len(ids), blocks, window, job.backend)
    ids, sums = merge([ids], [sums])
    store_sums(job.work, window, ids, sums)
    return Measured(ids, _absent_under_cells(job.image, window, codes))


def channel_blocks(image: Image, window: Window, backend: Backend) -> Iterator[np.ndarray]:
    """A window's channels, a few at a time."""
    together = image.chunks[0]
    step = max(1, _BLOCK_BYTES // (window.size * image.dtype.itemsize * together)) * together
    for first in range(0, len(image.channels), step):
        channels = range(first, min(first + step, len(image.channels)))
        out = backend.device.host_buffer((len(channels), *window.shape), image.dtype)
        yield image.read(channels, window, out)


def _absent_under_cells(image: Image, window: Window, codes: np.ndarray) -> list[int]:
    suspects = image.absent(range(len(image.channels)), window)
    found: set[int] = set()
    for chunk in tiles(image.shape, image.chunks[1:], touching=window) if suspects else ():
        if codes[chunk.within(window)].any():
            found.update(image.absent(suspects, chunk))
    return sorted(found)
