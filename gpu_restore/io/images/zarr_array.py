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
from gpu_restore.window import Window, tiles, touched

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
        self._forbids_absent: dict[str, bool] = {}  # for names that start with "." and with ""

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
        text = self.read(key)
        try:
            return None if text is None else json.loads(text)
        except ValueError as error:
            raise damaged(self.name, f"{key} is not JSON") from error

    def unreachable(self, error: Exception) -> InputError:
        if not self.remote:
            return InputError(f"{self.name} cannot be read: {cause_of(error)}.")
        status = _status(error)
        advice = "Give the address that it redirects to" if status and status // 100 == 3 else ""
        return InputError(
            f"{self.name} cannot be fetched: {f'HTTP {status}' if status else cause_of(error)}. "
            f"{advice or 'Check the address'}, or copy the image here."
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


class ZarrImage(Chunked):
    def __init__(self, source: str, node: Node, metadata: dict[str, Any], axes: Axes) -> None:
        self.node, self.metadata, self.axes = node, metadata, axes
        array = self.open(context())
        grid = [side or 1 for side in array.chunk_layout.read_chunk.shape or ()]
        super().__init__(source, array.shape, array.dtype.numpy_dtype, grid)
        self.fill = 0 if array.fill_value is None else array.fill_value.item()
        is_flat = axes.y < axes.x and not (node.remote or self.huge)
        full = array.spec().to_json()["metadata"]  # with defaults
        place = axes.spread(("{0}", "{1}", "{2}"), len(metadata["shape"]), 0)
        self._files = chunk_files(full, math.prod(self.grid[1:]), place) if is_flat else None

    def open(self, settings: ts.Context) -> ts.TensorStore:
        spec = {
            "driver": "zarr3" if self.metadata["zarr_format"] == 3 else "zarr",
            "kvstore": self.node.kvstore,
            "metadata": self.metadata,
            "recheck_cached_data": "open",
            "fill_missing_data_reads": False,  # so that we learn which chunks are absent
        }
        array = ts.open(spec, read=True, open=True, assume_metadata=True, context=settings).result()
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
        (codec, name), (_, height, width) = self._files, self.grid
        rows, columns, table = chunk_table(window, (height, width))
        places = zip(rows, columns, strict=True)
        files = [Path(self.node.base, name.format(channel, *place)) for place in places]
        try:
            table[:, LENGTH] = [file.stat().st_size for file in files]
        except OSError:  # the usual read tells a blank chunk from a lost one
            return None
        if not table[:, LENGTH].all():  # an empty file is damaged, and not blank
            return None
        table[:, NEEDED] = height * width * self.dtype.itemsize
        self._seen(window)[channel] = _STORED
        return Packed(Encoding(codec, height, width), files, table)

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
        seen = self._seen(window)
        try:
            super().decode(array, wanted, window, out)
            seen[groups] = _STORED
            return True
        except ValueError as error:
            if not self.node.means_absent(error):
                raise
            if seen[groups].size == 1:
                _refuse_broken_link(error)
                out[list(wanted)], seen[groups] = self.fill, _ABSENT
                return False
        # Some chunk is absent; take them one by one to learn which.
        for group, area in itertools.product(groups, tiles(self.shape, self.grid[1:], window)):
            own = {slot: c for slot, c in wanted.items() if c // self.grid[0] == group}
            part = area.clip(window)
            self._decode_stored(array, own, part, out[:, *part.within(window)])
        return False

    def absent(self, channels: Any, window: Window) -> list[int]:
        seen = self._seen(window)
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
            places = np.random.default_rng(0).integers(0, self.counts, (16, 3)) * self.grid
            height, width = (min(side, 256) for side in self.grid[1:])
            for channel, y, x in places.tolist():
                corner = Window(y, y + height, x, x + width).clip(Window.whole(self.shape))
                digest.update(now.read([channel], corner).tobytes())
        else:
            try:
                for folder, name, status in files_below(self.node.base):
                    inside = folder.removeprefix(self.node.base)
                    digest.update(repr((inside, name, status.st_size, status.st_mtime_ns)).encode())
            except OSError as error:
                raise InputError(f"{self.source} cannot be read: {error}") from error
        return digest.hexdigest()

    def _seen(self, window: Window) -> np.ndarray:
        """For each chunk in a window: whether this process has found it stored or absent."""
        seen = self.cache.get((self.token, "seen"), partial(np.zeros, self.counts, np.int8))
        return seen[:, *touched(window, self.grid[1:])]
