"""An image read without its hot pixels."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.channel import Channel
from gpu_restore.channel_names import parse
from gpu_restore.io.readers.image import Image
from gpu_restore.qc.hot_pixels import find_hot, hot_limit
from gpu_restore.window import Window

_SIDE, _SIDE_BY_MASS = 256, 1024  # of the sample
_ENOUGH = 5  # hot pixels in it, to show that the instrument makes them


def find_hot_limits(image: Image, channels: Sequence[Channel]) -> list[float]:
    """Each channel's `hot_limit`; none for an image that shows no sign of hot pixels."""
    is_by_mass = any(parse(channel.name).is_metal for channel in channels)
    limits, count = _sample(image, range(len(channels)), _SIDE_BY_MASS if is_by_mass else _SIDE)
    return limits if is_by_mass or count >= _ENOUGH else []


def for_segmenting(image: Image, nuclear: int) -> Image:
    """It goes by that channel alone, so the same plane gives the same cells in any image."""
    limits, count = _sample(image, [nuclear], _SIDE)
    return despiked(image, limits * len(image.channels) if count >= _ENOUGH else [])


def _sample(image: Image, channels: Sequence[int], side: int) -> tuple[list[float], int]:
    """Those channels' limits, and how many hot pixels they have in one window."""
    # Near the middle, and within one chunk of most files.
    y, x = (min(size // 2, max(0, size - side)) // _SIDE * _SIDE for size in image.shape)
    window = Window(y, y + side, x, x + side).clip(Window.whole(image.shape))
    if min(window.shape) < 16 or image.dtype.kind == "b":
        return [], 0
    planes = image.read_in_place(channels, window)
    limits = [hot_limit(planes[c]) for c in range(len(channels))]
    return limits, sum(len(find_hot(planes[c], limit)[0]) for c, limit in enumerate(limits))


def despiked(image: Image, limits: Sequence[float], seen: list | None = None) -> Image:
    """`seen` gets an array with the x and y of the hot pixels of every plane that is read."""
    return Despiked(image, limits, seen) if limits else image


class Despiked(Image):
    def __init__(self, image: Image, limits: Sequence[float], seen: list | None) -> None:
        super().__init__(
            image.source, (len(image.channels), *image.shape), image.dtype, image.chunks
        )
        self.describe(image.channels, image.pixel_size)
        self.image, self.limits, self.seen, self.in_memory = image, limits, seen, image.in_memory

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        wide = window.grow(1, self.shape)
        beyond = 1 - np.abs(np.subtract(window, wide)).reshape(2, 2)  # the slide's own edges
        planes = self.image.read(list(wanted.values()), wide)
        for (slot, channel), plane in zip(wanted.items(), planes, strict=True):
            padded = np.pad(plane, beyond, "reflect") if beyond.any() else plane
            rows, columns, instead = find_hot(padded, self.limits[channel])
            out[slot] = padded[1:-1, 1:-1]
            out[slot][rows, columns] = instead
            if self.seen is not None:
                self.seen.append(np.column_stack([columns + window.x0, rows + window.y0]))

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        return self.image.absent(channels, window)

    def fingerprint(self) -> str:
        return self.image.fingerprint()
