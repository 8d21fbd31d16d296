"""Folds, bubbles and debris: patches bright in nearly every channel, and cells with no nucleus."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_restore.positions import is_placed, some_cells, squares_of
from gpu_restore.threads import by_blocks, each

if TYPE_CHECKING:
    from shapely import Geometry

FEWEST_CHANNELS, _FEWEST_CELLS = 4, 200
_BRIGHTER = 1.4  # than a channel's median cell
_NEARLY_ALL, _MOST = 0.84, 0.6
# The least patch. In a small panel some cells side by side are bright in everything by chance.
_PATCH_CELLS, _PATCH_VALUES = 10, 100
_NO_NUCLEUS = 0.15  # of the median cell's DNA; the dimmest real nuclei have about a quarter


def find_folds(values: np.ndarray, channels: Sequence[int], xy: np.ndarray) -> np.ndarray:
    """Which of one sample's cells lie in a patch that is bright in nearly all of `channels`."""
    in_fold, placed = np.zeros(len(values), bool), np.flatnonzero(is_placed(xy))
    if len(placed) < _FEWEST_CELLS:
        return in_fold
    usual = np.sort(values[some_cells(xy, 10_000)], axis=0)
    # A wide background, as of sparse counts, has many cells well above its median by chance.
    cuts = np.maximum(_BRIGHTER * usual[len(usual) // 2], usual[int(0.7 * len(usual))])
    judged = [c for c in channels if usual[0, c] < np.inf > cuts[c] and usual[0, c] != usual[-1, c]]
    if len(judged) < FEWEST_CHANNELS:
        return in_fold

    def count_bright(some: slice) -> np.ndarray:
        return (values[some] > cuts)[:, judged].sum(axis=1, dtype=np.int16)

    share = np.concatenate(by_blocks(count_bright, len(values), len(judged)))[placed] / len(judged)
    least = max(_PATCH_CELLS, _PATCH_VALUES / len(judged))
    if np.count_nonzero(share >= _NEARLY_ALL) < least / 2:
        return in_fold
    # So fine, because a fold may be a few cells wide.
    squares = squares_of(xy.take(placed, axis=0), 1)[0]
    from scipy import ndimage

    shape = tuple(squares.max(axis=0) + 1)
    place = np.ravel_multi_index(tuple(squares.T), shape)

    def round_each(weights: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(place, weights, shape[0] * shape[1]).reshape(shape).astype(np.float32)
        return ndimage.convolve(sums, np.outer([1, 2, 1], [1, 2, 1]) / 4, mode="constant")

    cells, shares, bright = each(round_each, [None, share, share >= _NEARLY_ALL], len(share))
    mean = shares / cells.clip(1e-9)
    # One lineage can fill most of a small panel, so there the mean must be higher.
    sure = (mean >= _NEARLY_ALL + 0.45 / len(judged)) | (bright >= _MOST * cells)
    number, count = ndimage.label(sure & (cells >= 2), np.ones((3, 3)))
    sizes = np.bincount(number.ravel()[place], minlength=count + 1)
    sure = (number > 0) & (sizes >= least)[number]
    # A patch goes on for as long as most channels are bright, and at its edge cell by cell.
    patch = ndimage.binary_propagation(sure, np.ones((3, 3)), mean >= _MOST + 0.1)
    near = ndimage.binary_dilation(patch, np.ones((3, 3)))
    in_fold[placed] = sure.ravel()[place] | (near.ravel()[place] & (share >= _MOST))
    return in_fold


def find_debris(dna: np.ndarray) -> np.ndarray:
    """Which objects have next to none of the first DNA stain, in a sample where most have it."""
    known = dna[np.isfinite(dna)]
    if len(known) < _FEWEST_CELLS:
        return np.zeros(len(dna), bool)
    dim, usual = np.quantile(known, [0.25, 0.5])
    return (dna < _NO_NUCLEUS * usual) & (dim > 2 * _NO_NUCLEUS * usual > 0)


def outline(xy: np.ndarray, chosen: np.ndarray) -> "Geometry":
    """The area that the `chosen` ones of a sample's cells cover."""
    import shapely

    _, corner, side = squares_of(xy, 1)
    x, y = np.unique((xy[chosen] - corner) // side, axis=0).T
    area = shapely.union_all(shapely.box(x - 0.6, y - 0.6, x + 1.6, y + 1.6))
    area = area.buffer(-0.5, join_style="mitre").simplify(0.1)
    return shapely.transform(area, lambda points: (corner + points * side).round(1))
