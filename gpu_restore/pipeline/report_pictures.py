"""The report's crops, read from a few tiles of each sample so that no slide is decoded again."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.io.images import Image
from gpu_restore.io.results import Results
from gpu_restore.pipeline.report_cells import (
    CENTROID,
    cell_diameter,
    nuclear_channel,
    rows_by_sample,
)
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.report import crops
from gpu_restore.report.attention import Finding, some
from gpu_restore.report.packing import number, pack
from gpu_restore.report.squares import choose_partners
from gpu_restore.window import Window

_MOST_BYTES, _STRIP_BYTES, _FIELD_BYTES_PER_PIXEL = 10e6, 5000, 0.5
_FIELDS_SHARE, _FIELD_SIDES = 0.25, (96, 320)
_TILE_CROPS = 10  # the width of a tile, in crops
_MOST_TILES, _DECODED_SHARE = 3, 0.05  # beyond one tile for each sample
_LARGEST_TILE = 1 << 26  # pixels
_LABELS = -1  # stands for the label image among the channels


class _Job(NamedTuple):
    slide: str
    levels: dict[tuple[str, str], float]  # the thresholds, by sample and marker
    squares: list[tuple[str, str, str | None]]  # sample, marker, partner; the most pressing first
    field_side: int
    room: float  # bytes


class _Cut(NamedTuple):
    channel: int
    window: Window
    side: int


def add_pictures(
    results: Results, rows: list[dict[str, Any]], flagged: pd.DataFrame, room: float, runner: Runner
) -> list[Finding]:
    """Give each sample of an image its `pictures`, or `noPictures` with the reason."""
    jobs = _plan(results, flagged, max(0, min(room, _MOST_BYTES)))
    by_name = {row["name"]: row for row in rows}
    troubles = defaultdict(list)
    for job, found in zip(jobs, runner.map(partial(_slide, results), jobs), strict=True):
        if isinstance(found, str):
            troubles[found].append(job.slide)
        for sample in results.info["slides"][job.slide]["samples"]:
            by_name[sample] |= {"noPictures": found} if isinstance(found, str) else found[sample]
    return [Finding("no pictures", some(slides, "slides"), why) for why, slides in troubles.items()]


def _plan(results: Results, flagged: pd.DataFrame, room: float) -> list[_Job]:
    records = results.info["slides"]
    slide_of = {sample: s for sample, s in results.samples.items() if "labels" in records[s]}
    if not slide_of:
        return []
    side = math.sqrt(room * _FIELDS_SHARE / len(slide_of) / _FIELD_BYTES_PER_PIXEL)
    side = int(np.clip(side, *_FIELD_SIDES))
    field_bytes = side**2 * _FIELD_BYTES_PER_PIXEL
    table = results.thresholds
    table = table[table["sample"].isin(slide_of) & table["threshold"].notna()]
    # After the flagged squares, each marker gets its turn, in a different sample each time.
    row, column = (table[name].factorize()[0] for name in ("sample", "marker"))
    urgency = pd.Series(range(len(flagged)), flagged.index).reindex(table.index)
    table = table.assign(urgency=urgency, turn=(row + 7 * column) % len(slide_of))
    most = max(0, int((room - field_bytes * len(slide_of)) / _STRIP_BYTES))
    chosen = table.sort_values(["urgency", "turn"], kind="stable")[:most]
    pairs = choose_partners(results.pair_scores, 1).set_index(["sample", "marker"])["partner"]
    partner = pairs.to_dict()
    levels, squares = defaultdict(dict), defaultdict(list)
    for sample, marker, level in table[["sample", "marker", "threshold"]].itertuples(index=False):
        levels[slide_of[sample]][sample, marker] = level
    for sample, marker in zip(chosen["sample"], chosen["marker"], strict=True):
        squares[slide_of[sample]].append((sample, marker, partner.get((sample, marker))))
    needs = {
        slide: len(squares[slide]) * _STRIP_BYTES + len(records[slide]["samples"]) * field_bytes
        for slide in dict.fromkeys(slide_of.values())
    }
    share = room / sum(needs.values())
    return [_Job(s, levels[s], squares[s], side, need * share) for s, need in needs.items()]


def _slide(results: Results, job: _Job) -> dict[str, dict[str, str]] | str:
    """Each sample's packed pictures, or why the slide has none."""
    try:
        return _SlidePictures(results, job).packed()
    except InputError as error:
        return str(error)


