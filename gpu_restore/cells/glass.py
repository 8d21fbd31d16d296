"""Where a working image has tissue, so that the network need not look at bare glass."""

from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from gpu_restore.backends.protocol.segment import SQUARE
from gpu_restore.cells.recipe import CONTEXT
from gpu_restore.window import Window

_MARGIN = -(-CONTEXT // SQUARE)  # the squares round a seed that the network must see


def find_tissue(extremes: np.ndarray, contrast: int) -> np.ndarray:
    """The squares that have that much contrast, counting their neighbours in."""
    least, most = (
        sliding_window_view(np.pad(each, 1, "edge"), (3, 3)).transpose(2, 3, 0, 1).copy()
        for each in extremes
    )
    return most.max(axis=(0, 1)) - least.min(axis=(0, 1)) >= 16 * contrast  # sums of 4 x 4 pixels


def tissue_boxes(tissue: np.ndarray) -> list[Window]:
    """Boxes of working pixels that hold all tissue with its margin, and do not overlap."""
    whole = Window.whole(tissue.shape)
    boxes = (box.widen(_MARGIN).clip(whole) for box in _cut(tissue, whole))
    return [Window(*(SQUARE * edge for edge in box)) for box in boxes]


def _cut(tissue: np.ndarray, box: Window) -> Iterator[Window]:
    """Cut along every band of glass that is wider than two margins, and trim what is left."""
    rows = _stretches(tissue[box.slices].any(axis=1), box.y0)
    columns = _stretches(tissue[box.slices].any(axis=0), box.x0)
    parts = [Window(*down, *across) for down in rows for across in columns]
    if len(parts) == 1:
        yield from parts
    else:
        for part in parts:
            yield from _cut(tissue, part)


def _stretches(filled: ArrayLike, offset: int) -> list[tuple[int, int]]:
    places = np.flatnonzero(filled) + offset
    groups = np.split(places, np.flatnonzero(np.diff(places) > 2 * _MARGIN) + 1)
    return [(int(group[0]), int(group[-1]) + 1) for group in groups if len(group)]
