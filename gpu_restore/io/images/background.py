"""Autofluorescence subtraction, as MCMICRO does it, while a slide is read."""

import threading
from collections.abc import Sequence

import numpy as np

from gpu_restore.io.images.despiked import Despiked
from gpu_restore.io.images.image import Filtered, Image, without_fill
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
        if image.chunks[0] > 1:  # a background shares its chunks with other channels
            self.chunks = (len(image.channels), *image.chunks[1:])

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        # A window is read a few channels at a time, so each thread keeps its backgrounds.
        current = self.cache.get(self.token, threading.local)
        if getattr(current, "window", None) != window:
            current.window, current.planes = window, {}
        planes = current.planes
        backgrounds = {background for background, _ in self.rules.values()}
        unread = {slot: channel for slot, channel in wanted.items() if channel not in planes}
        if unread:
            self.image.copy(unread, window, out)
        for slot, channel in wanted.items():
            if slot not in unread:
                out[slot] = planes[channel]
                continue
            out[slot] = without_fill(out[slot])  # or a fill would be clipped to 0
            if channel in backgrounds:
                planes[channel] = out[slot].copy()
        for slot, channel in wanted.items():
            if channel in self.rules:
                background, scale = self.rules[channel]
                if background not in planes:
                    planes[background] = self.image.read([background], window)[0]
                _subtract(out[slot], planes[background], scale)

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        needs = {c: {c, self.rules[c][0]} if c in self.rules else {c} for c in channels}
        lacking = set(self.image.absent(sorted(set().union(*needs.values())), window))
        return [channel for channel in channels if needs[channel] & lacking]

    def fingerprint(self) -> str:
        return f"{self.image.fingerprint()}-{self.rules}"


def _subtract(plane: np.ndarray, background: np.ndarray, scale: float) -> None:
    """In place. As in MCMICRO, 16-bit pixels go through float32 and are then rounded down."""
    real = np.result_type(plane.dtype, np.float32)
    top = np.inf if plane.dtype.kind == "f" else np.iinfo(plane.dtype).max
    values = np.multiply(background, scale, dtype=real)
    np.subtract(plane, values, out=values)
    plane[...] = np.clip(values, 0, top, out=values)
