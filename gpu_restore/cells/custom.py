"""Seam-free cells from a user's own segmenter.

It runs on a fixed grid of overlapping blocks, so the tile size changes nothing. Two blocks may
not quite agree about a nucleus on their seam, so each offers those on or near its own ground, and
of two offers that overlap, the one that lies deeper in its own block is taken. Whole cells are
joined in the same way, as nuclei with a ring of no width.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.cells.overlap import find_owners, overlaps
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import TileCells
from gpu_restore.errors import InputError
from gpu_restore.window import Window

SAME = 0.3  # two offers are one nucleus if they share this much of the smaller
_FEW = 4  # more objects than this show a fault to be no chance


OFFER = np.dtype([("seed", np.int64), ("depth", np.int64), ("area", np.int64)])


class Offers(NamedTuple):
    """The objects that one block found on or near its own ground."""

    window: Window  # the block with its overlap
    codes: np.ndarray  # over that window, as in `TileCells`
    objects: np.ndarray  # an OFFER for each label; its depth is how far inside the block it lies


def overlap(recipe: Recipe) -> int:
    """How far a block sees beyond its own ground: enough for a long cell that starts on it."""
    return round(12 * (recipe.wide or recipe).diameter) + recipe.expand


def block_shape(recipe: Recipe) -> tuple[int, int]:
    side = max(1024, 2 * overlap(recipe))
    return side, side


def find_nuclei(
    segmenter: Callable[[np.ndarray], Any],
    pixels: np.ndarray,
    window: Window,
    block: Window,
    recipe: Recipe,
    is_pair: bool = False,
) -> Offers:
    found = segmenter(pixels.copy())
    if is_pair != (isinstance(found, tuple | list) and len(found) == 2):
        raise InputError(
            "A segmenter returns a pair (cells, nuclei) if --segmenter-finds is 'both', and else "
            f"one array of labels. This one returned a {type(found).__name__}."
        )
    labels = _checked(found[0] if is_pair else found, window)
    y, x = np.nonzero(labels)
    in_nucleus = _in_own_nucleus(labels, _checked(found[1], window))[y, x] if is_pair else 1
    _, own, area = np.unique(labels[y, x], return_inverse=True, return_counts=True)
    middle_y, middle_x = np.bincount(own, y) / area, np.bincount(own, x) / area
    # The seed is the nucleus's own pixel that is nearest to its middle.
    order = np.lexsort((np.hypot(y - middle_y[own], x - middle_x[own]), own))
    first = order[np.cumsum(area) - area]
    seed_y, seed_x = y[first] + window.y0, x[first] + window.x0

    # Sides with no overlap are the slide's edge: nothing is cut there, and no other block is near.
    depth, cut = np.full(len(area), max(block.shape)), np.zeros(len(area), bool)
    height, width = window.shape
    for margin, inwards, on_edge in (
        (block.y0 - window.y0, seed_y - block.y0, y == 0),
        (window.y1 - block.y1, block.y1 - 1 - seed_y, y == height - 1),
        (block.x0 - window.x0, seed_x - block.x0, x == 0),
        (window.x1 - block.x1, block.x1 - 1 - seed_x, x == width - 1),
    ):
        if margin:
            depth = np.minimum(depth, inwards)
            cut[own[on_edge]] |= margin == overlap(recipe)
    if (cut & (depth >= 0)).any():
        at = np.argmax(cut & (depth >= 0))
        raise InputError(
            f"The segmenter gave an object at x={seed_x[at]}, y={seed_y[at]} that reaches over "
            f"{overlap(recipe)} pixels from its middle. "
            "Split it, or give a larger --nucleus-diameter."
        )
    offered = ~cut & (depth >= -recipe.diameter)
    offers = np.zeros(window.shape, np.uint32)
    offers[y, x] = (2 * np.cumsum(offered)[own] + in_nucleus) * offered[own]
    seeds = seed_y.astype(np.int64) << 32 | seed_x
    return Offers(window, offers, np.rec.fromarrays([seeds, depth, area], OFFER)[offered])


def _in_own_nucleus(cells: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    """Nuclei are matched to cells as those of a nuclear mask are."""
    cells, nuclei = cells.astype(np.uint64), nuclei.astype(np.uint64)
    rows = overlaps(cells, nuclei)
    _require_in_order(rows, int(np.count_nonzero(cells)))
    ids, owners = find_owners(rows)
    return (np.append(owners, np.uint64(0))[np.searchsorted(ids, nuclei)] == cells) & (nuclei > 0)


def _require_in_order(rows: np.ndarray, in_cells: int) -> None:
    """Refuse a pair whose cells lie inside larger nuclei. `rows` are its `overlaps`."""
    shared = rows[rows["cell"] > 0]
    are_inside = shared["pixels"].sum() > 0.9 * in_cells
    are_larger = rows["pixels"][np.isin(rows["nucleus"], shared["nucleus"])].sum() > 1.1 * in_cells
    if len(shared) > _FEW and are_inside and are_larger:
        raise InputError(
            "The segmenter's cells lie inside its nuclei; it must return (cells, nuclei), in that "
            "order."
        )


def join_tile(
    blocks: Sequence[Offers],
    window: Window,
    core: Window,
    recipe: Recipe,
    backend: Backend,
) -> TileCells:
    """The cells of `core`, from the offers of the blocks within two overlaps of it."""
    windows = [block.window for block in blocks]
    seeds, depths, areas = (
        np.concatenate([block.objects[name] for block in blocks])
        for name in ("seed", "depth", "area")
    )
    counts = [len(block.objects) for block in blocks]
    corners = np.repeat([w.y0 << 32 | w.x0 for w in windows], counts)
    order = np.lexsort((corners, seeds, depths))  # from now on the higher label is the better offer
    seeds, areas = seeds[order], areas[order]
    ranks = np.split(np.argsort(order) + 1, np.cumsum(counts)[:-1])
    images = [
        np.append(0, r).astype(np.uint32)[b.codes >> 1] for r, b in zip(ranks, blocks, strict=True)
    ]

    taken = np.ones(len(seeds) + 1, bool)
    for (first, here), (second, there) in combinations(zip(images, windows, strict=True), 2):
        if (shared := here.clip(there)).size:
            pair = first[shared.within(here)], second[shared.within(there)]
            taken[_beaten(*pair, shared, seeds, areas)] = False

    drawn = core.widen(recipe.expand).clip(window)
    best = np.zeros(drawn.shape, np.uint32)  # twice the label, plus 1 outside its nucleus
    for image, (here, offered, _) in zip(images, blocks, strict=True):
        if (shared := here.clip(drawn)).size:
            part, target = image[shared.within(here)], best[shared.within(drawn)]
            is_outer = (part > 0) & (offered[shared.within(here)] & 1 == 0)
            np.maximum(target, (2 * part + is_outer) * taken[part], out=target)
    to_device = backend.device.to_device
    codes, kept = backend.segment.ring(
        to_device(best >> 1), core.relative_to(drawn), recipe.expand, len(seeds)
    )
    return TileCells(codes - to_device(best[core.within(drawn)] & 1), to_device(seeds)[kept])


def _beaten(
    first: np.ndarray, second: np.ndarray, shared: Window, seeds: np.ndarray, areas: np.ndarray
) -> np.ndarray:
    """The labels that lose their seed, or much of their area, to a better offer."""
    y, x = np.nonzero((first > 0) & (second > 0))
    worse, better = np.sort([first[y, x], second[y, x]], axis=0).astype(np.int64)
    on_seed = seeds[worse - 1] == (y + shared.y0) << 32 | (x + shared.x0)
    pairs, shared_pixels = np.unique(worse << 32 | better, return_counts=True)
    losers, winners = pairs >> 32, pairs & 0xFFFFFFFF
    same = shared_pixels > SAME * np.minimum(areas[losers - 1], areas[winners - 1])
    return np.concatenate([worse[on_seed], losers[same]])


def _checked(labels: np.ndarray, window: Window) -> np.ndarray:
    wanted = "It must return one integer array of the same shape as a channel, 0 for background."
    if not isinstance(labels, np.ndarray):
        raise InputError(f"The segmenter returned a {type(labels).__name__}. {wanted}")
    if labels.shape != window.shape or labels.dtype.kind not in "iu":
        raise InputError(
            f"The segmenter returned {labels.dtype} {labels.shape} for {window.shape}. {wanted}"
        )
    if labels.min() < 0:
        raise InputError(f"The segmenter returned negative labels. {wanted}")
    if (top := labels.max()) and not ((labels > 0) & (labels < top)).any():
        from scipy import ndimage

        if ndimage.label(labels, np.ones((3, 3)))[1] > _FEW:
            raise InputError(
                "The segmenter returned a binary mask: all its objects have one value. "
                "It must give each an id of its own."
            )
    return labels
