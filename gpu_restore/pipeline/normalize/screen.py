"""A look at a slide's cells before they are gated: which to leave out, and what to level."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.io.cell_files import column_names, read_column, read_values
from gpu_restore.io.layout import slide_path
from gpu_restore.io.records import Screening
from gpu_restore.pipeline.execution.progress import Advance, ignore
from gpu_restore.pipeline.normalize.slide_cells import REASONS, Cohort, SlideCells
from gpu_restore.pipeline.sampling import IGNORED
from gpu_restore.qc.folds import find_debris, find_folds, outline
from gpu_restore.qc.levelling import find_levelling
from gpu_restore.qc.linear import scale_warning
from gpu_restore.qc.loss import dna_ratios, lost_cells

_OUTSIDE, _IGNORED, _LOST, _ARTEFACT = 1, 2, 3, 4  # places in REASONS
_LOOK = 20_000  # cells that are enough to tell a logged table


class Cleaning(NamedTuple):
    levelling: bool = True
    keep_artefacts: bool = False


def screen_cohort(
    cohort: Cohort, how: Cleaning, advance: Advance = ignore
) -> tuple[Cohort, list[Screening]]:
    """The cohort with what was found: its slides then give their usable cells, levelled."""
    found = cohort.map(partial(screen, how=how), cohort.slides, advance)
    slides = [
        replace(s, levellings=own.levellings) for s, own in zip(cohort.slides, found, strict=True)
    ]
    return replace(cohort, slides=slides), found


def screen(slide: SlideCells, how: Cleaning) -> Screening:
    """Each cell's reason to be left out is saved for `SlideCells.reasons`."""
    index, xy = slide.sample_index(), slide.positions()
    reasons = np.where(index < 0, _OUTSIDE, 0).astype(np.int8)
    if "Excluded" in column_names(slide.table):
        ignored = pc.equal(read_column(slide.table, "Excluded").cast(pa.string()), IGNORED)
        reasons[ignored.fill_null(False).to_numpy() & (index >= 0)] = _IGNORED
    ratios, dna = None, [channel.name for channel in slide.channels if channel.dna]
    if len(slide.samples) > 1 and len(dna) > 1:
        # A core that came off whole can be told only by the rest of its slide.
        kept = np.flatnonzero(reasons == 0)
        ratios = dna_ratios(slide.values([name], kept)[:, 0] for name in dna)
    names = [channel.name for channel in slide.channels]
    is_marker = [channel.marker for channel in slide.channels]
    # Every cycle's DNA would count the nuclei many times over.
    judged = [i for i, name in enumerate(names) if is_marker[i] or name in dna[:1]]
    note, levellings = None, {}
    for sample, rows, values in slide.by_sample(index, reasons.copy(), names):
        lost = lost_cells(values, slide.channels, ratios)
        note = note or scale_warning(values[:: 1 + len(rows) // _LOOK, is_marker], slide.markers)
        if xy is not None:
            places = np.where(lost[:, None], np.nan, xy[rows])
            if how.levelling and (found := find_levelling(names, judged, values, places)):
                levellings[sample] = found
                found.apply(names, values, places)
            if not how.keep_artefacts:
                reasons[rows[find_folds(values, judged, places)]] = _ARTEFACT
        if dna and not how.keep_artefacts:
            reasons[
                rows[find_debris(_stain(slide, dna[0], rows, values[:, names.index(dna[0])]))]
            ] = _ARTEFACT
        reasons[rows[lost]] = _LOST
    slide.workspace.save(("reasons", slide.number), reasons)
    counts = np.bincount(reasons, minlength=len(REASONS)).tolist()
    excluded = {reason: n for reason, n in zip(REASONS, counts, strict=True) if reason and n}
    return Screening(excluded, [note] if note else [], levellings)


def write_artefacts(slide: SlideCells, pixels_per_unit: float, out: Path) -> None:
    """The outline of each sample's artefacts, for QuPath."""
    is_artefact = slide.reasons() == _ARTEFACT
    if not is_artefact.any() or (xy := slide.positions()) is None:
        return
    from gpu_restore.io.regions import write_regions
    from gpu_restore.tma.regions import Region

    index, placed = slide.sample_index(), np.isfinite(xy).all(axis=1)
    regions = []
    for i in np.unique(index[is_artefact & placed]):
        own = placed & (index == i)
        regions.append(
            Region(slide.samples[i], outline(xy[own] * pixels_per_unit, is_artefact[own]))
        )
    write_regions(regions, slide_path(out, "artefacts", slide.slide), "Artefact")


def _stain(slide: SlideCells, name: str, rows: np.ndarray, in_cell: np.ndarray) -> np.ndarray:
    """In the nucleus if the table has that, since much cytoplasm thins a cell's mean."""
    column = f"{name}_nucleus"
    has_nuclei = column in column_names(slide.table)
    return read_values(slide.table, [column], rows)[:, 0] if has_nuclei else in_cell
