"""Look at a few places of a cyclic slide, for cycles that are out of register with the first."""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from gpu_restore.executor.executor import Executor
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.records import Shift
from gpu_restore.io.tables.cell_files import CENTROID, read_values
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.positions import most_central
from gpu_restore.window import Window

_SIDE, _SQUARE, _MOST_PLACES = 256, 1024, 9
_NOTICED = 1.5  # pixels; good registration stays under one


def find_shifts(
    image: Image, channels: Sequence[Channel], table: Path, executor: Executor
) -> list[Shift]:
    """Where a later DNA channel is shifted from the first, amid many of the `table`'s cells."""
    dna = [i for i, c in enumerate(channels) if c.dna and not parse(c.name).is_metal]
    if len(dna) < 2 or min(image.shape) < 32 or not len(xy := read_values(table, CENTROID)):
        return []
    square = xy.astype(int) // _SQUARE @ [1, image.shape[1] // _SQUARE + 1]
    counts = np.bincount(square)
    rich = np.flatnonzero(2 * counts >= counts.max())
    picked = np.unique(np.linspace(0, len(rich) - 1, _MOST_PLACES).round().astype(int))
    windows = [_amid(xy[square == each]).grow(_SIDE // 2, image.shape) for each in rich[picked]]
    by_place = executor.distribute(partial(_shifts_in, image, dna), windows)
    return [shift for found in by_place for shift in found]


def _amid(xy: np.ndarray) -> Window:
    """The place of a typical one of the cells."""
    x, y = xy[most_central(xy)].astype(int).tolist()
    return Window(y, y, x, x)


def _shifts_in(image: Image, dna: list[int], window: Window) -> list[Shift]:
    from gpu_restore.qc.register import shifts_from_first  # SciPy is slow to load

    x, y = (window.x0 + window.x1) // 2, (window.y0 + window.y1) // 2
    found = zip(dna[1:], shifts_from_first(image.read(dna, window)), strict=True)
    return [
        Shift(c, x, y, *shift) for c, shift in found if shift and math.hypot(*shift) >= _NOTICED
    ]
