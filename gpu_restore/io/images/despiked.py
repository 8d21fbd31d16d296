"""An image read without its hot pixels."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.io.images.image import Filtered, Image
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.channel_names import is_by_mass
from gpu_restore.qc.biology import is_blank
from gpu_restore.qc.hot_pixels import (
    ENOUGH,
    HotPixels,
    Spikes,
    find_spikes,
    hot_limit,
    judge_spikes,
)
from gpu_restore.window import Window

_GLANCE, _LOOK = 256, 1024  # the sides of a window that shows any spikes, and of one to judge them
Limits = Sequence[float | None]


def find_hot_limits(image: Image, channels: Sequence[Channel]) -> HotPixels:
    """The `hot_limit` of each channel whose spikes are the instrument's."""
    every = range(len(channels))
    if is_by_mass([channel.name for channel in channels]):
        return HotPixels(_sample(image, every, _LOOK)[0])
    if sum(len(each.rows) for each in _sample(image, every, _GLANCE)[1]) < ENOUGH:
        return HotPixels()
    limits, spikes = _sample(image, every, _LOOK)
    verdicts = judge_spikes(spikes, [channel.dna or is_blank(channel) for channel in channels])
    return HotPixels(
        [limits[c] if verdicts[c] == "hot" else None for c in every] if "hot" in verdicts else [],
        [c for c in every if verdicts[c] == "suspect"],
    )


def for_segmenting(image: Image, nuclear: int) -> Image:
    """Without hot pixels, judged by the nuclear channel alone: the others must not change cells."""
    limits, spikes = _sample(image, [nuclear], _GLANCE)
    is_spiked = spikes and len(spikes[0].rows) >= ENOUGH
    return despiked(image, limits * len(image.channels) if is_spiked else [])


def _sample(image: Image, channels: Sequence[int], side: int) -> tuple[list[float], list[Spikes]]:
    """Those channels' limits, and their spikes in one window."""
    # Near the middle, and within one chunk of most files.
    y, x = (min(size // 2, max(0, size - side)) // _GLANCE * _GLANCE for size in image.shape)
    window = Window(y, y + side, x, x + side).clip(Window.whole(image.shape))
    if min(window.shape) < 16 or image.dtype.kind == "b":
        return [], []
    planes = image.read_in_place(channels, window)
    limits = [hot_limit(planes[c]) for c in range(len(channels))]
    return limits, [find_spikes(planes[c], limit) for c, limit in enumerate(limits)]


def despiked(image: Image, limits: Limits, seen: list | None = None) -> Image:
    """`seen` gets an array with the x and y of the hot pixels of every plane that is read."""
    return Despiked(image, limits, seen) if limits else image


class Despiked(Filtered):
    def __init__(self, image: Image, limits: Limits, seen: list | None) -> None:
        super().__init__(image)
        self.limits, self.seen = limits, seen

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        wide = window.grow(1, self.shape)
        beyond = 1 - np.abs(np.subtract(window, wide)).reshape(2, 2)  # the slide's own edges
        planes = self.image.read(list(wanted.values()), wide)
        for (slot, channel), plane in zip(wanted.items(), planes, strict=True):
            padded = np.pad(plane, beyond, "reflect") if beyond.any() else plane
            rows, columns, instead, _ = find_spikes(padded, self.limits[channel] or np.inf)
            out[slot] = padded[1:-1, 1:-1]
            out[slot][rows, columns] = instead
            if self.seen is not None:
                self.seen.append(np.column_stack([columns + window.x0, rows + window.y0]))
