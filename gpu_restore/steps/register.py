"""Look at a few places of a cyclic slide, for cycles that are out of register with the first."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np

from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import parse
from gpu_restore.io.images.image import Image
from gpu_restore.io.results.records import Shift
from gpu_restore.executor.executor import Runner
from gpu_restore.steps.workspace import Workspace
from gpu_restore.steps.measure import Measured
from gpu_restore.window import Window

_SIDE, _MOST_PLACES = 256, 9
_NOTICED = 1.5  # pixels; good registration stays under one


def find_shifts(
    image: Image,
    channels: Sequence[Channel],
    measured: dict[Window, Measured],
    workspace: Workspace,
    runner: Runner,
) -> list[Shift]:
    """The places, among those with the most cells, at which a DNA channel lies beside the first."""
    dna = [i for i, c in enumerate(channels) if c.dna and not parse(c.name).is_metal]
    if len(dna) < 2 or min(image.shape) < 32 or not measured:
        return []
    most = max(len(found.ids) for found in measured.values())
    rich = [window for window, found in measured.items() if 2 * len(found.ids) >= most]
    picked = np.unique(np.linspace(0, len(rich) - 1, _MOST_PLACES).round().astype(int))
    by_place = runner.map(partial(_shifts_in, image, dna, workspace), [rich[i] for i in picked])
    return [shift for found in by_place for shift in found]


def shift_notes(channels: Sequence[Channel], shifts: Sequence[Shift]) -> list[str]:
    by_channel, notes = defaultdict(list), []
    for shift in shifts:
        by_channel[shift.channel].append(shift)
    for index, found in by_channel.items():
        channel = channels[index]
        usual = sorted(found, key=lambda s: math.hypot(s.dx, s.dy))[len(found) // 2]
        cycle = "A cycle" if channel.cycle is None else f"Cycle {channel.cycle}"
        notes.append(
            f"{cycle} ({channel.name}) is out of register with the first by "
            f"{math.hypot(usual.dx, usual.dy):.1f} px (x {usual.dx:+z.1f}, y {usual.dy:+z.1f}), "
            f"near "
            f"x={usual.x}, y={usual.y}; its markers are measured beside their cells there."
        )
    return notes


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
