"""The pixels of TIFF pages. tifffile decodes each strip or tile; no file stays open."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from gpu_restore.errors import InputError
from gpu_restore.io.paths import file_fingerprint
from gpu_restore.io.readers import codecs
from gpu_restore.io.readers.axes import Axes
from gpu_restore.io.readers.chunked import Chunked, Index, Stream, owner_of
from gpu_restore.io.readers.image import Image, damaged
from gpu_restore.io.readers.raw import Raw
from gpu_restore.io.readers.tiff_checks import quietly
from gpu_restore.window import Window

_STREAMED = {1: "raw", 8: "zlib", 32946: "zlib", 50000: "zstd"}  # by TIFF's compression code


class Uncompressed(Image):
    """Pixels that lie in a file as one array."""

    def __init__(self, source: str, path: Path, raw: Raw) -> None:
        # Interleaved channels are read together, or each would walk the same pages again.
        shape, axes = raw.axes.pick(raw.shape), raw.axes
        depth = shape[0] if axes.c is not None and axes.c > axes.y else 1
        super().__init__(source, shape, raw.dtype, (depth, 1, 1))
        self.path, self.raw = path, raw

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        try:
            for slot, channel in wanted.items():
                self.raw.copy(channel, *window.slices, out[slot])
        except ValueError as error:
            raise damaged(self.source, "it is shorter than its pixels") from error
        except OSError as error:
            raise InputError(f"{self.source} cannot be read: {error}") from error

    def fingerprint(self) -> str:
        return file_fingerprint(self.path)


class Page(Chunked):
    """One page in strips or tiles; its samples are channels."""

    def __init__(self, source: str, page: Any) -> None:
        separate, _, height, width, together = page.shaped
        rows, columns = page.tile[-2:] if page.is_tiled else (page.rowsperstrip, width)
        shape = (separate * together, height, width)
        super().__init__(source, shape, page.dtype, (together, rows, columns))
        self.path, self.offset = Path(page.parent.filehandle.path), page.offset

    def _segment(self, index: Index) -> tuple[Any, int]:
        down, across = (-(-self.shape[axis] // self.grid[axis + 1]) for axis in (0, 1))
        page = _load_page(self.token, self.path, self.offset)
        return page, (index[0] * down + index[1]) * across + index[2]

    def exists(self, index: Index) -> bool:
        page, number = self._segment(index)
        return bool(page.dataoffsets[number] and page.databytecounts[number])

    def _bytes(self, start: int, length: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(start)
            data = file.read(length)
        if len(data) < length:
            raise ValueError("the file ends before it")
        return data

    def decode(self, index: Index, into: np.ndarray | None = None) -> np.ndarray | None:
        page, number = self._segment(index)
        start, length = page.dataoffsets[number], page.databytecounts[number]
        if not (start and length):
            return None
        data = self._bytes(start, length)
        pixels = page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)
        return pixels[0][0].transpose(2, 0, 1)

    def stream(self, index: Index) -> Stream | None:
        page, number = self._segment(index)
        whole_bytes = page.bitspersample == 8 * self.dtype.itemsize and page.fillorder == 1
        simple = page.predictor == 1 or (page.predictor == 2 and self.dtype.kind in "ui")
        if page.compression not in _STREAMED or not whole_bytes or not simple:
            return None
        offset, size = page.dataoffsets[number], page.databytecounts[number]
        pieces = codecs.stream(
            _STREAMED[page.compression], lambda at, length: self._bytes(offset + at, length), size
        )
        rows = min(self.grid[1], self.shape[0] - index[1] * self.grid[1])
        row = (page.tilewidth or self.shape[1], self.grid[0])
        dtype = self.dtype.newbyteorder(page.parent.byteorder)
        if page.predictor == 2:
            pieces, dtype = _undo_differences(pieces, row, dtype), self.dtype
        return Stream(pieces, (rows, *row), dtype, Axes(2, 0, 1))

    def fingerprint(self) -> str:
        return file_fingerprint(self.path)


class RowPages(Chunked):
    """A page for each row: what tifffile makes of a compressed array with channels last."""

    def __init__(self, source: str, pages: Sequence[Any], shape: tuple[int, int, int]) -> None:
        super().__init__(source, shape, pages[0].dtype, (shape[0], 1, shape[2]))
        self.path = Path(pages[0].parent.filehandle.path)
        self.offsets = np.array([page.offset for page in pages])

    def exists(self, index: Index) -> bool:
        return True

    def decode(self, index: Index, into: np.ndarray | None = None) -> np.ndarray:
        with quietly(), tifffile.TiffFile(self.path) as file:
            pixels = _page_at(file, int(self.offsets[index[1]])).asarray(maxworkers=1)
        return pixels.reshape(1, self.shape[1], -1).transpose(2, 0, 1)

    def fingerprint(self) -> str:
        return file_fingerprint(self.path)


class Stack(Image):
    """The channels of several images of one shape, in order."""

    def __init__(self, source: str, parts: Sequence[Image]) -> None:
        self.parts: list[Image] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, Stack) else [part]
        self.places = [(part, c) for part in self.parts for c in range(len(part.channels))]
        dtype = np.result_type(*{part.dtype for part in parts})
        chunks = np.max([part.chunks for part in parts], axis=0).tolist()
        super().__init__(source, (len(self.places), *parts[0].shape), dtype, chunks)
        for part in self.parts:
            if isinstance(part, Chunked):
                part.owner = owner_of(self)

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        by_part: dict[Image, dict[int, int]] = {}
        for slot, channel in wanted.items():
            part, within = self.places[channel]
            by_part.setdefault(part, {})[slot] = within
        for part, slots in by_part.items():
            part.copy(slots, window, out)

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        return [c for c in channels if self.places[c][0].absent([self.places[c][1]], window)]

    def fingerprint(self) -> str:
        stamps = [part.fingerprint() for part in self.parts]
        return hashlib.sha256(repr((self.channels, stamps)).encode()).hexdigest()


def _page_at(file: Any, offset: int) -> Any:
    file.filehandle.seek(offset)
    return tifffile.TiffPage(file, index=0)


@lru_cache(128)  # enough for the channels of one slide; the tables can be 1 MB a page
def _load_page(token: str, path: Path, offset: int) -> Any:
    with quietly(), tifffile.TiffFile(path) as file:
        page = _page_at(file, offset)
        page.decode  # noqa: B018 (made now, while the file is open)
        return page


def _undo_differences(
    pieces: Iterator[bytes], row: tuple[int, int], dtype: np.dtype
) -> Iterator[np.ndarray]:
    """TIFF's horizontal predictor, on whole rows as they arrive."""
    size, rest = row[0] * row[1] * dtype.itemsize, b""
    for piece in pieces:
        data = rest + piece
        end = len(data) - len(data) % size
        rows, rest = np.frombuffer(data[:end], dtype).reshape(-1, *row), data[end:]
        yield rows.cumsum(axis=1, dtype=dtype.newbyteorder("=")).reshape(-1)
