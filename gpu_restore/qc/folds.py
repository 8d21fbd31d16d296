"""Folds and bubbles: patches that are brighter by a like factor in DNA and unrelated channels.

A follicle or a tumour nest is bright in many channels too, but by very different factors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import shapely

from gpu_restore.markers.channel import Channel
from gpu_restore.positions import is_placed, some_cells, squares_of
from gpu_restore.qc.biology import MANY_MARKERS, are_unrelated

FEWEST_CHANNELS, _FEWEST_CELLS = 4, 200
_BRIGHTER = 1.4  # than a channel's median cell
_NEARLY_ALL, _MOST = 0.84, 0.6
# The least patch. In a small panel some cells side by side are bright in everything by chance.
_PATCH_CELLS, _PATCH_VALUES = 10, 100
_AROUND = 3  # cells' widths from a patch, within which its surroundings lie
# How far a channel's factor may be from the patch's usual one: in a fold, and in what may be one.
_ALIKE, _LOOSELY_ALIKE = 1.4, 2.0


class Folds(NamedTuple):
    """Which of a sample's cells lie in one."""

    sure: np.ndarray
    suspect: np.ndarray


def find_folds(
    values: np.ndarray, channels: Sequence[Channel], judged: Sequence[int], xy: np.ndarray
) -> Folds:
    """`values` are one sample's cells by `channels`, of which only the `judged` ones count."""
    found, placed = Folds(*np.zeros((2, len(values)), bool)), np.flatnonzero(is_placed(xy))
    if len(placed) < _FEWEST_CELLS:
        return found
    usual = np.sort(values[some_cells(xy, 10_000)], axis=0)
    # A wide background, as of sparse counts, has many cells well above its median by chance.
    cuts = np.maximum(_BRIGHTER * usual[len(usual) // 2], usual[int(0.7 * len(usual))])
    is_usable = (cuts < np.inf) & (usual[0] != usual[-1])  # it has values, and they vary
    judged = [c for c in judged if is_usable[c]]
    if len(judged) < FEWEST_CHANNELS:
        return found

    share = (values > cuts)[:, judged].sum(axis=1, dtype=np.int16)[placed] / len(judged)
    for inside, around in _bright_patches(share, len(judged), xy.take(placed, axis=0)):
        own, others = (_dim_cells(values, placed[rows], judged) for rows in (inside, around))
        is_sure, is_suspect = _verdict(own, others, [channels[c] for c in judged])
        found.sure[placed[inside]], found.suspect[placed[inside]] = is_sure, is_suspect
    return found


def _bright_patches(
    share: np.ndarray, channels: int, xy: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows in and around each patch. `share` is of the channels in which a cell is bright."""
    least = max(_PATCH_CELLS, _PATCH_VALUES / channels)
    if np.count_nonzero(share >= _NEARLY_ALL) < least / 2:
        return []
    squares = squares_of(xy, 1)[0]  # a cell to a square, because a fold may be a few cells wide
    from scipy import ndimage

    shape, touching = tuple(squares.max(axis=0) + 1), np.ones((3, 3))
    place = np.ravel_multi_index(tuple(squares.T), shape)

    def round_each(weights: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(place, weights, shape[0] * shape[1]).reshape(shape).astype(np.float32)
        return ndimage.convolve(sums, np.outer([1, 2, 1], [1, 2, 1]) / 4, mode="constant")

    cells, shares, bright = map(round_each, [None, share, share >= _NEARLY_ALL])
    mean = shares / cells.clip(1e-9)
    # One lineage can fill most of a small panel, so there the mean must be higher.
    core = (mean >= _NEARLY_ALL + 0.45 / channels) | (bright >= _MOST * cells)
    number, count = ndimage.label(core & (cells >= 2), touching)
    sizes = np.bincount(number.ravel()[place], minlength=count + 1)
    if not (core := (number > 0) & (sizes >= least)[number]).any():
        return []
    # A patch goes on for as long as most channels are bright, and at its edge cell by cell.
    patch = ndimage.binary_propagation(core, touching, mean >= _MOST + 0.1)
    near = ndimage.binary_dilation(patch, touching)
    is_inside = core.ravel()[place] | (near.ravel()[place] & (share >= _MOST))
    number = ndimage.label(near, touching)[0]
    widened = np.where(near, number, ndimage.maximum_filter(number, 2 * _AROUND + 1))
    nearest = widened.ravel()[place]
    members = (rows for (rows,) in ndimage.value_indices(nearest, ignore_value=0).values())
    patches = ((rows[is_inside[rows]], rows[~is_inside[rows]]) for rows in members)
    return [(inside, around) for inside, around in patches if len(inside) and len(around)]


def _dim_cells(values: np.ndarray, rows: np.ndarray, columns: list[int]) -> np.ndarray:
    """Each channel's lower quartile. Those cells are negative, so other cell types leave it."""
    return np.sort(values[rows[:, None], columns], axis=0)[len(rows) // 4]


def _verdict(inside: np.ndarray, around: np.ndarray, channels: list[Channel]) -> tuple[bool, bool]:
    """Whether a patch is surely a fold, and if not, whether it may be one."""
    is_known = (inside > 0) & (around > 0)
    if is_known.sum() < FEWEST_CHANNELS:
        return False, False
    factors = np.log(inside[is_known] / around[is_known])
    channels = [channel for channel, known in zip(channels, is_known, strict=True) if known]
    usual = np.median(factors)

    def alike(within: float) -> list[Channel]:
        """The channels that rise by about the usual factor, unless too many others do not."""
        fits = (np.abs(factors - usual) < np.log(within)) & (factors > usual / 2)
        has_dna = all(fit for fit, channel in zip(fits, channels, strict=True) if channel.dna)
        is_enough = usual > np.log(_BRIGHTER) and has_dna and fits.mean() >= 0.75
        return [channel for fit, channel in zip(fits, channels, strict=True) if fit and is_enough]

    closely = alike(_ALIKE)
    # A table without DNA needs many markers in its place.
    is_broad = any(channel.dna for channel in closely) or len(closely) >= MANY_MARKERS
    is_sure = is_broad and are_unrelated(closely)
    return is_sure, not is_sure and bool(alike(_LOOSELY_ALIKE))


def outline(xy: np.ndarray, chosen: np.ndarray) -> shapely.Geometry:
    """The area that the `chosen` ones of a sample's cells cover."""
    _, corner, side = squares_of(xy, 1)
    x, y = np.unique((xy[chosen] - corner) // side, axis=0).T
    area = shapely.union_all(shapely.box(x - 0.6, y - 0.6, x + 1.6, y + 1.6))
    area = area.buffer(-0.5, join_style="mitre").simplify(0.1)
    digits = 2 - int(np.floor(np.log10(side)))  # a hundredth of a cell's width, in any unit
    return shapely.transform(area, lambda points: (corner + points * side).round(digits))