class _SlidePictures:
    """Chooses every crop first, then reads each tile of each channel once."""

    def __init__(self, results: Results, job: _Job) -> None:
        image, labels = results.image(job.slide), results.labels(job.slide)
        if image is None or labels is None:
            raise InputError("The slide has no label image.")
        self.job, self.image, self.labels = job, image, labels
        self.markers = results.markers
        self.channels = [channel.name for channel in results.channels(job.slide)]
        self.nuclear = nuclear_channel(results, job.slide)
        judged = results.info["normalization"]["compartments"][job.slide]
        wanted = {name for square in job.squares for name in square[1:]}
        columns = {
            c.name: c.column(judged[c.name])
            for c in results.channels(job.slide)
            if c.name in wanted
        }
        cells = results.cells(job.slide, ["CellID", "Area", *CENTROID, *columns.values()])
        self.values = {name: cells[column].to_numpy(float) for name, column in columns.items()}
        self.ids, self.xy = cells["CellID"].to_numpy(), cells[CENTROID].to_numpy(float)
        calls = results.normalized(job.slide, ["Sample", "Excluded"])
        usable = (calls["Excluded"] == "").to_numpy()
        members = rows_by_sample(results, job.slide, calls)
        self.members = {sample: rows[usable[rows]] for sample, rows in members.items()}
        self.zoom = crops.Zoom.fit(cell_diameter(cells["Area"]) if len(cells) else 1.0)
        least = max(512, _TILE_CROPS * self.zoom.side * self.zoom.step)
        self.tile = [math.ceil(least / chunk) * chunk for chunk in image.chunks[1:]]
        if math.prod(np.minimum(self.tile, image.shape).tolist()) > _LARGEST_TILE:
            raise InputError("The image's chunks are too large to cut crops from quickly.")
        self.cuts: dict[Window, set[_Cut]] = defaultdict(set)

    def packed(self) -> dict[str, dict[str, str]]:
        near = {s: self._candidates(s, rows) for s, rows in self.members.items() if len(rows)}
        fields = {sample: self._plan_field(rows) for sample, rows in near.items()}
        strips = [self._plan_strip(near[s[0]], *s) for s in self.job.squares if s[0] in near]
        pixels = dict(item for tile in self.cuts for item in self._read(tile))
        found: dict[str, dict[str, Any]] = {sample: {"strips": {}} for sample in self.members}
        room = self.job.room
        for sample, (stain, outlines) in fields.items():
            field = crops.field(pixels[stain], pixels[outlines])
            if (room := room - len(pack(field))) > 0:
                where = {"channel": self.channels[self.nuclear], "window": list(stain.window)}
                found[sample]["field"] = {**field, **where}
        for sample, names, cells, cuts in strips:
            if not len(cells) or room <= 0:
                continue
            strip = self._strip(sample, names, cells, [[pixels[c] for c in row] for row in cuts])
            if (room := room - len(pack(strip))) > 0:
                found[sample]["strips"][self.markers.index(names[0])] = strip
        return {sample: {"pictures": pack(content)} for sample, content in found.items()}

    def _candidates(self, sample: str, rows: np.ndarray) -> np.ndarray:
        """The sample's cells in its few best tiles, but not those that a tile's edge would cut."""
        (height, width), (x, y) = self.tile, self.xy[rows].T
        margin = self.zoom.side * self.zoom.step / 2
        inside = (np.minimum(x % width, width - x % width) >= margin) & (
            np.minimum(y % height, height - y % height) >= margin
        )
        inside = inside if inside.any() else ~inside
        rows, tile_of = rows[inside], (y // height * self.image.shape[1] + x // width)[inside]
        squares = (square[:2] for square in self.job.squares if square[0] == sample)
        ratios = [self.values[marker][rows] / self.job.levels[s, marker] for s, marker in squares]
        most = int(np.clip(_DECODED_SHARE * len(np.unique(tile_of)), 1, _MOST_TILES))
        return rows[np.isin(tile_of, crops.choose_tiles(tile_of.astype(np.int64), ratios, most))]

    def _plan_field(self, rows: np.ndarray) -> list[_Cut]:
        middle = np.abs(self.xy[rows] - np.median(self.xy[rows], axis=0)).sum(axis=1).argmin()
        return [
            self._plan_cut(c, rows[middle], self.job.field_side) for c in (self.nuclear, _LABELS)
        ]

    def _plan_strip(
        self, rows: np.ndarray, sample: str, marker: str, partner: str | None
    ) -> tuple[str, list[str], np.ndarray, list[list[_Cut]]]:
        levels = self.job.levels
        cells = rows[crops.choose_cells(self.values[marker][rows] / levels[sample, marker])]
        names = [marker, *([partner] if partner and (sample, partner) in levels else [])]
        channels = [*map(self.channels.index, names), _LABELS]
        cuts = [[self._plan_cut(c, cell, self.zoom.side) for cell in cells] for c in channels]
        return sample, names, cells, cuts

    def _plan_cut(self, channel: int, cell: int, side: int) -> _Cut:
        (height, width), (x, y) = self.tile, self.xy[cell].tolist()
        y0, x0 = int(y // height) * height, int(x // width) * width
        tile = Window(y0, y0 + height, x0, x0 + width).clip(Window.whole(self.image.shape))
        cut = _Cut(channel, self.zoom.window(x, y, side, tile), side)
        self.cuts[tile].add(cut)
        return cut

    def _read(self, tile: Window) -> Iterator[tuple[_Cut, np.ndarray]]:
        together = defaultdict(list)  # channels that share a chunk are decoded in one read
        for cut in self.cuts[tile]:
            together[cut.channel // self.image.chunks[0]].append(cut)
        for group, cuts in together.items():
            y0, y1, x0, x1 = zip(*(cut.window for cut in cuts), strict=True)
            span = Window(min(y0), max(y1), min(x0), max(x1))
            channels = sorted({cut.channel for cut in cuts})
            is_labels = group == _LABELS
            source: Image = self.labels if is_labels else self.image
            block = source.read([0] if is_labels else channels, span)
            for cut in cuts:
                piece = block[channels.index(cut.channel)][cut.window.within(span)]
                yield cut, self.zoom.cut(piece, cut.side, is_labels)

    def _strip(
        self, sample: str, names: list[str], cells: np.ndarray, pixels: list[list[np.ndarray]]
    ) -> dict[str, Any]:
        rows = self.members[sample]
        spread = rows[:: 1 + len(rows) // 2000]
        shown = [
            crops.brightness(np.array(own), self.values[n][spread], self.job.levels[sample, n])
            for n, own in zip(names, pixels, strict=False)
        ]
        masks = [labels == own for labels, own in zip(pixels[-1], self.ids[cells], strict=True)]
        return {
            **crops.strip(shown, masks),
            "channels": [self.markers.index(name) for name in names],
            "ids": [str(own) for own in self.ids[cells]],
            "values": [number(value) for value in self.values[names[0]][cells]],
        }
