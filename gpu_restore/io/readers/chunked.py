"""Windows out of a grid of separately compressed chunks, for Zarr and TIFF alike."""

import math
import threading
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpu_restore.errors import InputError
from gpu_restore.io.readers import kept
from gpu_restore.io.readers.axes import Axes
from gpu_restore.io.readers.image import Image, damaged
from gpu_restore.io.readers.raw import Raw
from gpu_restore.window import Window, tiles

# A chunk beyond either of these is too large to be a tile: it is unpacked to disk, once.
HUGE_PIXELS = 4096 * 4096
HUGE_BYTES = 256 << 20
UNPACKED = (1, 256, 256)  # what such an image reports as its chunks
# Wider strips are kept on disk, since those under one row of tiles would not fit in memory.
WIDE = 8192
# Requests in flight for one window of a remote image.
REQUESTS = 8
DECODE_ERRORS = (RuntimeError, ValueError, IndexError, EOFError, zlib.error)

Index = tuple[int, int, int]  # a chunk's place in the grid: channels, rows, columns

_one_at_a_time = threading.Lock()


class Stream(NamedTuple):
    """A chunk's decoded bytes, piece by piece, and the array that they make."""

    pieces: Iterable[Any]
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: Axes


def owner_of(image: Image) -> tuple[str, int]:
    """The name and greatest size of the temporary file that all pages of an image share."""
    return image.token, len(image.channels) * math.prod(image.shape) * image.dtype.itemsize


class Chunked(Image):
    remote = False
    fill: float = 0

    def __init__(
        self, source: str, shape: Sequence[int], dtype: DTypeLike, grid: Sequence[int]
    ) -> None:
        super().__init__(source, shape, dtype, grid)
        self.grid = self.chunks
        self.owner = owner_of(self)
        self.huge = (
            math.prod(self.grid[1:]) > HUGE_PIXELS
            or math.prod(self.grid) * self.dtype.itemsize > HUGE_BYTES
        )
        if self.huge:
            self.chunks = UNPACKED

    @abstractmethod
    def decode(self, index: Index, into: np.ndarray | None = None) -> np.ndarray | None:
        """A chunk as (channels, rows, columns), or None if absent. May use and return `into`."""

    @abstractmethod
    def exists(self, index: Index) -> bool: ...

    def in_place(self, index: Index) -> Raw | None:
        """Where a huge chunk lies, if it is stored uncompressed."""
        return None

    def stream(self, index: Index) -> Stream | None:
        """A huge chunk in pieces, if its compression allows."""
        return None

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        groups: dict[int, list[tuple[np.ndarray, int]]] = {}
        for slot, channel in wanted.items():
            group, within = divmod(channel, self.grid[0])
            groups.setdefault(group, []).append((out[slot], within))
        jobs = [
            (index, area, planes)
            for group, planes in groups.items()
            for index, area in self._touched(group, window)
        ]
        # Only a window off the grid, as one with a halo is, shares its chunks with other windows.
        shared = any(area.clip(window) != area for _, area, _ in (jobs[0], jobs[-1]))
        copy = partial(self._copy_chunk, window=window, shared=shared)
        self._each(lambda job: copy(*job), jobs)

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        groups = {channel // self.grid[0] for channel in channels}
        indices = [index for group in groups for index, _ in self._touched(group, window)]
        found = zip(indices, self._each(self.exists, indices), strict=True)
        lacking = {index[0] for index, exists in found if not exists}
        return [channel for channel in channels if channel // self.grid[0] in lacking]

    def _each(self, function: Callable, items: list) -> list:
        """On this thread, as the pipeline has one for each core. Only requests overlap."""
        if not self.remote:
            return list(map(function, items))
        with ThreadPoolExecutor(REQUESTS) as pool:
            return list(pool.map(function, items))

    def _touched(self, group: int, window: Window) -> Iterator[tuple[Index, Window]]:
        _, height, width = self.grid
        for area in tiles(self.shape, (height, width), window):
            yield (group, area.y0 // height, area.x0 // width), area

    def _copy_chunk(
        self,
        index: Index,
        area: Window,
        planes: list[tuple[np.ndarray, int]],
        window: Window,
        shared: bool,
    ) -> None:
        part = area.clip(window)
        to, (rows, columns) = part.within(window), part.within(area)
        into = planes[0][0][to][None]
        try:
            chunk = self._fetch(index, shared, into)
            for plane, channel in planes[1:] if chunk is into else planes:
                if isinstance(chunk, Raw):
                    chunk.copy(channel, rows, columns, plane[to])
                else:
                    plane[to] = self.fill if chunk is None else chunk[channel, rows, columns]
        except InputError:
            raise
        except DECODE_ERRORS as error:
            raise damaged(
                self.source, f"the chunk at x={area.x0}, y={area.y0} does not decode ({error})"
            ) from error
        except OSError as error:
            raise InputError(f"{self.source} cannot be read: {error}") from error

    def _fetch(self, index: Index, shared: bool, into: np.ndarray) -> np.ndarray | Raw | None:
        if self.huge and (raw := self.in_place(index)):
            return raw
        if self.huge or (self.grid[2] > WIDE and into.shape[2] < self.grid[2] and shared):
            spill = kept.on_disk.get(self.owner, partial(kept.Spill, self.owner[1]))
            found = spill.chunks.get((self.token, index), partial(self._unpack, index, spill))
            return found and Raw(spill, *found)
        if shared:
            return kept.in_memory.get((self.token, index), partial(self.decode, index))
        return self.decode(index, into)

    def _unpack(self, index: Index, spill: kept.Spill) -> tuple | None:
        """Put a chunk on disk, and give the rest of its `Raw`."""

        def store(stream: Stream) -> tuple:
            size = math.prod(stream.shape) * stream.dtype.itemsize
            return spill.add(stream.pieces, size, self.source), *stream[1:]

        def store_whole() -> tuple | None:
            chunk = self.decode(index)
            if chunk is None:
                return None
            planes = (np.ascontiguousarray(plane).reshape(-1) for plane in chunk)
            return store(Stream(planes, chunk.shape, chunk.dtype, Axes(0, 1, 2)))

        if not self.huge:
            return store_whole()
        if self.exists(index) and (stream := self.stream(index)):
            return store(stream)
        with _one_at_a_time:
            return store_whole()
