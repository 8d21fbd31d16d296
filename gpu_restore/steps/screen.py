"""A look at a slide's cells before they are gated: which to leave out, and what to level."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from shapely.geometry import shape

from gpu_restore.backends.protocol import Map
from gpu_restore.calls import IGNORED
from gpu_restore.io.results.drawn import KEPT, Area, rescaled
from gpu_restore.io.results.records import Screening
from gpu_restore.io.tables.cell_files import column_names, index_in, read_positions, read_text
from gpu_restore.markers.channel import Channel
from gpu_restore.qc.biology import Suspect, is_blank
from gpu_restore.qc.folds import find_folds
from gpu_restore.qc.levelling import Levelling, find_levelling
from gpu_restore.qc.linear import scale_warning
from gpu_restore.qc.loss import dna_by_cycle, dna_ratios, lost_cells
from gpu_restore.restore import Sample
from gpu_restore.steps.slide_cells import REASONS, SlideCells
from gpu_restore.tma.regions import Region, locate

_OUTSIDE, _IGNORED, _LOST, ARTEFACT = 1, 2, 3, 4  # places in REASONS
_LOOK = 20_000  # cells that are enough to tell a table of logarithms


class Cleaning(NamedTuple):
    levelling: bool = True
    keep_artefacts: bool = False
    drawn: Mapping[str, list[Area]] = {}  # by slide


class Screen:
    """One read of a slide, which also gives the next step its cells while they are in memory.

    Once `usable` is used up, `slide` is the screened slide and `found` describes it.
    """

    def __init__(self, slide: SlideCells, how: Cleaning) -> None:
        self.slide, self.found, self._how = slide, Screening({}, []), how

    def usable(self, each: Map = map, across: Map = map) -> Iterator[Sample]:
        """Each sample's usable cells, levelled. `across` may screen the next few meanwhile."""
        slide, found = self.slide, self.found
        channels, image = slide.record.channels, slide.record.image
        markers = [i for i, channel in enumerate(channels) if channel.marker]
        blanks = [i for i, channel in enumerate(channels) if is_blank(channel)]
        hot = image.hot_pixels.suspects if image else ()
        spiked = [channels[i].name for i in hot if i in markers]
        reasons, is_wanted = _chosen_by_user(slide, self._how.drawn.get(slide.record.name, []))
        ratios, dna = None, [channels[i].name for i in dna_by_cycle(channels)]
        if len(slide.samples) > 1 and len(dna) > 1:
            # A core that came off whole can be told only by the rest of its slide.
            ratios = dna_ratios(slide.values(dna, np.flatnonzero(reasons == 0), each).T, each)
        is_suspect, names = np.zeros(len(reasons), bool), [channel.name for channel in channels]
        read = partial(slide.values, names, each=each)

        def screen(given: tuple) -> tuple:
            _, rows, values, xy = given
            note = scale_warning(values[:: 1 + len(rows) // _LOOK, markers], slide.markers)
            return *given, note, _screen_sample(values, channels, xy, ratios, self._how, each)

        samples = slide.by_sample(reasons, read, read_positions(slide.table))
        for sample, rows, values, xy, note, verdict in across(screen, samples):
            if note and not found.warnings:
                found.warnings.append(note)
            reasons[rows], levelling, suspects = verdict
            reasons[rows[is_wanted[rows]]] = 0
            if levelling:
                found.levellings[sample] = levelling
            if spiked:
                found.suspects[sample] = [Suspect("spikes", spiked, 0)]
            for kind, touched, own in suspects:
                # What the user has chosen to keep is suspect no more.
                left = rows[own][~is_wanted[rows[own]]]
                if len(left) or not len(own):
                    found.suspects.setdefault(sample, []).append(Suspect(kind, touched, len(left)))
                    is_suspect[left] = True
            is_kept = reasons[rows] == 0
            around = None if xy is None else xy[is_kept], values[:, blanks][is_kept]
            usable = _squeezed(values, is_kept, markers)
            yield Sample(sample, slide.markers, usable, *around, slide.record.name)
        counts = np.bincount(reasons, minlength=len(REASONS)).tolist()
        found.excluded.update({why: n for why, n in zip(REASONS, counts, strict=True) if why and n})
        rows = np.flatnonzero(is_suspect)
        self.slide = replace(slide, levellings=found.levellings, reasons=reasons, suspect_rows=rows)


def _screen_sample(
    values: np.ndarray,
    channels: list[Channel],
    xy: np.ndarray | None,
    ratios: list[float] | None,
    how: Cleaning,
    each: Map,
) -> tuple[np.ndarray, Levelling | None, list[tuple[str, list[str], np.ndarray]]]:
    """The cells' reasons, the levelling, and each suspect's kind, markers and rows.

    `values` are levelled in place. `ratios` are the slide's `dna_ratios`, if it has other samples.
    """
    names, reasons = [channel.name for channel in channels], np.zeros(len(values), np.int8)
    lost, zeros = lost_cells(values, channels, ratios, each)
    suspects = [("zeros", [names[c]], np.flatnonzero(is_zero)) for c, is_zero in zeros.items()]
    levelling = None
    if xy is not None:
        stayed = np.where(lost[:, None], np.nan, xy)
        # Every cycle's DNA would count the nuclei many times over.
        dna = dna_by_cycle(channels)[:1]
        judged = [i for i, c in enumerate(channels) if c.marker or is_blank(c) or i in dna]
        if how.levelling:
            levelling, uneven = find_levelling(values, channels, judged, stayed)
            if uneven:
                suspects.append(("gradient", uneven, np.empty(0, int)))
        if levelling:
            levelling.apply(names, values, xy)
        if not how.keep_artefacts:
            folds = find_folds(values, channels, judged, stayed)
            reasons[folds.sure] = ARTEFACT
            if len(rows := np.flatnonzero(folds.suspect)):
                suspects.append(("fold", [c.name for c in channels if c.marker], rows))
    reasons[lost] = _LOST
    return reasons, levelling, suspects


def _chosen_by_user(slide: SlideCells, areas: list[Area]) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's reason by its sample, regions and drawn areas; and whether an area keeps it."""
    record, index = slide.record, slide.sample_index()
    reasons, is_wanted = np.zeros(record.cells, np.int8), np.zeros(record.cells, bool)
    if "Excluded" in column_names(slide.table):
        reasons[index_in([IGNORED], read_text(slide.table, "Excluded")) == 0] = _IGNORED
    if areas and (xy := read_positions(slide.table)) is not None:
        pixels = record.pixels_per_unit or 1.0
        xy = xy + 0.5 if record.image else xy * pixels
        samples = np.array([*slide.samples, ""], object)[index]
        for area in areas:
            outline = shape(rescaled(area, pixels)["geometry"])
            is_inside = locate([Region("", outline)], *xy.T) == 0
            is_inside &= not area["sample"] or samples == area["sample"]
            is_wanted[is_inside] = area["kind"] == KEPT
            reasons[is_inside] = 0 if area["kind"] == KEPT else _IGNORED
    reasons[index < 0] = _OUTSIDE
    return reasons, is_wanted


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
    for place, column in enumerate(columns):
        squeezed[:, place] = values[:, column][is_kept]
    return squeezed
