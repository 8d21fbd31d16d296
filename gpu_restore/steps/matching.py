"""The matching pass: give each nucleus of `--nuclear-mask` to a cell of `--mask`.

A nucleus may lie in several windows, so its overlaps wait in the workspace until all are known.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.cells.overlap import OVERLAP, find_owners, mark_nuclei, overlaps
from gpu_restore.executor.executor import Executor
from gpu_restore.executor.progress import Advance
from gpu_restore.host import on_host
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.records import Matching
from gpu_restore.steps.tiling import IdRange, id_ranges
from gpu_restore.steps.workspace import Workspace
from gpu_restore.window import Window


class _Seen(NamedTuple):
    """What a window held."""

    nuclei: np.ndarray  # the nucleus of each saved overlap
    cell_pixels: int
    nucleus_pixels: int


@dataclass(frozen=True)
class MatchPass:
    """What every task of one slide's matching needs."""

    cells: Image
    nuclei: Image
    workspace: Workspace

    def run(self, windows: list[Window], executor: Executor, advance: Advance) -> Matching:
        """Save every nucleus's cell, and count how well the two masks fit."""
        seen = executor.distribute(self._save_overlaps, windows, advance)
        filled = {w: each.nuclei for w, each in zip(windows, seen, strict=True) if len(each.nuclei)}
        table = np.hstack(executor.distribute(self._owners, id_ranges(filled)))
        self.workspace.save(("owners",), table)
        owners = table[1]
        _, nuclei_each = np.unique(owners[owners > 0], return_counts=True)
        return Matching(
            cells_with_nucleus=len(nuclei_each),
            cells_with_several=int((nuclei_each > 1).sum()),
            nuclei_without_cell=int((owners == 0).sum()),
            cell_pixels=sum(each.cell_pixels for each in seen),
            nucleus_pixels=sum(each.nucleus_pixels for each in seen),
        )

    def mark(self, window: Window, codes: Array, ids: np.ndarray) -> np.ndarray:
        """After `run`: the codes of a window's cells, with the last bit set in their nuclei."""
        codes, (nucleus_ids, owners) = on_host(codes), self.workspace.load(("owners",))
        mark_nuclei(codes, ids, self.nuclei.read([0], window)[0], nucleus_ids, owners)
        return codes

    def _save_overlaps(self, window: Window) -> _Seen:
        cells = self.cells.read([0], window)[0]
        rows = overlaps(cells, self.nuclei.read([0], window)[0])
        if len(rows):
            self.workspace.save(("overlaps", *window), rows)
        return _Seen(
            rows["nucleus"].copy(), int(np.count_nonzero(cells)), int(rows["pixels"].sum())
        )

    def _owners(self, nuclei: IdRange) -> np.ndarray:
        """A row of ids and a row of their cells."""
        parts = [self.workspace.load(("overlaps", *w))[part].copy() for w, part in nuclei]
        return np.stack(find_owners(np.concatenate([np.empty(0, OVERLAP), *parts])))


@dataclass(frozen=True)
class NumberedLikeCells:
    """Nuclei that already carry their cells' ids, as `segment` gives them, need no matching."""

    cells: Image
    nuclei: Image
    backend: Backend

    def holds_in(self, window: Window) -> bool:
        cells, nuclei = (self._read(mask, window) for mask in (self.cells, self.nuclei))
        return bool(((nuclei == 0) | (nuclei == cells)).all())

    def mark(self, window: Window, codes: Array, ids: np.ndarray) -> Array:
        return self.backend.device.to_device(codes) | (self._read(self.nuclei, window) != 0)

    def _read(self, mask: Image, window: Window) -> Array:
        return self.backend.device.to_device(mask.plane_for(self.backend, 0, window))


Nuclei = MatchPass | NumberedLikeCells  # a user's nuclei, for the cells of a mask
