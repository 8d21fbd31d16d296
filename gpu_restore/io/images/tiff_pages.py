"""The pixels of TIFF pages. tifffile decodes each strip or tile; no file stays open."""

import math
from collections.abc import Callable, Generator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import pyarrow as pa
import tensorstore as ts
import tifffile

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol.chunks import LENGTH, NEEDED, START, Encoding
from gpu_restore.io.images.chunked import Chunked, undecodable
from gpu_restore.io.images.image import DECODE_ERRORS
from gpu_restore.io.images.packed import Packed, chunk_table, decode
from gpu_restore.io.images.tiff_checks import quietly
from gpu_restore.window import Window, tiles

# Arrow's names for the compressions that it can decode bit by bit, by TIFF's code.
_STREAMED = {1: None, 8: "gzip", 32946: "gzip", 50000: "zstd"}
# Those that hold plain bytes, with no shape of their own: also LZW, PackBits and LZMA.
_OF_BYTES = {*_STREAMED, 5, 32773, 34925, 34926, 50013}
_LZW = 5
_PACKED = {_LZW: "lzw", 8: "deflate", 32946: "deflate"}  # which the backends decode
_JPEG, _JPEG_END = {7, 33007, 34892}, b"\xff\xd9"
PIECE = 8 << 20  # bytes of a huge strip that are held at a time
_BAND = 32  # rows


