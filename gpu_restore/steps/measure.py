"""The measuring pass: each window's sums, and from those the rows of the cell table.

Windows follow the image's chunks and have no halo, so each chunk is decoded once. A cell on a seam
has sums in several windows, which add.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend, get_backend
from gpu_restore.backends.protocol import Array, Map
from gpu_restore.cells.measure import Sums, features, measure_tile, merge
from gpu_restore.cells.scattered import count_scattered
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance
from gpu_restore.host import is_cupy, on_host
from gpu_restore.io.images.despiked import despiked
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.mask import Mask
from gpu_restore.io.images.zarr_writer import LabelWriter
from gpu_restore.io.tables.cell_files import Batch, numbers
from gpu_restore.markers.channel import Channel
from gpu_restore.qc.hot_pixels import HotPixels
from gpu_restore.steps.label import WindowParts, load_window
from gpu_restore.steps.matching import Nuclei
from gpu_restore.steps.tiling import IdRange, id_ranges
from gpu_restore.steps.workspace import Workspace
from gpu_restore.window import Window, tiles

_SOME_HOT = 300  # places that are enough to show where hot pixels lie


class Measured(NamedTuple):
    """What a window held."""

    ids: np.ndarray
    absent: list[int]  # the channels with absent chunks under its cells
    hot_pixels: int
    some_hot: np.ndarray  # rows of x and y


@dataclass(frozen=True)
class Measurement:
    """What the pass found. The cell table is not yet added up from the windows' sums."""

    workspace: Workspace
    has_nuclei: bool
    id_type: type
    ranges: list[IdRange]
    absent: list[int]  # the channels with absent chunks under cells
    hot_pixels: HotPixels

    def batches(self, channels: Sequence[Channel], ahead: Map = map) -> Iterable[Batch]:
        """The table, by ranges of ids. Without `channels` it has only positions and shapes."""
        return ahead(partial(self._add_up, [channel.name for channel in channels]), self.ranges)

    def _add_up(self, names: Sequence[str], ids_in: IdRange) -> Batch:
        ids, parts = [], []
        for window, part in ids_in:
            records = self.workspace.load(("sums", *window))[part]
            totals = records["totals"][:, :, : len(names)]
            ids.append(np.array(records["id"]))
            parts.append(Sums(*map(np.array, (records["area"], records["moments"], totals))))
        merged, sums = merge(ids, parts)
        columns = {"CellID": merged.astype(self.id_type), **features(sums, names, self.has_nuclei)}
        return {name: numbers(column) for name, column in columns.items()}

    def scattered_ids(self, mask: Mask) -> int:
        return count_scattered(self.batches([]), mask.image.dtype, mask.source)


@dataclass(frozen=True)
class MeasurePass:
    """What every task of one slide's measuring needs."""

    image: Image
    writer: LabelWriter | None  # for the label images, if they are to be stored
    workspace: Workspace
    backend: Backend
    hot: HotPixels
    has_nuclei: bool

    def run_on_labels(
        self, places: list[WindowParts], executor: Executor, advance: Advance
    ) -> Measurement:
        found = executor.distribute(self._measure_labelled, places, advance)
        return self._joined([window for window, _ in places], found)

    def run_on_mask(
        self,
        mask: Image,
        nuclei: Nuclei | None,
        windows: list[Window],
        executor: Executor,
        advance: Advance,
    ) -> Measurement:
        found = executor.distribute(partial(self._measure_masked, mask, nuclei), windows, advance)
        return self._joined(windows, found)

    def _joined(self, windows: list[Window], found: Sequence[Measured | None]) -> Measurement:
        own = {window: each for window, each in zip(windows, found, strict=True) if each}
        ids = {window: each.ids for window, each in own.items()}
        id_type = np.int64 if all(int(each[-1]) < 2**63 for each in ids.values()) else np.uint64
        places = np.concatenate([np.empty((0, 2), int), *(each.some_hot for each in own.values())])
        count = sum(each.hot_pixels for each in own.values())
        return Measurement(
            self.workspace,
            self.has_nuclei,
            id_type,
            id_ranges(ids),
            sorted({channel for each in own.values() for channel in each.absent}),
            replace(self.hot, count=count, places=places[:: 1 + len(places) // _SOME_HOT].tolist()),
        )

    def _measure_labelled(self, place: WindowParts) -> Measured:
        window, (codes, ids) = place[0], load_window(self.workspace, *place)
        codes = self.backend.device.to_device(codes)
        if self.writer:
            cells, nuclei = self.backend.labels.final_labels(codes, ids)
            self.writer.write("cells", window, cells)
            if self.has_nuclei:
                self.writer.write("nuclei", window, nuclei)
        return self._measure(window, codes, ids)

    def _measure_masked(
        self, mask: Image, nuclei: Nuclei | None, window: Window
    ) -> Measured | None:
        cells = mask.plane_for(self.backend, 0, window)
        if not cells.any():
            return None
        holder = self.backend if is_cupy(cells) else get_backend("numpy")
        codes, ids = holder.labels.compact(cells)
        if nuclei:
            codes = nuclei.mark(window, codes, ids)
        if self.writer:
            self.writer.write("cells", window, cells)
            if nuclei:
                is_nucleus = (on_host(codes) & 1).astype(bool)
                self.writer.write("nuclei", window, on_host(cells) * is_nucleus)
        return self._measure(window, codes, ids)

    def _measure(self, window: Window, codes: Array, ids: np.ndarray) -> Measured:
        seen = [np.empty((0, 2), np.intp)]
        image = despiked(self.image, self.hot.limits, seen)
        blocks = image.blocks_for(self.backend, range(len(image.channels)), window)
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
