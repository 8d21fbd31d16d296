"""Images stored as separately compressed chunks: Zarr arrays, and TIFF pages in tiles or strips.

TensorStore cuts windows out of the chunks, and keeps those that a neighbouring tile will want too.
"""

import math
import os
import threading
from abc import abstractmethod
from collections.abc import Generator, Sequence
from contextlib import closing, nullcontext
from functools import cache, partial

import numpy as np
import pyarrow as pa
import tensorstore as ts
from numpy.typing import DTypeLike

from gpu_restore import limits
from gpu_restore.errors import BackendError, InputError
from gpu_restore.io.images.image import DECODE_ERRORS, Image, damaged
from gpu_restore.io.images.raw import Raw
from gpu_restore.io.images.unpacked import Unpacked
from gpu_restore.window import Window, tiles

# A chunk beyond either of these is too large to be a tile: it is unpacked to disk, once.
HUGE_PIXELS, HUGE_BYTES = 4096 * 4096, 256 << 20
# So are wider strips than this, since all those under one row of tiles would not fit in memory.
WIDE = 8192
# Holds four rows of 1024 px chunks across 16,384 px, which is all that two rows of tiles share.
CACHE_BYTES = 128 << 20
STALLED_SECONDS = 15
RETRIES = 6  # they take 13 s, and a busy server commonly asks for 10
_one_at_a_time = threading.Lock()  # for huge chunks that are whole in memory


def context(cache_bytes: int = 0) -> ts.Context:
    """TensorStore's settings for a read or a write."""
    if _first_process() != os.getpid():  # TensorStore would abort the process
        raise BackendError(
            "Images cannot be read in a process that was forked after one was read; "
            "start it with multiprocessing's 'spawn' or 'forkserver' method."
        )
    shared = _threads(pa.cpu_count())  # which is what `open_executor` has set
    pool = {"cache_pool": {"total_bytes_limit": cache_bytes}}
    return ts.Context(pool, shared) if cache_bytes else shared


_first_process = cache(os.getpid)


@cache
def _threads(count: int) -> ts.Context:
    # A stalled request is dropped and tried again. These can only be set in the environment.
    os.environ.setdefault("TENSORSTORE_CURL_LOW_SPEED_TIME_SECONDS", str(STALLED_SECONDS))
    os.environ.setdefault("TENSORSTORE_CURL_LOW_SPEED_LIMIT_BYTES", "1")
    os.environ.setdefault("TENSORSTORE_CURL_CONNECT_TIMEOUT_SECONDS", str(STALLED_SECONDS))
    retries = {"max_retries": RETRIES, "initial_delay": "0.2s"}
    return ts.Context(
        {
            **{f"{work}_concurrency": {"limit": count} for work in ("data_copy", "file_io")},
            **{f"{service}_request_retries": retries for service in ("http", "s3", "gcs")},
            # Each chunk is written once, into a folder that is renamed when it is whole.
            "file_io_sync": False,
            "file_io_locking": {"mode": "non_atomic"},
        }
    )


class Chunked(Image):
    def __init__(
        self, source: str, shape: Sequence[int], dtype: DTypeLike, grid: Sequence[int]
    ) -> None:
        super().__init__(source, shape, dtype, grid)
        self.grid = self.chunks  # as they are stored
        size = math.prod(self.grid) * self.dtype.itemsize
        self.counts = [-(-whole // step) for whole, step in zip(shape, self.grid, strict=True)]
        limits.require_at_most(math.prod(self.counts), limits.CHUNKS, "chunks", source)
        self.huge = math.prod(self.grid[1:]) > HUGE_PIXELS or size > HUGE_BYTES
        if self.huge:  # once unpacked, any window is as cheap as another
            self.chunks = (1, 256, 256)

    @abstractmethod
    def open(self, settings: ts.Context) -> ts.TensorStore:
        """The pixels as (channels, rows, columns)."""

    def decode(
        self, array: ts.TensorStore, wanted: dict[int, int], window: Window, out: np.ndarray
    ) -> None:
        """As `copy`, from the array that `open` gave."""
        target = ts.array(out, copy=False, write=True, context=context())[_index(list(wanted))]
        target.write(
            array[_index(list(wanted.values())), *window.slices].astype(out.dtype)
        ).result()

    def bands(self, channels: range, area: Window) -> Generator[np.ndarray, None, None]:
        """One chunk for unpacking, some rows at a time if its format allows that; here, whole."""
        size = len(channels) * area.size * self.dtype.itemsize
        limits.require_at_most(size, limits.CHUNK_BYTES, "bytes in one chunk", self.source)
        with _one_at_a_time if self.huge else nullcontext():
            out = np.empty((len(channels), *area.shape), self.dtype)
            self.decode(self._opened(0), dict(enumerate(channels)), area, out)
            yield out

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        _, height, width = self.grid
        steps, ends = (height, height, width, width), (0, self.shape[0], 0, self.shape[1])
        # Only a window off the grid, as one with a halo is, shares its chunks with other windows.
        shares = any(
            at % step and at != end for at, step, end in zip(window, steps, ends, strict=True)
        )
        try:
            if self.huge or width > max(WIDE, window.shape[1]):
                self._copy_unpacked(wanted, window, out)
            else:
                self.decode(self._opened(CACHE_BYTES * shares), wanted, window, out)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"{self.source} cannot be read: {error}") from error
        except DECODE_ERRORS as error:
            raise self.refusal(error, window) from None

    def _copy_unpacked(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        for slot, channel in wanted.items():
            first = channel - channel % self.grid[0]
            for area in tiles(self.shape, self.grid[1:], window):
                unpack, part = partial(self._unpack, first, area), area.clip(window)
                unpacked, chunk = self.cache.get((self.token, first, area), unpack)
                target = out[slot][part.within(window)]
                chunk.copy(unpacked.file, channel - first, part.relative_to(area), target)

    def _unpack(self, first: int, area: Window) -> tuple[Unpacked, Raw]:
        """The file that now holds the chunk with that first channel, and its place in there."""
        unpacked = self.cache.get("unpacked", Unpacked)
        channels = range(first, min(first + self.grid[0], len(self.channels)))
        shape = len(channels), *area.shape
        with closing(self.bands(channels, area)) as bands:  # so that a failure frees their lock
            return unpacked, unpacked.add(bands, shape, self.dtype, self.source)

    def _opened(self, cache_bytes: int) -> ts.TensorStore:
        settings = self.cache.get(("context", cache_bytes), partial(context, cache_bytes))
        return self.cache.get((self.token, cache_bytes), partial(self.open, settings))

    def refusal(self, error: Exception, window: Window) -> InputError:
        return undecodable(self.source, window.y0, window.x0, error)


def undecodable(source: str, y: int, x: int, cause: object) -> InputError:
    return damaged(source, f"a chunk at x={x}, y={y} does not decode ({cause})")


def _index(numbers: list[int]) -> slice | list[int]:
    """A slice where that says the same, because it is copied faster."""
    run = range(numbers[0], numbers[-1] + 1)
    return slice(run.start, run.stop) if numbers == list(run) else numbers
