"""Look at a few places of a cyclic slide, for cycles that are out of register with the first."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from gpu_restore.executor.executor import Executor
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.records import Shift
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.steps.measure import Measurement
from gpu_restore.steps.workspace import Workspace
from gpu_restore.window import Window

_SIDE, _MOST_PLACES = 256, 9
_NOTICED = 1.5  # pixels; good registration stays under one


def find_shifts(
    image: Image, channels: Sequence[Channel], measured: Measurement, executor: Executor
) -> list[Shift]:
    """Where a later DNA channel is shifted from the first, in some windows with many cells."""
    dna = [i for i, c in enumerate(channels) if c.dna and not parse(c.name).is_metal]
    if len(dna) < 2 or min(image.shape) < 32 or not measured.cells:
        return []
    most = max(measured.cells.values())
    rich = [window for window, count in measured.cells.items() if 2 * count >= most]
    picked = np.unique(np.linspace(0, len(rich) - 1, _MOST_PLACES).round().astype(int))
    by_place = executor.distribute(
        partial(_shifts_in, image, dna, measured.workspace), [rich[i] for i in picked]
    )
    return [shift for found in by_place for shift in found]


def _amid(sums: np.ndarray) -> Window:
    """The place of a typical one of a window's cells."""
    places = sums["moments"][:, :2] / sums["area"].sum(axis=1, keepdims=True)
    nearest = np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()
    y, x = places[nearest].astype(int).tolist()
    return Window(y, y, x, x)


def _shifts_in(image: Image, dna: list[int], workspace: Workspace, measured: Window) -> list[Shift]:
    from gpu_restore.qc.register import shifts_from_first  # SciPy is slow to load

    sums = workspace.load(("sums", *measured))
    window = _amid(sums).widen(_SIDE // 2).clip(Window.whole(image.shape))
    x, y = (window.x0 + window.x1) // 2, (window.y0 + window.y1) // 2
    found = zip(dna[1:], shifts_from_first(image.read(dna, window)), strict=True)
    return [
        Shift(c, x, y, *shift) for c, shift in found if shift and math.hypot(*shift) >= _NOTICED
    ]
