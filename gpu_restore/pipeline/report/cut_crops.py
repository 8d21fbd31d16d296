"""One slide's crops, read from a few tiles of each sample so that it is not decoded again."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError
from gpu_restore.io.results.called import Called, cell_diameter, nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import read_column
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
    marker: str
    partner: str | None


class Order(NamedTuple):
    slide: str
    thresholds: dict[tuple[str, str], float]  # by sample and marker
    squares: list[Square]
    field_side: int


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

    def __init__(self, results: ResultsFolder, order: Order) -> None:
        image, labels = results.open_image(order.slide), results.open_labels(order.slide)
        if image is None or labels is None:
            raise InputError("The slide has no label image.")
        self.order, self.image, self.labels = order, image, labels
        channels = results.channels(order.slide)
        self.names = [channel.name for channel in channels]
        self.nuclear = nuclear_channel(results, order.slide)

        called = Called.read(results, order.slide)
        assert called.xy is not None  # every image's cells have positions
        self.xy = called.xy
        self.ids = read_column(results.table_path("cells", order.slide), "CellID").to_numpy()
        self.members = {s: _some(rows, self.xy) for s, rows in called.usable().items() if len(rows)}
        # From here on, a row is a place among these cells alone.
        kept = np.sort(np.concatenate([np.empty(0, int), *self.members.values()]))
        self.members = {s: kept.searchsorted(rows) for s, rows in self.members.items()}
        self.xy, self.ids = self.xy[kept], self.ids[kept]
        self.values: dict[str, np.ndarray] = {}
        if order.squares:
            self.values = dict(
                zip(results.markers, results.judged(order.slide, kept).T, strict=True)
            )

        self.zoom = crops.Zoom.fit(cell_diameter(results.numbers(order.slide, ["Area"])))
        least = max(_TILE_SIDE, _TILE_CROPS * self.zoom.side * self.zoom.step)
        self.tile = [math.ceil(least / chunk) * chunk for chunk in image.chunks[1:]]
        if math.prod(map(min, self.tile, image.shape)) > _LARGEST_TILE:
            raise InputError("The image's chunks are too large to cut crops from quickly.")
        self.cuts: dict[Window, set[_Cut]] = defaultdict(set)

    def pictures(self, each: Map) -> Pictures:
        near = {sample: self._candidates(sample) for sample in self.members}
        fields = {sample: self._plan_field(rows) for sample, rows in near.items()}
        squares = [square for square in self.order.squares if square.sample in near]
        strips = {square: self._plan_strip(square, near[square.sample]) for square in squares}
        read = each(self._read, self._by_chunk())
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
        threshold = self.order.thresholds[square.sample, square.marker]
        return self.values[square.marker][rows] / threshold

    def _shown(self, square: Square) -> list[str]:
        names = (square.marker, square.partner)
        return [name for name in names if name and (square.sample, name) in self.order.thresholds]

    def _candidates(self, sample: str) -> np.ndarray:
        """The sample's cells in its few best tiles, but not those that a tile's edge would cut."""
        rows, size = self.members[sample], np.array(self.tile[::-1])
        place, offset = np.divmod(self.xy[rows], size)
        inside = (
            np.minimum(offset, size - offset).min(axis=1) >= self.zoom.side * self.zoom.step / 2
        )
        if inside.any():
            rows, place = rows[inside], place[inside]
        tile_of = place.astype(np.int64) @ [1, self.image.shape[1]]
        ratios = [self._ratio(s, rows) for s in self.order.squares if s.sample == sample]
        most = int(np.clip(_TILE_SHARE * len(np.unique(tile_of)), 1, _MOST_TILES))
        return rows[np.isin(tile_of, crops.choose_tiles(tile_of, ratios, most))]

    def _plan_field(self, rows: np.ndarray) -> list[_Cut]:
        distance = np.abs(self.xy[rows] - np.median(self.xy[rows], axis=0)).sum(axis=1)
        return self._plan(rows[distance.argmin()], [self.nuclear, _LABELS], self.order.field_side)

    def _plan_strip(self, square: Square, rows: np.ndarray) -> tuple[np.ndarray, list[list[_Cut]]]:
        cells = rows[crops.choose_cells(self._ratio(square, rows))]
        channels = [*map(self.names.index, self._shown(square)), _LABELS]
        return cells, [self._plan(cell, channels, self.zoom.side) for cell in cells]

    def _plan(self, cell: int, channels: list[int], side: int) -> list[_Cut]:
        (height, width), (x, y) = self.tile, self.xy[cell].tolist()
        y0, x0 = int(y // height) * height, int(x // width) * width
        tile = Window(y0, y0 + height, x0, x0 + width).clip(Window.whole(self.image.shape))
        window = self.zoom.window(x, y, side, tile)
        cuts = [_Cut(channel, window, side) for channel in channels]
        self.cuts[tile].update(cuts)
        return cuts

    def _by_chunk(self) -> Iterator[tuple[Window, list[_Cut]]]:
        """Channels that share a chunk are decoded in one read."""
        for tile, cuts in self.cuts.items():
            together = defaultdict(list)
            for cut in cuts:
                together[cut.channel // self.image.chunks[0]].append(cut)
            yield from ((tile, own) for own in together.values())

    def _read(self, wanted: tuple[Window, list[_Cut]]) -> dict[_Cut, np.ndarray]:
        tile, cuts = wanted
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
        rows, names = rows[:: 1 + len(rows) // _FOR_BLACK], self._shown(square)
        shown = [
            crops.brightness(own, self.values[n][rows], self.order.thresholds[square.sample, n])
            for n, own in zip(names, pixels, strict=True)
        ]
        ids, values = self.ids[cells], self.values[square.marker][cells]
        described = {"channels": names, "ids": list(map(str, ids)), "values": values.tolist()}
        return pack(crops.strip(shown, labels == ids[:, None, None]) | described)
