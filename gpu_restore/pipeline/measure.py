"""The measuring pass: final labels and partial sums per window, then the sums as table rows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.measure import Sums, compact, features, final_labels, measure_tile, merge
from gpu_restore.io.images import Image
from gpu_restore.io.zarr_writer import LabelWriter
from gpu_restore.pipeline import pieces
from gpu_restore.window import Window, tiles

_BLOCK_BYTES = 4 << 20  # pixels held at once by a task, unless one chunk holds more
_ROWS = 65536  # cells held at once while the table is written


@dataclass(frozen=True)
class Job:
    """What every task of one slide's measuring needs."""

    image: Image
    labels: LabelWriter
    segmented: bool  # else the cells are a mask's, and have no nuclei
    work: Path
    backend: Backend


def seeds_path(work: Path) -> Path:
    return work / "seeds.npy"


def measure_pieces(job: Job, task: tuple[Window, list[Window]]) -> list[int]:
    """Write a window's labels and sums. Returns the channels with absent chunks under cells."""
    window, window_pieces = task
    codes, seeds = pieces.load(job.work, window, window_pieces)
    ids = 1 + np.searchsorted(np.load(seeds_path(job.work), mmap_mode="r"), seeds)
    cells, nuclei = final_labels(codes, ids)
    job.labels.write("cells", window, cells)
    job.labels.write("nuclei", window, nuclei)
    return _measure(job, window, codes, ids)


def measure_mask(job: Job, mask: Image, window: Window) -> list[int] | None:
    """The same for a window of a user's mask; None if it has no cells."""
    cells = mask.read([0], window)[0]
    if not cells.any():
        return None
    job.labels.write("cells", window, cells)
    return _measure(job, window, *compact(cells))


def largest_id(mask: Image, window: Window) -> int:
    return int(mask.read([0], window).max())


def _measure(job: Job, window: Window, codes: np.ndarray, ids: np.ndarray) -> list[int]:
    blocks = channel_blocks(job.image, window, job.backend)
    sums = measure_tile(codes, len(ids), blocks, window, job.backend)
    _save(job.work, window, *merge([ids], [sums]))
    return _absent_under_cells(job.image, window, codes)


def rows(
    job: Job, windows: Sequence[Window], names: Sequence[str]
) -> Iterator[dict[str, np.ndarray]]:
    """The cell table in order of CellID, a batch at a time; one empty batch if it has no cells."""
    if not windows:
        yield _columns(job, np.empty(0, np.int64), _no_sums(job), names)
        return
    ids = [np.load(_path(job.work, "ids", window)) for window in windows]
    firsts = np.unique(np.concatenate(ids))[::_ROWS]
    bounds = [[*np.searchsorted(own, firsts), len(own)] for own in ids]
    for batch in range(len(firsts)):
        batch_ids, parts = [], []
        for window, own, edges in zip(windows, ids, bounds, strict=True):
            part = slice(edges[batch], edges[batch + 1])
            if part.start < part.stop:
                stored = np.load(_path(job.work, "sums", window), mmap_mode="r")[part]
                batch_ids.append(own[part])
                parts.append(Sums(*(np.array(stored[field]) for field in Sums._fields)))
        yield _columns(job, *merge(batch_ids, parts), names)


def _columns(job: Job, ids: np.ndarray, sums: Sums, names: Sequence[str]) -> dict[str, np.ndarray]:
    return {"CellID": ids, **features(sums, names, job.segmented)}


def _no_sums(job: Job) -> Sums:
    pixels = np.zeros((len(job.image.channels), 1, 1), job.image.dtype)
    return measure_tile(np.zeros((1, 1), np.uint32), 0, [pixels], Window(0, 1, 0, 1), job.backend)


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


def _save(work: Path, window: Window, ids: np.ndarray, sums: Sums) -> None:
    """One record per cell, so that any range of cells can be read without the rest."""
    fields = sums._asdict()
    records = np.empty(len(ids), [(name, a.dtype, a.shape[1:]) for name, a in fields.items()])
    for name, array in fields.items():
        records[name] = array
    np.save(_path(work, "ids", window), ids)
    np.save(_path(work, "sums", window), records)


def _path(work: Path, kind: str, window: Window) -> Path:
    return work / f"{kind}-{window.y0}-{window.x0}.npy"
