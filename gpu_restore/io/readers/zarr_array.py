"""One Zarr array as an image.

Chunks are fetched and decoded here, not by zarr-python: that is faster, uses only the calling
thread, and saves a third of a second of imports.
"""

import hashlib
import math
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.io.readers import codecs
from gpu_restore.io.readers.axes import Axes
from gpu_restore.io.readers.chunked import Chunked, Index, Stream
from gpu_restore.io.readers.image import damaged
from gpu_restore.io.readers.raw import Raw
from gpu_restore.io.readers.store import Store
from gpu_restore.io.readers.zarr_metadata import ArrayMetadata, Encoding, Shards

_ABSENT = 2**64 - 1  # in a shard's index
_CHECKSUM = 4  # bytes


class Place(NamedTuple):
    key: str
    start: int = 0
    length: int | None = None  # None for the whole file


class ZarrImage(Chunked):
    def __init__(self, source: str, store: Store, array: ArrayMetadata, axes: Axes) -> None:
        super().__init__(source, axes.pick(array.shape), array.dtype, axes.pick(array.chunks))
        self.store, self.array, self.axes = store, array, axes
        self.remote, self.fill = store.remote, array.fill
        # A chunk as its bytes have it.
        order = array.encoding.order if array.encoding else range(len(array.shape))
        self._shape = tuple(array.chunks[axis] for axis in order)
        self._dtype = np.dtype((array.encoding.endian if array.encoding else "=") + self.dtype.char)
        c = None if axes.c is None else order.index(axes.c)
        self._axes = Axes(c, order.index(axes.y), order.index(axes.x))
        one_plane = math.prod(self._shape) == math.prod(self.grid[1:])
        self._plain = one_plane and self._axes.y < self._axes.x

    def decode(self, index: Index, into: np.ndarray | None = None) -> np.ndarray | None:
        encoding = self.array.encoding
        if encoding is None:
            return self._decode_with_zarr(index)
        place = self._locate(index)
        data = None if place is None else self.store.read(*place)
        if data is None:
            return None
        data = _checked(data, encoding)
        if (
            into is not None
            and self._plain
            and (into.shape, into.dtype) == (self.grid, self._dtype)
            and into.flags.c_contiguous
        ):
            codecs.decode(encoding.codec, data, into)
            return into
        chunk = np.empty(self._shape, self._dtype)
        codecs.decode(encoding.codec, data, chunk)
        return self._axes.view(chunk)

    def exists(self, index: Index) -> bool:
        return self._extent(index) is not None

    def in_place(self, index: Index) -> Raw | None:
        encoding = self.array.encoding
        if self.remote or encoding is None or encoding.codec != "raw":
            return None
        if (extent := self._extent(index)) is None:
            return None
        file = Path(self.store.root, extent[0])
        return Raw(file, extent[1], self._shape, self._dtype, self._axes)

    def stream(self, index: Index) -> Stream | None:
        encoding, extent = self.array.encoding, self._extent(index)
        if encoding is None or encoding.checksum or extent is None:
            return None
        key, offset, size = extent

        def read(start: int, length: int) -> bytes:
            return self.store.read(key, offset + start, length) or b""

        pieces = codecs.stream(encoding.codec, read, size)
        return Stream(pieces, self._shape, self._dtype, self._axes)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.array, self.channels, self.pixel_size)).encode())
        if not self.remote:
            for file in self.store.files():
                digest.update(repr(file).encode())
            return digest.hexdigest()
        # A web server cannot be listed: take some bytes of chunks spread over the slide.
        shape = self.axes.pick(self.array.shape)
        counts = [-(-size // step) for size, step in zip(shape, self.grid, strict=True)]
        for index in sorted(set(map(tuple, np.random.default_rng(0).integers(0, counts, (16, 3))))):
            if extent := self._extent(index):
                digest.update(repr(extent).encode())
                digest.update(self.store.read(extent[0], extent[1], min(extent[2], 1 << 16)) or b"")
        return digest.hexdigest()

    def _locate(self, index: Index) -> Place | None:
        array, shards = self.array, self.array.shards
        at = self.axes.spread(index, len(array.shape), 0)
        if shards is None:
            return Place(array.prefix + array.separator.join(map(str, at)))
        file, inner = zip(*map(divmod, at, shards.chunks), strict=True)
        key = array.prefix + array.separator.join(map(str, file))
        table = _shard_index(self.token, self.store.root, key, shards)
        if table is None or table[inner][0] == _ABSENT:
            return None
        return Place(key, *table[inner].tolist())

    def _extent(self, index: Index) -> tuple[str, int, int] | None:
        """The file, start and length of a chunk that exists."""
        place = self._locate(index)
        if place is None:
            return None
        length = self.store.size(place.key) if place.length is None else place.length
        return None if length is None else (place.key, place.start, length)

    def _decode_with_zarr(self, index: Index) -> np.ndarray | None:
        if (extent := self._extent(index)) is None:
            return None
        if self.array.blosc:
            key, start, size = extent
            codecs.check_blosc(self.store.read(key, start, min(size, 64)) or b"", size)
        spans = [slice(i * step, (i + 1) * step) for i, step in zip(index, self.grid, strict=True)]
        selection = self.axes.spread(spans, len(self.array.shape), slice(0, 1))
        return self.axes.view(open_with_zarr(self.token, self.store.root)[selection])


@lru_cache(16)
def open_with_zarr(token: str, root: str) -> Any:
    import zarr

    return zarr.open_array(root, mode="r")


@lru_cache(1024)
def _shard_index(token: str, root: str, key: str, shards: Shards) -> np.ndarray | None:
    store = Store(root)
    length = 16 * math.prod(shards.chunks) + _CHECKSUM * shards.index.checksum
    size = store.size(key)
    if size is None:
        return None
    try:
        if size < length:
            raise ValueError("it is cut short")
        data = store.read(key, 0 if shards.index_first else size - length, length) or b""
        table = np.frombuffer(_checked(data, shards.index), f"{shards.index.endian}u8")
        starts, lengths = table[table != _ABSENT].astype(float).reshape(-1, 2).T
        if (starts + lengths > size).any():
            raise ValueError("it is cut short")
        return table.reshape(*shards.chunks, 2)
    except ValueError as error:
        raise damaged(store.name, f"the shard {key} does not decode ({error})") from error


def _checked(data: bytes, encoding: Encoding) -> bytes:
    if not encoding.checksum:
        return data
    import google_crc32c

    data, checksum = data[:-_CHECKSUM], data[-_CHECKSUM:]
    if google_crc32c.value(data) != int.from_bytes(checksum, "little"):
        raise ValueError("its checksum is wrong")
    return data
