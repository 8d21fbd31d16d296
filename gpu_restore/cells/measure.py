"""Per-cell means and shape, from sums that add across tiles."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.markers.channel import SUFFIXES
from gpu_restore.window import Window

# A cell's two parts, by the last bit of their code.
_PARTS = {"cell": slice(0, 2), "nucleus": slice(1, 2), "ring": slice(0, 1)}


class Sums(NamedTuple):
    """A row for each cell. The rows that different tiles give for one cell add."""

    area: np.ndarray  # int64 (n, 2): pixels in the ring and in the nucleus
    # int64 (n, 5): y, x, y*y, x*y and x*x in slide pixels. They may wrap around: the central
    # moments are small, so they come out exact all the same.
    moments: np.ndarray
    # (n, 2, channels, k). Integers: k = 1, or for 64-bit pixels their low and high halves.
    # Floats: the sum of the finite pixels and the number of the others.
    totals: np.ndarray


def measure_tile(
    codes: Array, count: int, blocks: Iterable[Array], window: Window, backend: Backend
) -> Sums:
    """The sums of the cells with the local numbers 1 to `count` in `window`.

    `blocks` are (c, h, w) arrays of one dtype that hold the channels in order. They are drawn one
    at a time, and not at all for a tile without cells. A block may still be on its way to the
    device when the next is drawn, so do not reuse its memory.
    """
    if count == 0:
        return _no_cells()
    blocks = iter(blocks)
    first = next(blocks)
    dtype, blocks = first.dtype, chain(iter([first]), blocks)
    del first  # so that it is freed as early as the others
    moments, totals = backend.measure.code_sums(codes, 2 * count + 2, _summable(blocks, window))
    moments = moments[2:].reshape(count, 2, 6)
    area = moments[:, :, 0].copy()
    # A move is linear, so one product does it. Many small steps would queue for Python's lock.
    units = np.eye(6, dtype=np.int64)
    move = _shifted(units[:, 1:], units[:, 0], window.y0, window.x0)
    k = 2 if dtype.kind == "f" or dtype.itemsize == 8 else 1
    moved = moments.reshape(count, 12) @ np.vstack([move, move])
    return Sums(area, moved, totals[2:].reshape(count, 2, -1, k))


def merge(ids: Sequence[np.ndarray], parts: Sequence[Sums]) -> tuple[np.ndarray, Sums]:
    """The sorted ids and each one's sums. Row `j` of `parts[i]` is the cell `ids[i][j]`."""
    filled = [(own, part) for own, part in zip(ids, parts, strict=True) if len(own)]
    if not filled:
        return np.zeros(0, np.int64), _no_cells()
    every = np.concatenate([own for own, _ in filled])
    unique, firsts, rows = np.unique(every, return_index=True, return_inverse=True)
    # Only cells on a seam have a second row, so the rest are moved and not added.
    others = np.delete(np.arange(len(every)), firsts)
    merged = []
    for shares in zip(*(part for _, part in filled), strict=True):
        stacked = np.concatenate(shares)
        merged.append(stacked.take(firsts, axis=0))
        np.add.at(merged[-1], rows[others], stacked[others])
    return unique, Sums(*merged)


def features(sums: Sums, names: Sequence[str], compartments: bool) -> dict[str, np.ndarray]:
    """The cell table's columns: means, then position and shape as scikit-image defines them."""
    columns: dict[str, np.ndarray] = {}
    for compartment in _PARTS if compartments else ["cell"]:
        means = _means(sums, _PARTS[compartment], len(names))
        columns.update(zip((name + SUFFIXES[compartment] for name in names), means, strict=True))
    return columns | _shape(sums.area.sum(axis=1), sums.moments)


def _no_cells() -> Sums:
    return Sums(*(np.zeros(shape, np.int64) for shape in [(0, 2), (0, 5), (0, 2, 0, 1)]))


def _summable(blocks: Iterable[Array], window: Window) -> Iterator[Array]:
    """The blocks in dtypes that the kernels sum exactly."""
    for block in blocks:
        if block.shape[1:] != window.shape:
            raise ValueError(f"A block of shape {block.shape} does not cover {window}.")
        if block.dtype.kind == "b":
            yield block.view(np.uint8)
        elif block.dtype.kind == "f" and block.itemsize not in (4, 8):
            yield block.astype(np.float64)
        elif block.dtype.kind != "f" and block.itemsize == 8:
            for channel in block:
                yield channel[None].astype(np.uint32)
                yield (channel[None] >> 32).astype(f"{block.dtype.kind}4")
        else:
            yield block


def _shifted(moments: np.ndarray, area: np.ndarray, dy: Array, dx: Array) -> np.ndarray:
    """The moments of the same pixels after a move by (dy, dx), modulo 2**64."""
    y, x, yy, xy, xx = moments.T
    new_y, new_x = y + area * dy, x + area * dx
    return np.column_stack(
        [new_y, new_x, yy + (y + new_y) * dy, xy + y * dx + new_x * dy, xx + (x + new_x) * dx]
    )


def _means(sums: Sums, parts: slice, channels: int) -> np.ndarray:
    """(channels, n); NaN where the cell has no finite pixel in these parts."""
    if not len(sums.area):
        return np.empty((channels, 0))
    totals = sums.totals[:, parts].sum(axis=1)
    total, pixels = totals[..., 0], sums.area[:, parts].sum(axis=1, keepdims=True)
    if totals.dtype.kind == "f":
        pixels = pixels - totals[..., 1]
    elif totals.shape[-1] == 2:
        carried = totals[..., 1] + (total >> 32)
        total = carried * 2.0**32 + (total & 0xFFFFFFFF)
    with np.errstate(invalid="ignore"):
        return (total / pixels).T.copy()  # so that each channel is contiguous


def _shape(area: np.ndarray, moments: np.ndarray) -> dict[str, np.ndarray]:
    n = np.where(area > 0, area, np.nan)
    near_y, near_x = moments.T[:2] // np.maximum(area, 1)
    y, x, yy, xy, xx = _shifted(moments, area, -near_y, -near_x).T.astype(np.float64)
    var_y, cov, var_x = (n * yy - y * y) / n**2, (n * xy - x * y) / n**2, (n * xx - x * x) / n**2
    middle, reach = (var_y + var_x) / 2, np.hypot((var_y - var_x) / 2, cov)
    major, minor = middle + reach, np.maximum(middle - reach, 0)
    diagonal = np.where(cov > 0, np.pi / 4, -np.pi / 4)
    return {
        "X_centroid": moments[:, 1] / n,
        "Y_centroid": moments[:, 0] / n,
        "Area": area,
        "MajorAxisLength": 4 * np.sqrt(major),
        "MinorAxisLength": 4 * np.sqrt(minor),
        "Eccentricity": np.sqrt((major - minor) / np.where(major > 0, major, 1)),
        "Orientation": np.where(var_y == var_x, diagonal, np.arctan2(2 * cov, var_y - var_x) / 2),
    }
