"""Autofluorescence subtraction, as MCMICRO does it, while a slide is read."""

import threading
from collections.abc import Collection, Sequence

import numpy as np

from gpu_restore.io.images.despiked import Despiked
from gpu_restore.io.images.image import Filtered, Image
from gpu_restore.markers.channel import Channel
from gpu_restore.window import Window


def subtract_background(image: Image, channels: Sequence[Channel]) -> Image:
    """Each channel less its background times their exposure ratio, and never under 0."""
    numbers = {channel.name: number for number, channel in enumerate(channels)}
    rules = {
        number: (numbers[channel.background], channel.background_scale)
        for number, channel in enumerate(channels)
        if channel.background is not None
    }
    if not rules:
        return image
    # An image that comes from earlier results has had its background subtracted once already.
    stored = image.image if isinstance(image, Despiked) else image
    if isinstance(stored, Subtracted):
        return image if stored.rules == rules else Subtracted(stored.image, rules)
    return Subtracted(image, rules)


class Subtracted(Filtered):
    def __init__(self, image: Image, rules: dict[int, tuple[int, float]]) -> None:
        super().__init__(image)
        self.rules = rules  # channel: (its background, the scale)
        if self.dtype.kind == "b":  # a difference is a number, and is rounded down like any
            self.dtype = np.dtype(np.uint8)
        if image.chunks[0] > 1:  # a background shares its chunks with other channels
            self.chunks = (len(image.channels), *image.chunks[1:])

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        # A window is read a few channels at a time, so each thread keeps its backgrounds.
        current = self.cache.get(self.token, threading.local)
        if getattr(current, "window", None) != window:
            current.window, current.planes = window, {}
        kept, backgrounds = current.planes, {background for background, _ in self.rules.values()}
        unread = sorted(self._made_from(wanted.values()) - kept.keys())
        read = self.image.read(unread, window).astype(self.dtype, copy=False)
        planes = kept | dict(zip(unread, read, strict=True))
        kept.update({channel: planes[channel].copy() for channel in backgrounds & {*unread}})
        for slot, channel in wanted.items():
            if channel in self.rules:
                background, scale = self.rules[channel]
                out[slot] = _subtract(planes[channel], planes[background], scale)
            else:
                out[slot] = planes[channel]

    def _made_from(self, channels: Collection[int]) -> set[int]:
        """Those channels and their backgrounds."""
        return {*channels, *(self.rules[c][0] for c in channels if c in self.rules)}

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        lacking = set(self.image.absent(sorted(self._made_from(channels)), window))
        return [channel for channel in channels if self._made_from([channel]) & lacking]

    def fingerprint(self) -> str:
        return f"{self.image.fingerprint()}-{self.rules}"


def _subtract(plane: np.ndarray, background: np.ndarray, scale: float) -> np.ndarray:
    """As in MCMICRO, 16-bit pixels go through float32 and are then rounded down."""
    real = np.result_type(plane.dtype, np.float32)
    top = np.inf if plane.dtype.kind == "f" else np.iinfo(plane.dtype).max
    values = np.multiply(background, scale, dtype=real)
    np.subtract(plane, values, out=values)
    return np.clip(values, 0, top, out=values)
