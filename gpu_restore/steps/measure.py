"""The measuring pass: each window's sums, and from those the rows of the cell table.

Windows follow the image's chunks and have no halo, so each chunk is decoded once. A cell on a seam
has sums in several windows, which add.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from gpu_restore.backends import Backend, get_backend
from gpu_restore.backends.protocol import Array
from gpu_restore.cells.measure import Sums, features, measure_tile, merge
from gpu_restore.host import is_cupy, on_host
from gpu_restore.io.tables.cell_files import Batch, numbers
from gpu_restore.io.images.despiked import Limits, despiked
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.records import HotPixels
from gpu_restore.io.images.zarr_writer import LabelWriter
from gpu_restore.executor.progress import Advance
from gpu_restore.executor.executor import Runner
from gpu_restore.steps.tiling import IdRange, id_ranges
from gpu_restore.steps.workspace import Workspace
from gpu_restore.steps.label import Labelled, load_window
from gpu_restore.threads import ahead
from gpu_restore.window import Window, tiles

_BLOCK_BYTES = 16 << 20  # pixels held at once by a task, unless one chunk holds more
_SOME_HOT = 300  # places that are enough to show where hot pixels lie


class Nuclei(Protocol):
    """A user's nuclei, for the cells of a mask."""

    def mark(self, window: Window, codes: Array, ids: np.ndarray) -> Array:
        """The codes of a window's cells, with the last bit set in their nuclei."""


class Measured(NamedTuple):
    """What a window held."""

    ids: np.ndarray
    absent: list[int]  # the channels with absent chunks under its cells
    hot_pixels: int
    some_hot: np.ndarray  # rows of x and y


@dataclass(frozen=True)
class MeasurePass:
    """What every task of one slide's measuring needs."""

    image: Image
    writer: LabelWriter | None  # for the label images, if they are to be stored
    workspace: Workspace
    backend: Backend
    hot_limits: Limits = ()

    def run_on_labels(
        self, labelled: Labelled, runner: Runner, advance: Advance
    ) -> dict[Window, Measured]:
        found = runner.map(self._measure_labelled, labelled.windows, advance)
        return {window: each for (window, _), each in zip(labelled.windows, found, strict=True)}

    def run_on_mask(
        self,
        mask: Image,
        nuclei: Nuclei | None,
        windows: list[Window],
        runner: Runner,
        advance: Advance,
    ) -> dict[Window, Measured]:
        found = runner.map(partial(self._measure_masked, mask, nuclei), windows, advance)
        return {window: each for window, each in zip(windows, found, strict=True) if each}

    def _measure_labelled(self, place: tuple[Window, list[Window]]) -> Measured:
        window, (codes, ids) = place[0], load_window(self.workspace, *place)
        if self.writer:
            cells, nuclei = get_backend("numpy").labels.final_labels(codes, ids)
            self._write(window, cells=cells, nuclei=nuclei)
        return self._measure(window, codes, ids)

    def _measure_masked(
        self, mask: Image, nuclei: Nuclei | None, window: Window
    ) -> Measured | None:
        cells = mask.read_for(self.backend, [0], window)[0]
        if not cells.any():
            return None
        codes, ids = (self.backend if is_cupy(cells) else get_backend("numpy")).labels.compact(
            cells
        )
        self._write(window, cells=cells)
        if nuclei:
            codes = nuclei.mark(window, codes, ids)
            if self.writer:
                self._write(window, nuclei=on_host(cells) * (on_host(codes) & 1).astype(bool))
        return self._measure(window, codes, ids)

    def _write(self, window: Window, **labels: Array) -> None:
        for kind, image in labels.items():
            if self.writer and kind in self.writer.kinds:
                self.writer.write(kind, window, on_host(image))

    def _measure(self, window: Window, codes: Array, ids: np.ndarray) -> Measured:
        seen = [np.empty((0, 2), np.intp)]
        blocks = channel_blocks(despiked(self.image, self.hot_limits, seen), window, self.backend)
        sums, order = measure_tile(codes, len(ids), blocks, window, self.backend), np.argsort(ids)
        # A record for each id, in their order, so that any range can be read without the rest.
        fields = {"id": ids, **sums._asdict()}
        records = np.empty(len(ids), [(name, a.dtype, a.shape[1:]) for name, a in fields.items()])
        for name, array in fields.items():
            records[name] = array
        self.workspace.save(("sums", *window), records.take(order))
        hot, absent = np.concatenate(seen), self._absent_under_cells(window, codes)
        return Measured(ids[order], absent, len(hot), hot[:: 1 + len(hot) // _SOME_HOT])

    def _absent_under_cells(self, window: Window, codes: Array) -> list[int]:
        image, found = self.image, set()
        suspects = image.absent(range(len(image.channels)), window)
        for chunk in tiles(image.shape, image.chunks[1:], touching=window) if suspects else ():
            if codes[chunk.within(window)].any():
                found.update(image.absent(suspects, chunk))
        return sorted(found)


def hot_pixels_in(measured: Mapping[Window, Measured], found: HotPixels) -> HotPixels:
    places = np.concatenate([np.empty((0, 2), int), *(each.some_hot for each in measured.values())])
    count = sum(each.hot_pixels for each in measured.values())
    return replace(found, count=count, places=places[:: 1 + len(places) // _SOME_HOT].tolist())


def channel_blocks(image: Image, window: Window, backend: Backend) -> Iterator[Array]:
    """A window's channels, a few at a time."""
    together = image.chunks[0]
    step = max(1, _BLOCK_BYTES // (window.size * image.dtype.itemsize * together)) * together
    for first in range(0, len(image.channels), step):
        yield image.read_for(backend, range(first, min(first + step, len(image.channels))), window)


@dataclass(frozen=True)
class Rows:
    """A slide's cell table. Iterating makes a batch for each range of ids, a few ahead."""

    workspace: Workspace
    names: Sequence[str]  # of the channels
    has_nuclei: bool
    id_type: type
    ranges: list[IdRange]

    @classmethod
    def of(
        cls,
        measured: Mapping[Window, Measured],
        workspace: Workspace,
        names: Sequence[str],
        has_nuclei: bool,
    ) -> "Rows":
        ranges = id_ranges({window: each.ids for window, each in measured.items()})
        largest = max((int(each.ids[-1]) for each in measured.values()), default=0)
        return cls(workspace, names, has_nuclei, np.int64 if largest < 2**63 else np.uint64, ranges)

    def shapes(self) -> "Rows":
        """Ids, positions and shapes alone, which take far less time."""
        return replace(self, names=[])

    def __iter__(self) -> Iterator[Batch]:
        return ahead(self._add_up, self.ranges)

    def _add_up(self, ids_in: IdRange) -> Batch:
        ids, parts = [], []
        for window, part in ids_in:
            records = self.workspace.load(("sums", *window))[part]
            totals = records["totals"][:, :, : len(self.names)]
            ids.append(np.array(records["id"]))
            parts.append(Sums(*map(np.array, (records["area"], records["moments"], totals))))
        merged, sums = merge(ids, parts)
        columns = features(sums, self.names, self.has_nuclei)
        columns = {"CellID": merged.astype(self.id_type), **columns}
        return {name: numbers(column) for name, column in columns.items()}
