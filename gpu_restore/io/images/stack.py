"""Several images as one: the pages of a TIFF, the files of a folder, or the frames of a series."""

import hashlib
from collections.abc import Sequence

import numpy as np

from gpu_restore.io.images.image import Image
from gpu_restore.io.images.packed import Packed
from gpu_restore.window import Window


class Stack(Image):
    """The channels of several images of one shape, in order."""

    def __init__(self, source: str, parts: Sequence[Image]) -> None:
        self.parts: list[Image] = []
        for part in parts:
            self.parts += part.parts if isinstance(part, Stack) else [part]
        self.places = [(part, c) for part in self.parts for c in range(len(part.channels))]
        dtype = np.result_type(*{part.dtype for part in parts})
        chunks = np.max([part.chunks for part in parts], axis=0).tolist()
        super().__init__(source, (len(self.places), *parts[0].shape), dtype, chunks)
        self.in_memory = parts[0].in_memory
        for part in self.parts:
            part.cache = self.cache

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        by_part: dict[Image, dict[int, int]] = {}
        for slot, channel in wanted.items():
            part, within = self.places[channel]
            by_part.setdefault(part, {})[slot] = within
        for part, slots in by_part.items():
            part.copy(slots, window, out)

    def packed(self, channel: int, window: Window) -> Packed | None:
        part, within = self.places[channel]
        return part.packed(within, window) if part.dtype == self.dtype else None

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        return [c for c in channels if self.places[c][0].absent([self.places[c][1]], window)]

    def fingerprint(self) -> str:
        stamps = [part.fingerprint() for part in self.parts]
        return hashlib.sha256(repr((self.channels, stamps)).encode()).hexdigest()


def stacked(source: str, frames: Sequence[Image]) -> Image:
    return frames[0] if len(frames) == 1 else Stack(source, frames)