class Page(Chunked):
    """One page in strips or tiles; its samples are channels."""

    def __init__(self, source: str, page: Any) -> None:
        separate, _, height, width, together = page.shaped
        rows, columns = page.tile[-2:] if page.is_tiled else (page.rowsperstrip, width)
        shape = (separate * together, height, width)
        super().__init__(source, shape, page.dtype, (together, rows, columns))
        self._stored = self.grid
        if not (page.is_tiled or self.huge):  # thin strips are read in bands, to save calls
            self.grid = (together, min(max(1, _BAND // rows) * rows, height), columns)
        self.path, self.offset = Path(page.parent.filehandle.path), page.offset
        # A sparse TIFF leaves out its blank tiles.
        self._blank = frozenset(np.flatnonzero(np.equal(page.databytecounts, 0)).tolist())
        self._encoding, codec = None, _PACKED.get(page.compression)
        is_plain = page.bitspersample == 8 * self.dtype.itemsize and page.fillorder == 1
        self._is_simple = is_plain and page.predictor in (1, 2 if self.dtype.kind in "ui" else 1)
        if codec and self._is_simple and together == 1 and not self.huge:
            is_swapped = not np.dtype(page.parent.byteorder + "u2").isnative
            self._encoding = Encoding(codec, rows, columns, is_swapped, page.predictor == 2)

    def open(self, settings: ts.Context) -> ts.TensorStore:
        return _by_chunk(self, partial(self._decode_chunk, self._decoder), settings)

    @property
    def _decoder(self) -> "_Decoder":
        return self.cache.get((self.token, "decoder"), partial(_Decoder, self.path, self.offset))

    def packed(self, channel: int, window: Window) -> Packed | None:
        if not (encoding := self._encoding):
            return None
        try:
            extents = self._decoder.extents
        except (OSError, *DECODE_ERRORS):  # the usual read will say what is wrong
            return None
        rows, columns, table = chunk_table(window, self._stored[1:])
        y, x = rows * self._stored[1], columns * self._stored[2]
        table[:, [START, LENGTH]] = extents[self._number(channel, y, x)]
        row_bytes = encoding.columns * self.dtype.itemsize
        table[:, NEEDED] = np.minimum(encoding.rows, self.shape[0] - y) * row_bytes
        return Packed(encoding, [self.path] * len(table), table)

    def _decode_chunk(self, decoder: "_Decoder", corner: tuple[int, ...]) -> np.ndarray | None:
        (channel, y, x), (depth, rows, columns) = corner, self._stored
        if self.grid == self._stored:
            number = self._number(*corner)
            return None if number in self._blank else decoder.chunk(number).transpose(2, 0, 1)
        band = Window(y, min(y + self.grid[1], self.shape[0]), 0, columns)
        packed = self.packed(channel, band) if self.dtype.itemsize <= 4 else None
        if packed and (pixels := decode([packed], band, self.dtype, Backend("numpy"))) is not None:
            return pixels
        pixels = np.zeros((depth, *band.shape), self.dtype)
        for top in range(y, band.y1, rows):
            if (number := self._number(channel, top, x)) not in self._blank:
                part = pixels[:, top - y :][:, :rows]
                part[...] = decoder.chunk(number)[: part.shape[1]].transpose(2, 0, 1)
        return pixels

    def _number(self, channel: int, y: Any, x: Any) -> Any:
        """The number of the strip or tile that holds a pixel."""
        (depth, rows, columns), (_, down, across) = self._stored, self.counts
        return (channel // depth * down + y // rows) * across + x // columns

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        areas = list(tiles(self.shape, self._stored[1:], window)) if self._blank else []
        return [
            c for c in channels if any(self._number(c, a.y0, a.x0) in self._blank for a in areas)
        ]

    def bands(self, channels: range, area: Window) -> Generator[np.ndarray, None, None]:
        page, number = self._decoder.page, self._number(channels[0], area.y0, area.x0)
        can_stream = self._is_simple and page.compression in _STREAMED and number not in self._blank
        if not (self.huge and can_stream):
            yield from super().bands(channels, area)
            return
        row = page.tilewidth or self.shape[1], len(channels)
        stored = self.dtype.newbyteorder(page.parent.byteorder)
        row_bytes = math.prod(row) * stored.itemsize
        with pa.OSFile(str(self.path)) as file:
            strip = file.get_stream(page.dataoffsets[number], page.databytecounts[number])
            decoded = pa.input_stream(strip, _STREAMED[page.compression])
            while piece := decoded.read(max(1, PIECE // row_bytes) * row_bytes):
                rows = np.frombuffer(piece, stored).reshape(-1, *row).astype(self.dtype)
                if page.predictor == 2:  # a pixel is stored as its step from the one before
                    rows = rows.cumsum(axis=1, dtype=self.dtype)
                yield rows.transpose(2, 0, 1)


class RowPages(Chunked):
    """A page for each row: what tifffile makes of a compressed array with channels last."""

    def __init__(self, source: str, pages: Sequence[Any], shape: tuple[int, int, int]) -> None:
        super().__init__(source, shape, pages[0].dtype, (shape[0], 1, shape[2]))
        self.path = Path(pages[0].parent.filehandle.path)
        self.offsets = np.array([page.offset for page in pages])

    def open(self, settings: ts.Context) -> ts.TensorStore:
        return _by_chunk(self, self._decode_row, settings)

    def _decode_row(self, corner: tuple[int, ...]) -> np.ndarray:
        pixels = _Decoder(self.path, int(self.offsets[corner[1]])).whole()
        return pixels.reshape(1, self.shape[1], -1).transpose(2, 0, 1)


class _Decoder:
    """Decodes a page's strips or tiles, and refuses short ones.

    tifffile and the JPEG library would make up the pixels that these lack. So the bytes are
    decompressed and counted here, and tifffile gets them as those of an uncompressed page.
    """

    def __init__(self, path: Path, offset: int) -> None:
        with quietly(), tifffile.TiffFile(path) as file:
            self.path, self.page, plain = path, _page_at(file, offset), _page_at(file, offset)
            if plain.compression in _OF_BYTES:
                plain.compression, plain.fillorder = 1, 1
            self._decode = plain.decode  # made now, while the file is open
        self.extents = np.array([self.page.dataoffsets, self.page.databytecounts], np.int64).T

    def chunk(self, number: int) -> np.ndarray:
        """As (rows, columns, samples)."""
        page = self.page
        with self.path.open("rb") as file:
            file.seek(page.dataoffsets[number])
            data = file.read(page.databytecounts[number])
        if len(data) < page.databytecounts[number]:
            raise ValueError("the file ends before it")
        if page.compression in _OF_BYTES:
            data = self._decompress(data, number)
        elif page.compression in _JPEG and not page.jpegheader and data.rfind(_JPEG_END) < 0:
            raise ValueError("its JPEG ends early")
        pixels = self._decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
        return pixels[0][0]

    def _decompress(self, data: Any, number: int) -> bytes:
        page, (_, _, height, width, samples) = self.page, self.page.shaped
        _, (_, _, y, x, _), (_, rows, columns, _) = self._decode(None, number)
        if page.fillorder == 2:
            data = imagecodecs.bitorder_decode(data)
        room = math.prod(page.chunks) * page.dtype.itemsize
        # Our LZW decoder is faster than the library's, but lacks the oldest writers' bit order.
        if page.compression == _LZW and data[:1] == b"\x80":
            from gpu_restore.backends.numpy import lzw

            data = lzw.decode(bytes(data), room).tobytes()
        elif page.compression != 1:
            data = tifffile.TIFF.DECOMPRESSORS[page.compression](data, out=room)
        # A tile at the image's edge may be stored without the rows or columns beyond it.
        bits = page.bitspersample
        bits = sum(bits) if isinstance(bits, tuple) else bits * samples  # of one pixel
        size, cropped = (
            min(rows, height - y) * -(-across * bits // 8)
            for across in (columns, min(columns, width - x))
        )
        if len(data) < size and len(data) != cropped:
            raise ValueError(f"{len(data)} bytes where {size} belong")
        return data

    def whole(self) -> np.ndarray:
        pixels = np.zeros(self.page.shaped, self.page.dtype)
        for number in np.flatnonzero(self.page.databytecounts).tolist():
            _, (plane, _, y, x, _), (_, rows, columns, _) = self._decode(None, number)
            part = pixels[plane, 0, y : y + rows, x : x + columns]
            part[...] = self.chunk(number)[: part.shape[0], : part.shape[1]]
        return pixels


def _page_at(file: Any, offset: int) -> Any:
    file.filehandle.seek(offset)
    return tifffile.TiffPage(file, index=0)


def _by_chunk(
    image: Chunked, make: Callable[[tuple[int, ...]], np.ndarray | None], settings: ts.Context
) -> ts.TensorStore:
    """An array whose chunks are made on demand, each from its first pixel's place."""

    def fill(domain: ts.IndexDomain, chunk: np.ndarray, _: object) -> None:
        _, y, x = corner = domain.inclusive_min
        try:
            pixels = make(corner)
            chunk[...] = 0 if pixels is None else pixels[:, : chunk.shape[1], : chunk.shape[2]]
            return
        except DECODE_ERRORS as error:
            cause = str(error)
        # Not chained to the codec's error: TensorStore pickles it, and some cannot be pickled.
        raise undecodable(image.source, y, x, cause)

    return ts.virtual_chunked(
        fill,
        dtype=ts.dtype(image.dtype),
        shape=[len(image.channels), *image.shape],
        chunk_layout=ts.ChunkLayout(read_chunk_shape=image.grid),
        context=settings,
    )
