"""Where a window's compressed chunks lie in their files, so that a backend can decode them."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.chunks import CHANNEL, LENGTH, NEEDED, START, Encoding, X, Y
from gpu_restore.window import Window, touched


class Packed(NamedTuple):
    """One channel's chunks."""

    encoding: Encoding
    files: list[Path]  # of each chunk
    table: np.ndarray  # as a backend takes it, but each start is in the chunk's own file


def chunk_table(window: Window, grid: Sequence[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row and column of each chunk that a window touches, and a table with only its place."""
    rows, columns = np.mgrid[touched(window, grid)].reshape(2, -1)
    table = np.zeros((len(rows), 6), np.int64)
    table[:, Y], table[:, X] = rows * grid[0] - window.y0, columns * grid[1] - window.x0
    return rows, columns, table


def chunk_files(metadata: dict[str, Any], pixels: int, place: Sequence) -> tuple[str, str] | None:
    """A Zarr array's codec, and the name of the file that holds the chunk at a `place`.

    None unless each file is one plane of so many pixels, in a codec that backends decode.
    """
    if metadata["zarr_format"] == 2:
        chunks, options = metadata["chunks"], metadata["compressor"] or {}
        is_plain = not (metadata["filters"] or metadata["dtype"][0] == ">")
        codec = options.get("id") if is_plain and metadata["order"] == "C" else None
        between = metadata["dimension_separator"]
    elif [step["name"] for step in metadata["codecs"]] == ["bytes", "blosc"]:
        chunks = metadata["chunk_grid"]["configuration"]["chunk_shape"]
        order, options = (step.get("configuration", {}) for step in metadata["codecs"])
        codec = None if order.get("endian") == "big" else "blosc"
        keys = metadata["chunk_key_encoding"]
        usual, place = (".", place) if keys["name"] == "v2" else ("/", ["c", *place])
        between = keys.get("configuration", {}).get("separator", usual)
    else:
        return None
    is_lz4 = codec == "blosc" and "lz4" in options["cname"]
    is_known = codec == "zlib" or (is_lz4 and options["shuffle"] not in (2, "bitshuffle"))
    if not is_known or math.prod(chunks) != pixels:
        return None
    return "blosc" if is_lz4 else "deflate", between.join(map(str, place))


def decode(
    channels: Sequence[Packed], window: Window, dtype: np.dtype, backend: Backend
) -> Array | None:
    """Channels of one encoding, as an array of the backend. None if anything is amiss."""
    table = np.concatenate([each.table for each in channels])
    table[:, CHANNEL] = np.repeat(np.arange(len(channels)), len(channels[0].table))
    if (table[:, LENGTH] > 2 * table[:, NEEDED].max() + 4096).any():  # no codec grows so much
        return None
    stream = _Stream([file for each in channels for file in each.files], table)
    table[:, START] = table[:, LENGTH].cumsum() - table[:, LENGTH]
    out = backend.device.xp.empty((len(channels), *window.shape), dtype)
    try:
        return out if backend.chunks.decode(channels[0].encoding, table, stream.read, out) else None
    except OSError:
        return None


class _Stream:
    """The chunks end to end. Those that follow each other in a file are read together."""

    def __init__(self, files: list[Path], table: np.ndarray) -> None:
        self._runs: list[tuple[Path, int]] = []  # each one's file, and its start in that
        self._edges, last = [0], (Path(), -1)  # of the runs in the stream
        for file, (start, length) in zip(files, table[:, [START, LENGTH]].tolist(), strict=True):
            if not length:
                continue
            if (file, start) != last:
                self._runs.append((file, start))
                self._edges.append(self._edges[-1])
            self._edges[-1] += length
            last = file, start + length

    def read(self, buffer: np.ndarray, first: int) -> None:
        edges, end = self._edges, min(first + len(buffer), self._edges[-1])
        buffer[max(0, end - first) :] = 0
        runs = range(bisect_right(edges, first) - 1, bisect_right(edges, end - 1))
        for path, own in groupby(runs, lambda run: self._runs[run][0]):
            with path.open("rb", buffering=0) as file:
                for run in own:
                    low, high = max(edges[run], first), min(edges[run + 1], end)
                    file.seek(self._runs[run][1] + low - edges[run])
                    if file.readinto(buffer[low - first : high - first].data) != high - low:
                        raise OSError("the file ends before its chunk")
