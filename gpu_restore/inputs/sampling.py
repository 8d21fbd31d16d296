"""Which sample each cell of a slide belongs to, and which cells lie in ignored regions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.calls import IGNORED
from gpu_restore.errors import InputError
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.sheets.regions import read_regions, write_regions
from gpu_restore.io.tables.cell_files import CENTROID, Batch, text, write_table
from gpu_restore.limits import SAMPLES, require_at_most
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import key
from gpu_restore.tma.cores import find_cores, naming_notes
from gpu_restore.tma.regions import Region, locate


@dataclass(frozen=True)
class Sampling:
    tma: bool = False
    regions: Sequence[Region] = ()
    ignored: Sequence[Region] = ()
    ignored_in: Any = None  # the file, if this command gave one
    unit: float = 1.0  # of the cells' positions, in the pixels that regions are drawn in

    @property
    def splits(self) -> bool:
        return self.tma or bool(self.regions)

    @property
    def needs_centroids(self) -> bool:
        return self.splits or bool(self.ignored)

    def known_samples(self, slide: str) -> list[str]:
        """A slide's samples, where that does not depend on its cells."""
        return [sample_name(slide, r.name) for r in self.regions] if self.splits else [slide]

    def identity(self) -> list:
        drawn = [(r.name, r.geometry.wkb_hex) for r in self.regions]
        return [self.tma, self.unit, drawn, sorted(r.geometry.wkb_hex for r in self.ignored)]

    def understood(self) -> str:
        if self.tma:
            return "a sample for each core, with A1 in the first row and column that have any"
        return f"{len(self.regions)} drawn samples" if self.regions else "one sample each"


class Written(NamedTuple):
    cells: int
    samples: list[str]
    notes: list[str]


def open_sampling(tma: bool, regions: Any, ignore_regions: Any) -> Sampling:
    if tma and regions:
        raise InputError("--tma and --regions both define the samples; give one of them.")
    drawn = read_regions(regions) if regions else []
    if regions and not drawn:
        raise InputError(f"{regions} holds no region; draw one for each sample, or leave it out.")
    ignored = read_regions(ignore_regions) if ignore_regions else []
    return Sampling(tma, drawn, ignored, ignore_regions or None)


def sample_name(slide: str, part: str) -> str:
    return f"{slide}_{part}"


def may_belong(sample: str, slide: str) -> bool:
    """Whether a name that a user typed could be a sample of that slide."""
    prefix = sample_name(slide, "").casefold()
    return key(sample) == key(slide) or sample.casefold().startswith(prefix)


def require_distinct(samples: Iterable[str]) -> None:
    uses = Counter(samples)
    require_at_most(len(uses), SAMPLES, "samples", "The cohort")
    for sample, count in uses.items():
        if count > 1:
            raise InputError(f"{count} slides have a sample called {sample!r}; rename a slide.")


def write_cells(
    batches: Iterable[Batch],
    slide: str,
    channels: Sequence[Channel],
    sampling: Sampling,
    out: Path,
    places: Iterable[Batch] | None = None,
) -> Written:
    """Write a slide's cell table and regions below `out`.

    A batch keeps its own `Sample` column unless the sampling splits the slide. An array's cores
    are found first: from `places`, the same rows with fewer columns, or else from the batches.
    """
    regions, notes = sampling.regions, list[str]()
    if sampling.tma:
        regions, notes = _cores(places or batches, sampling.unit)
    regions = [region._replace(name=sample_name(slide, region.name)) for region in regions]
    samples = [region.name for region in regions] if sampling.splits else [slide]

    def sampled(batch: Batch) -> Batch:
        if sampling.splits:
            batch["Sample"] = text(samples, locate(regions, *_centroids(batch, sampling.unit)))
        elif "Sample" not in batch:
            batch["Sample"] = text(samples, np.zeros(len(batch["CellID"]), np.int8))
        if sampling.ignored:
            inside = locate(sampling.ignored, *_centroids(batch, sampling.unit)) >= 0
            if "Excluded" in batch:  # by an earlier command
                inside |= np.asarray(batch["Excluded"]) == IGNORED
            batch["Excluded"] = text(["", IGNORED], inside.astype(np.int8))
        return {"CellID": batch["CellID"], "Sample": batch["Sample"], **batch}

    path = slide_path(out, "cells", slide)
    path.parent.mkdir(exist_ok=True)
    count = write_table(map(sampled, batches), path, channels)
    if regions:
        (out / "regions").mkdir(exist_ok=True)
        write_regions(regions, slide_path(out, "regions", slide))
    return Written(count, samples, notes)


def _centroids(batch: Batch, unit: float) -> np.ndarray:
    """A row of x, and one of y."""
    return unit * np.array([np.asarray(batch[name], float) for name in CENTROID])


def _cores(batches: Iterable[Batch], unit: float) -> tuple[Sequence[Region], list[str]]:
    x, y = np.concatenate([_centroids(batch, unit) for batch in batches], axis=1)
    known = np.isfinite(x + y)
    shape = int(y[known].max(initial=0)) + 1, int(x[known].max(initial=0)) + 1
    cores = find_cores(x[known], y[known], shape)
    return cores, ["No cores were found."] if len(x) and not cores else naming_notes(cores)
