"""A look at a slide's cells before they are gated: which to leave out, and what to level."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpu_restore.io.tables.cell_files import column_names, index_in, read_text
from gpu_restore.io.results.layout import slide_path
from gpu_restore.io.results.records import Screening
from gpu_restore.steps.slide_cells import REASONS, SlideCells
from gpu_restore.inputs.sampling import IGNORED
from gpu_restore.positions import is_placed
from gpu_restore.qc.biology import Suspect, is_blank
from gpu_restore.qc.folds import find_folds, outline
from gpu_restore.qc.levelling import Levelling, find_levelling
from gpu_restore.qc.linear import scale_warning
from gpu_restore.qc.loss import dna_ratios, lost_cells
from gpu_restore.restore import Sample
from gpu_restore.threads import ahead, together

_OUTSIDE, _IGNORED, _LOST, _ARTEFACT = 1, 2, 3, 4  # places in REASONS
_LOOK = 20_000  # cells that are enough to tell a logged table


class Cleaning(NamedTuple):
    levelling: bool = True
    keep_artefacts: bool = False


class Screen:
    """One pass through a slide, which also gives the next steps their cells while it has them."""

    def __init__(self, slide: SlideCells, how: Cleaning) -> None:
        self._slide, self._how = slide, how
        self._names = names = [channel.name for channel in slide.channels]
        self._dna = [channel.name for channel in slide.channels if channel.dna]
        self._markers = [i for i, channel in enumerate(slide.channels) if channel.marker]
        # Every cycle's DNA would count the nuclei many times over.
        self._blanks = blanks = [i for i, channel in enumerate(slide.channels) if is_blank(channel)]
        self._judged = sorted({*self._markers, *blanks, *map(names.index, self._dna[:1])})
        self._note: str | None = None
        self._levellings: dict[str, Levelling] = {}
        self._suspects: dict[str, list[Suspect]] = {}
        self._is_suspect = np.zeros(slide.count, bool)

    def usable(self) -> Iterator[Sample]:
        """Each sample's usable cells, levelled, as `SlideCells.usable` has them."""
        slide = self._slide
        index, xy = together(slide.sample_index, slide.positions, size=slide.count)
        self._reasons = reasons = np.where(index < 0, np.int8(_OUTSIDE), np.int8(0))
        if "Excluded" in column_names(slide.table):
            is_ignored = index_in([IGNORED], read_text(slide.table, "Excluded")) == 0
            reasons[is_ignored & (index >= 0)] = _IGNORED
        ratios = None
        if len(slide.samples) > 1 and len(self._dna) > 1:
            # A core that came off whole can be told only by the rest of its slide.
            ratios = dna_ratios(slide.values(self._dna, np.flatnonzero(reasons == 0)).T)
        for sample, rows, values in slide.by_sample(index, reasons.copy(), self._names):
            places = None if xy is None else xy.take(rows, axis=0)
            reasons[rows] = found = self._judge(sample, rows, values, places, ratios)
            is_kept = found == 0
            around = None if places is None else places[is_kept], values[:, self._blanks][is_kept]
            usable = _squeezed(values, is_kept, self._markers)
            yield Sample(sample, slide.markers, usable, *around, slide.slide)

    def finish(self) -> Screening:
        """After `usable`. Each cell's reason to be left out is saved for `SlideCells.reasons`."""
        self._slide.workspace.save(("reasons", self._slide.number), self._reasons)
        if self._suspects:
            self._slide.workspace.save(("suspect", self._slide.number), self._is_suspect)
        counts = np.bincount(self._reasons, minlength=len(REASONS)).tolist()
        excluded = {reason: n for reason, n in zip(REASONS, counts, strict=True) if reason and n}
        notes = [self._note] if self._note else []
        return Screening(excluded, notes, self._levellings, self._suspects)

    def _judge(
        self,
        sample: str,
        rows: np.ndarray,
        values: np.ndarray,
        places: np.ndarray | None,
        ratios: list[float] | None,
    ) -> np.ndarray:
        """The reasons of one sample's cells. Its `values` are levelled in place."""
        slide, names, reasons = self._slide, self._names, np.zeros(len(rows), np.int8)
        lost, zeros = lost_cells(values, slide.channels, ratios)
        self._note = self._note or scale_warning(
            values[:: 1 + len(rows) // _LOOK, self._markers], slide.markers
        )
        if slide.spiked:
            self._suspect(sample, "spikes", slide.spiked, rows[:0])
        for channel, is_zero in zeros.items():
            self._suspect(sample, "zeros", [names[channel]], rows[is_zero])
        if places is not None:
            places[lost] = np.nan
            looked_at = values, slide.channels, self._judged, places
            found, uneven = find_levelling(*looked_at) if self._how.levelling else (None, [])
            if found:
                self._levellings[sample] = found
                found.apply(names, values, places)
            if uneven:
                self._suspect(sample, "gradient", uneven, rows[:0])
            if not self._how.keep_artefacts:
                folds = find_folds(*looked_at)
                reasons[folds.sure] = _ARTEFACT
                if folds.suspect.any():
                    self._suspect(sample, "fold", slide.markers, rows[folds.suspect])
        reasons[lost] = _LOST
        return reasons

    def _suspect(self, sample: str, kind: str, markers: list[str], rows: np.ndarray) -> None:
        self._suspects.setdefault(sample, []).append(Suspect(kind, markers, len(rows)))
        self._is_suspect[rows] = True


def screen(slide: SlideCells, how: Cleaning) -> Screening:
    """For a caller that has no use for the cells."""
    screening = Screen(slide, how)
    deque(screening.usable(), 0)
    return screening.finish()


def write_outlines(slide: SlideCells, found: Screening, pixels_per_unit: float, out: Path) -> None:
    """Of each sample's artefacts, and of its suspect cells, for QuPath and `--ignore-regions`."""
    if (xy := slide.positions()) is None:
        return
    from gpu_restore.io.sheets.regions import write_regions
    from gpu_restore.tma.regions import Region

    index, placed = slide.sample_index(), is_placed(xy)
    chosen = {"artefacts": slide.reasons() == _ARTEFACT}
    if found.suspects:
        chosen["suspects"] = slide.workspace.load(("suspect", slide.number))
    for part, is_chosen in chosen.items():
        regions = []
        for i in np.unique(index[is_chosen & placed]):
            own = placed & (index == i)
            area = outline(xy[own] * pixels_per_unit, is_chosen[own])
            regions.append(Region(slide.samples[i], area))
        if regions:
            write_regions(regions, slide_path(out, part, slide.slide), part[:-1].title())


def _squeezed(values: np.ndarray, is_kept: np.ndarray, columns: list[int]) -> np.ndarray:
    """Those rows and rising columns, in the memory of `values`: a second copy may not fit.

    Each column moves towards the start, so it covers none that is still to be read.
    """
    if is_kept.all():
        first = columns[0] if columns else 0
        if columns == list(range(first, first + len(columns))):
            return values[:, first : first + len(columns)]
    shape = np.count_nonzero(is_kept), len(columns)
    squeezed = values.reshape(-1, order="F")[: shape[0] * shape[1]].reshape(shape, order="F")
    for place, column in enumerate(ahead(lambda c: values[:, c][is_kept], columns, len(values))):
        squeezed[:, place] = column
    return squeezed
