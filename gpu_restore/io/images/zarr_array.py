"""One Zarr array of either version as an image, in a folder or behind a URL."""

import ast
import copy
import hashlib
import itertools
import json
import math
import os
import re
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts

from gpu_restore.backends.protocol.chunks import LENGTH, NEEDED, Encoding
from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import Axes
from gpu_restore.io.images.chunked import Chunked, context, undecodable
from gpu_restore.io.images.image import Cache, damaged
from gpu_restore.io.images.packed import Packed, chunk_files, chunk_table
from gpu_restore.io.paths import files_below, public
from gpu_restore.window import Window

_UNSEEN, _STORED, _ABSENT = range(3)


class Node:
    """A group or an array. A missing file is None; any other failure raises."""

    def __init__(self, place: str, root: "Node | None" = None) -> None:
        self.remote = "://" in place
        # A signed URL's query goes after every key. Neither it nor a password is ever shown.
        base, mark, query = place.partition("?") if self.remote else (place, "", "")
        self.base, self._query = base.rstrip("/"), mark + query
        self.name = public(self.base) if self.remote else self.base
        self._root = root or self
        self._forbids_absent: dict[str, bool] = {}  # by how the name starts

    @property
    def kvstore(self) -> str | dict[str, str]:
        folder = f"{self.base}/"
        if folder.startswith("s3://") and (endpoint := os.environ.get("AWS_ENDPOINT_URL")):
            bucket, _, path = folder.removeprefix("s3://").partition("/")
            return {"driver": "s3", "bucket": bucket, "path": path, "endpoint": endpoint}
        return folder + self._query if self.remote else {"driver": "file", "path": folder}

    def children(self) -> list[str]:
        """The folders in it. A server cannot be asked for them."""
        folder = Path(self.base)
        found = folder.iterdir() if not self.remote and folder.is_dir() else ()
        return sorted(p.name for p in found if p.is_dir() and not p.name.startswith("."))

    def child(self, name: str) -> "Node":
        if ".." in name.split("/"):
            raise InputError(f"{self.name}: its metadata points outside it, to {name!r}.")
        return Node(f"{self.base}/{name.strip('/')}{self._query}", self._root)

    def read(self, key: str) -> bytes | None:
        try:
            return self._fetch(key)
        except ValueError as error:
            if self.means_absent(error, key):
                return None
            raise self.unreachable(error) from None

    def _fetch(self, key: str) -> bytes | None:
        found = ts.KvStore.open(self.kvstore, context=context()).result().read(key).result()
        return found.value if found.state == "value" else None

    def means_absent(self, error: Exception, key: str = "") -> bool:
        """Whether this is how the store answers for a file that it lacks.

        A bucket that may not be listed answers 403, and many servers do for names with a dot
        first. To tell that from a file that is denied, ask once for such a name that cannot exist.
        """
        if _status(error) != 403:
            return _status(error) is None and str(error).startswith("NOT_FOUND")
        known, start = self._root._forbids_absent, "." * key.startswith(".")
        if start not in known:
            try:
                self._root._fetch(start + uuid.uuid4().hex)
                known[start] = False
            except ValueError as answer:
                known[start] = _status(answer) == 403
        return known[start]

    def json(self, key: str) -> dict[str, Any] | None:
        try:
            return None if (text := self.read(key)) is None else json.loads(text)
        except InputError:
            raise
        except ValueError as error:
            raise damaged(self.name, f"{key} is not JSON") from error

    def unreachable(self, error: Exception) -> InputError:
        if not self.remote:
            return InputError(f"{self.name} cannot be read: {cause_of(error)}.")
        status = _status(error)
        return InputError(
            f"{self.name} cannot be fetched: {f'HTTP {status}' if status else cause_of(error)}. "
            "Check the address, or copy the image here."
        )


def _status(error: Exception) -> int | None:
    """The HTTP status in TensorStore's message. Its own codes lump 401 with 403, 410 with 404."""
    found = re.search(r"\[(?:HTTP code |http_response_code=')(\d+)", str(error))
    return int(found[1]) if found else None


def _refuse_broken_link(error: Exception) -> None:
    """TensorStore calls a chunk absent if its link leads nowhere, as to a disk that is gone."""
    if quoted := re.search(r'local file (".*") is missing', str(error)):
        chunk = Path(os.fsdecode(ast.literal_eval(f"b{quoted[1]}")))
        nearest = next(filter(os.path.lexists, (chunk, *chunk.parents)))
        if not nearest.exists():
            raise InputError(f"{nearest} is a link to nothing; bring back what it points to.")


def cause_of(error: Exception) -> str:
    """The last clause of TensorStore's message, without the addresses, which may hold secrets."""
    text = re.sub(r"\w+://\S*", "", re.split(r" \[[a-z_ ]+=", str(error))[0])
    return text.rpartition(": ")[2].strip(" .")


def open_array(node: Node, metadata: dict[str, Any], settings: ts.Context) -> ts.TensorStore:
    spec = {
        "driver": "zarr3" if metadata["zarr_format"] == 3 else "zarr",
        "kvstore": node.kvstore,
        "metadata": metadata,
        "recheck_cached_data": "open",
        "fill_missing_data_reads": False,  # so that we learn which chunks are absent
    }
    return ts.open(spec, read=True, open=True, assume_metadata=True, context=settings).result()


