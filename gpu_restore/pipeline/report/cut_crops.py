"""One slide's crops, read from a few tiles of each sample so that it is not decoded again."""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError
from gpu_restore.io.results.called import Called, cell_diameter, nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import read_column
from gpu_restore.positions import most_central
from gpu_restore.report import crops
from gpu_restore.report.packing import pack
from gpu_restore.window import Window

_TILE_SIDE, _TILE_CROPS = 768, 10  # a tile's least width, in pixels and in crops
_MOST_TILES, _TILE_SHARE = 3, 0.05  # a sample has one, and more only within this share of its own
_LARGEST_TILE = 1 << 26  # pixels
_LABELS = -1  # stands for the label image among the channels
_FOR_BLACK = 2000  # cells
_ENOUGH, _SPREAD = 100_000, 1024  # cells of a sample to choose from, in squares of this side


class Square(NamedTuple):
    sample: str
    markers: tuple[str, ...]  # the square's own, then its best partner if it has one
    thresholds: tuple[float, ...]  # of those


class _Cut(NamedTuple):
    channel: int
    window: Window
    side: int


Pictures = dict[Square | str, str]  # packed: a strip for each square, a field for each sample


def _some(rows: np.ndarray, xy: np.ndarray) -> np.ndarray:
    """Of a large sample, the cells in some squares from all over it."""
    if len(rows) <= _ENOUGH:
        return rows
    lot = (xy[rows] // _SPREAD) @ [0.754877666, 0.569840291] % 1  # a random number for each square
    return rows[lot <= np.quantile(lot, _ENOUGH / len(rows))]


class SlideCrops:
    """Chooses every crop first, then reads each tile of each channel once."""

    def __init__(self, results: ResultsFolder, slide: str, squares: list[Square]) -> None:
        image, labels = results.open_image(slide), results.open_labels(slide)
        if image is None or labels is None:
            raise InputError("The slide has no label image.")
        self.image, self.labels = image, labels
        self.names = [channel.name for channel in results.channels(slide)]
        self.nuclear = nuclear_channel(results, slide)

        called = Called.read(results, slide)
        assert called.xy is not None  # every image's cells have positions
        members = {s: _some(rows, called.xy) for s, rows in called.usable().items() if len(rows)}
        self.squares = [square for square in squares if square.sample in members]
        # From here on, a row is a place among these cells alone.
        kept = np.sort(np.concatenate([np.empty(0, int), *members.values()]))
        self.members = {sample: kept.searchsorted(rows) for sample, rows in members.items()}
        self.xy = called.xy[kept]
        self.ids = read_column(results.table_path("cells", slide), "CellID").to_numpy()[kept]
        markers = sorted({marker for square in squares for marker in square.markers})
        self.values = dict(zip(markers, results.judged(slide, kept, markers).T, strict=True))

        self.zoom = crops.Zoom.fit(cell_diameter(results.numbers(slide, ["Area"])))
        least = max(_TILE_SIDE, _TILE_CROPS * self.zoom.side * self.zoom.step)
        self.tile = [math.ceil(least / chunk) * chunk for chunk in image.chunks[1:]]
        if math.prod(map(min, self.tile, image.shape)) > _LARGEST_TILE:
            raise InputError("The image's chunks are too large to cut crops from quickly.")
        # By tile and chunk: channels that share a chunk are decoded in one read.
        self.cuts: dict[tuple[Window, int], set[_Cut]] = defaultdict(set)

    def pictures(self, field_side: int, each: Map) -> Pictures:
        near = {sample: self._candidates(sample) for sample in self.members}
        fields = {sample: self._plan_field(rows, field_side) for sample, rows in near.items()}
        strips = {square: self._plan_strip(square, near[square.sample]) for square in self.squares}
        read = each(self._read, self.cuts)
        pixels = {cut: piece for pieces in read for cut, piece in pieces.items()}
        self.image.cache.clear()
        found: Pictures = {}
        for sample, (stain, outlines) in fields.items():
            where = {"channel": self.names[self.nuclear], "window": list(stain.window)}
            found[sample] = pack(crops.field(pixels[stain], pixels[outlines]) | where)
        for square, (cells, cuts) in strips.items():
            if len(cells):
                rows = [np.array([pixels[cut] for cut in row]) for row in zip(*cuts, strict=True)]
                found[square] = self._strip(square, cells, rows[:-1], rows[-1])
        return found

    def _ratio(self, square: Square, rows: np.ndarray) -> np.ndarray:
        return self.values[square.markers[0]][rows] / square.thresholds[0]

    def _candidates(self, sample: str) -> np.ndarray:
        """The sample's cells in its few best tiles, but not those that a tile's edge would cut."""
        rows, size = self.members[sample], np.array(self.tile[::-1])
        place, offset = np.divmod(self.xy[rows], size)
        to_edge = np.minimum(offset, size - offset).min(axis=1)
        inside = to_edge >= self.zoom.side * self.zoom.step / 2
        if inside.any():
            rows, place = rows[inside], place[inside]
        tile_of = place.astype(np.int64) @ [1, self.image.shape[1]]
        ratios = [self._ratio(s, rows) for s in self.squares if s.sample == sample]
        most = int(np.clip(_TILE_SHARE * len(np.unique(tile_of)), 1, _MOST_TILES))
        return rows[np.isin(tile_of, crops.choose_tiles(tile_of, ratios, most))]

    def _plan_field(self, rows: np.ndarray, side: int) -> list[_Cut]:
        return self._plan(rows[most_central(self.xy[rows])], [self.nuclear, _LABELS], side)

    def _plan_strip(self, square: Square, rows: np.ndarray) -> tuple[np.ndarray, list[list[_Cut]]]:
        cells = rows[crops.choose_cells(self._ratio(square, rows))]
        channels = [*map(self.names.index, square.markers), _LABELS]
        return cells, [self._plan(cell, channels, self.zoom.side) for cell in cells]

    def _plan(self, cell: int, channels: list[int], side: int) -> list[_Cut]:
        (height, width), (x, y) = self.tile, self.xy[cell].tolist()
        y0, x0 = int(y // height) * height, int(x // width) * width
        tile = Window(y0, y0 + height, x0, x0 + width).clip(Window.whole(self.image.shape))
        window = self.zoom.window(x, y, side, tile)
        cuts = [_Cut(channel, window, side) for channel in channels]
        for cut in cuts:
            self.cuts[tile, cut.channel // self.image.chunks[0]].add(cut)
        return cuts

    def _read(self, place: tuple[Window, int]) -> dict[_Cut, np.ndarray]:
        tile, cuts = place[0], self.cuts[place]
        channels, pieces = sorted({cut.channel for cut in cuts}), {}
        is_labels = channels == [_LABELS]
        block = self.labels.read([0], tile) if is_labels else self.image.read(channels, tile)
        for cut in cuts:
            piece = block[channels.index(cut.channel)][cut.window.within(tile)]
            pieces[cut] = self.zoom.cut(piece, cut.side, is_labels)
        return pieces

    def _strip(
        self, square: Square, cells: np.ndarray, pixels: list[np.ndarray], labels: np.ndarray
    ) -> str:
        rows = self.members[square.sample]
        rows = rows[:: 1 + len(rows) // _FOR_BLACK]
        means = [self.values[marker][rows] for marker in square.markers]
        shown = list(map(crops.brightness, pixels, means, square.thresholds))
        ids, values = self.ids[cells], self.values[square.markers[0]][cells].tolist()
        described = {"channels": square.markers, "ids": list(map(str, ids)), "values": values}
        return pack(crops.strip(shown, labels == ids[:, None, None]) | described)
