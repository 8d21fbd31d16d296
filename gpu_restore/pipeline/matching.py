"""The matching pass: give each nucleus of `--nuclear-mask` to a cell of `--mask`.

A nucleus may lie in several windows, so its overlaps wait in the work folder until all are known.
"""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_restore.cells.overlap import OVERLAP, find_owners, mark_nuclei, overlaps
from gpu_restore.io.images import Image
from gpu_restore.pipeline.progress import Advance
from gpu_restore.pipeline.store import Record
from gpu_restore.pipeline.table_rows import Range, plan_ranges
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.window import Window


@dataclass(frozen=True)
class Job:
    """What every task of one slide's matching needs."""

    cells: Image
    nuclei: Image
    work: Path

    def mark(self, window: Window, codes: np.ndarray, ids: np.ndarray) -> None:
        """After `match`, mark the nuclei in the codes of a window's cells."""
        nucleus_ids, owners = np.load(_owners_path(self.work), mmap_mode="r")
        mark_nuclei(codes, ids, self.nuclei.read([0], window)[0], nucleus_ids, owners)


class _Seen(NamedTuple):
    """What a window held."""

    nuclei: np.ndarray  # the nucleus of each stored overlap
    cell_pixels: int
    nucleus_pixels: int


def match(job: Job, windows: list[Window], runner: Runner, advance: Advance) -> Record:
    """Store every nucleus's cell, and count how well the two masks fit."""
    seen = runner.map(partial(_store_overlaps, job), windows, advance)
    filled = {w: own.nuclei for w, own in zip(windows, seen, strict=True) if len(own.nuclei)}
    table = np.hstack(runner.map(partial(_owners, job.work), plan_ranges(filled)))
    np.save(_owners_path(job.work), table)
    owners = table[1]
    _, nuclei_each = np.unique(owners[owners > 0], return_counts=True)
    return {
        "cells_with_nucleus": len(nuclei_each),
        "cells_with_several": int((nuclei_each > 1).sum()),
        "nuclei_without_cell": int((owners == 0).sum()),
        "cell_pixels": sum(own.cell_pixels for own in seen),
        "nucleus_pixels": sum(own.nucleus_pixels for own in seen),
    }


def matching_notes(counts: Record, cells: int) -> list[str]:
    """What deserves a look in the counts that `match` gave for a slide of so many cells."""
    notes = []
    if without := cells - counts["cells_with_nucleus"]:
        notes.append(
            f"{without:,} of {cells:,} cells have no nucleus in the nuclear mask; they have no "
            "nucleus means, and no call for the markers that are judged there."
        )
    if counts["nucleus_pixels"] > counts["cell_pixels"]:
        notes.append(
            "The nuclei cover more pixels than the cells; "
            "check that --mask and --nuclear-mask are not swapped."
        )
    return notes


def _store_overlaps(job: Job, window: Window) -> _Seen:
    cells = job.cells.read([0], window)[0]
    rows = overlaps(cells, job.nuclei.read([0], window)[0])
    if len(rows):
        np.save(_overlaps_path(job.work, window), rows)
    return _Seen(rows["nucleus"].copy(), int(np.count_nonzero(cells)), int(rows["pixels"].sum()))


def _owners(work: Path, nuclei: Range) -> np.ndarray:
    """A row of ids and a row of their cells."""
    # Copied, since each mapped file stays open and a range may draw on thousands.
    parts = [
        np.load(_overlaps_path(work, window), mmap_mode="r")[part].copy()
        for window, part in nuclei.parts
    ]
    return np.stack(find_owners(np.concatenate([np.empty(0, OVERLAP), *parts])))


def _overlaps_path(work: Path, window: Window) -> Path:
    return work / f"overlaps-{window.y0}-{window.x0}.npy"


def _owners_path(work: Path) -> Path:
    return work / "owners.npy"