class ZarrImage(Chunked):
    def __init__(self, source: str, node: Node, metadata: dict[str, Any], axes: Axes) -> None:
        self.node, self.metadata, self.axes = node, metadata, axes
        array = self.open(context())
        grid = [side or 1 for side in array.chunk_layout.read_chunk.shape or ()]
        super().__init__(source, array.shape, array.dtype.numpy_dtype, grid)
        self.fill = 0 if array.fill_value is None else array.fill_value.item()
        is_flat = axes.y < axes.x and not (node.remote or self.huge)
        full = array.spec().to_json()["metadata"]  # with defaults
        self._files = chunk_files(full, math.prod(self.grid[1:])) if is_flat else None

    def open(self, settings: ts.Context) -> ts.TensorStore:
        array = open_array(self.node, self.metadata, settings)
        return self.axes.view(array[ts.d[:].label[[""] * array.rank]])

    def decode(
        self, array: ts.TensorStore, wanted: dict[int, int], window: Window, out: np.ndarray
    ) -> None:
        if not self._decode_stored(array, wanted, window, out):
            # A dropped network drive or an expired signature makes every chunk look absent.
            self._require_present()

    def packed(self, channel: int, window: Window) -> Packed | None:
        if not self._files:
            return None
        (codec, start, between, rank), (_, height, width) = self._files, self.grid
        rows, columns, table = chunk_table(window, (height, width))
        place = self.axes.spread((channel, "{0}", "{1}"), rank, 0)
        name = start + between.join(map(str, place))
        files = [Path(self.node.base, name.format(*at)) for at in zip(rows, columns, strict=True)]
        try:
            table[:, LENGTH] = [file.stat().st_size for file in files]
        except OSError:  # the usual read tells a blank chunk from a lost one
            return None
        table[:, NEEDED] = height * width * self.dtype.itemsize
        is_whole = table[:, LENGTH].all()  # an empty file is damaged, and not blank
        return Packed(Encoding(codec, height, width), files, table) if is_whole else None

    def mark_stored(self, channels: range, window: Window) -> None:
        rows, columns = self._spans(window)
        self._seen[channels, rows.start : rows.stop, columns.start : columns.stop] = _STORED

    def _require_present(self) -> None:
        if self.node.read("zarr.json" if self.metadata["zarr_format"] == 3 else ".zarray") is None:
            raise InputError(
                f"{self.source} went away while it was read; bring it back, and run again."
            )

    def _decode_stored(
        self, array: ts.TensorStore, wanted: dict[int, int], window: Window, out: np.ndarray
    ) -> bool:
        """Whether every chunk was there. The others are filled in."""
        groups = sorted({channel // self.grid[0] for channel in wanted.values()})
        rows, columns = self._spans(window)
        seen = self._seen
        try:
            super().decode(array, wanted, window, out)
            seen[groups, rows.start : rows.stop, columns.start : columns.stop] = _STORED
            return True
        except ValueError as error:
            if not self.node.means_absent(error):
                raise
            if len(groups) == len(rows) == len(columns) == 1:
                _refuse_broken_link(error)
                out[list(wanted)] = self.fill
                seen[groups[0], rows[0], columns[0]] = _ABSENT
                return False
            # Some chunk is absent; take them one by one to learn which.
            for group, row, column in itertools.product(groups, rows, columns):
                own = {slot: c for slot, c in wanted.items() if c // self.grid[0] == group}
                part = self._area(row, column).clip(window)
                self._decode_stored(array, own, part, out[:, *part.within(window)])
            return False

    def absent(self, channels: Any, window: Window) -> list[int]:
        rows, columns = self._spans(window)
        seen = self._seen[:, rows.start : rows.stop, columns.start : columns.stop]
        self.read([c for c in channels if not seen[c // self.grid[0]].all()], window)
        return [channel for channel in channels if _ABSENT in seen[channel // self.grid[0]]]

    def refusal(self, error: Exception, window: Window) -> InputError:
        if "ignored by server" in str(error):
            return InputError(
                f"{self.source} is sharded, and its server does not send parts of files; "
                "copy the image here."
            )
        if re.match("FAILED_PRECONDITION|DATA_LOSS|INVALID_ARGUMENT|OUT_OF_RANGE", str(error)):
            return undecodable(self.source, window.y0, window.x0, cause_of(error))
        return self.node.unreachable(error)

    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.metadata, self.channels, self.pixel_size)).encode())
        self._require_present()
        if self.node.remote:  # a web server cannot be listed: take chunks from all over the slide
            now = copy.copy(self)
            now.cache = Cache()  # or the answers would be those of the earlier reads
            places = np.random.default_rng(0).integers(0, self._seen.shape, (16, 3)).tolist()
            for group, row, column in places:
                area = self._area(row, column)
                corner = area.clip(Window(area.y0, area.y0 + 256, area.x0, area.x0 + 256))
                digest.update(now.read([group * self.grid[0]], corner).tobytes())
        else:
            try:
                for folder, files in files_below(self.node.base):
                    inside = folder.removeprefix(self.node.base)
                    listed = [(inside, name, s.st_size, s.st_mtime_ns) for name, s in files]
                    digest.update("".join(map(repr, listed)).encode())
            except OSError as error:
                raise InputError(f"{self.source} cannot be read: {error}") from error
        return digest.hexdigest()

    @property
    def _seen(self) -> np.ndarray:
        """For each chunk: whether this process's reads have found it stored or absent."""
        counts = -(-np.array([len(self.channels), *self.shape]) // self.grid)
        return self.cache.get((self.token, "seen"), partial(np.zeros, counts, np.int8))

    def _spans(self, window: Window) -> tuple[range, range]:
        """The rows and columns of chunks that a window touches."""
        _, height, width = self.grid
        rows = range(window.y0 // height, -(-window.y1 // height))
        return rows, range(window.x0 // width, -(-window.x1 // width))

    def _area(self, row: int, column: int) -> Window:
        _, height, width = self.grid
        area = Window(row * height, (row + 1) * height, column * width, (column + 1) * width)
        return area.clip(Window.whole(self.shape))
