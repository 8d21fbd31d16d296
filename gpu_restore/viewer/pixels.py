"""A slide's pixels in tiles, at any power of two smaller, read only when they are asked for."""

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from gpu_restore.io.images.background import subtract_background
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.viewer.remember import made_once
from gpu_restore.window import Window

SIDE = 512
MOST_HALVINGS = 2  # of one read; a coarser tile is made of the four below it
_here = threading.local()


class Tile(NamedTuple):
    level: int  # one of its pixels is 2**level of the slide's across
    column: int
    row: int

    def window(self, shape: tuple[int, int], level: int = 0) -> Window:
        """Its part of an image of that shape, which is itself at that level."""
        side = SIDE << self.level - level
        y, x = self.row * side, self.column * side
        return Window(y, y + side, x, x + side).clip(Window.whole(shape))


class Look(NamedTuple):
    """How one channel is shown."""

    channel: int
    colour: tuple[int, ...]
    black: float
    white: float


class AbandonedError(Exception):
    """Nobody waits for the tile any more."""


@contextmanager
def as_long_as(is_wanted: Callable[[], bool]) -> Iterator[None]:
    """A tile of a whole slide can take many seconds. What was read of it is kept."""
    _here.is_wanted = is_wanted
    try:
        yield
    finally:
        del _here.is_wanted


class Pixels:
    def __init__(self, results: ResultsFolder, slide: str, image: Image) -> None:
        self.levels = {0: image}
        for number in range(1, 0 if slide in results.held_images else 20):
            channels = results.channels(slide)
            smaller = subtract_background(open_image(image.source, len(channels), number), channels)
            level = round(math.log2(image.shape[1] / smaller.shape[1]))
            fits = np.abs(np.divide(image.shape, 2.0**level) - smaller.shape).max() <= 2
            if level in self.levels or not fits or len(smaller.channels) != len(channels):
                break
            self.levels[level] = smaller

    def forget_chunks(self) -> None:
        for image in self.levels.values():
            image.cache.clear()

    def plane(self, channel: int, tile: Tile) -> np.ndarray:
        stored = max(level for level in self.levels if level <= tile.level)
        if not tile.window(self.levels[0].shape).size:
            return np.zeros((SIDE, SIDE), np.float32)
        if tile.level - stored > MOST_HALVINGS:
            return _joined(self, channel, tile)
        return _read(self.levels[stored], stored, channel, tile)


def blend(planes: Sequence[tuple[np.ndarray, Look]]) -> bytes:
    """The channels' light added up, as a JPEG."""
    from imagecodecs import jpeg8_encode

    light = np.zeros((3, *(planes[0][0].shape if planes else (SIDE, SIDE))), np.float32)
    for plane, look in planes:
        share = (plane - look.black) / np.float32(max(look.white - look.black, 1e-30))
        share = np.fmin(np.fmax(share, 0), 1)  # NaN is black
        for total, strength in zip(light, look.colour, strict=True):
            if strength:
                total += share * strength
    picture = np.dstack(list(np.minimum(light, 255).astype(np.uint8)))
    return bytes(jpeg8_encode(picture, level=95, subsampling="444"))


# A plane is 1 MB. The two caches are apart so that the many reads for one coarse tile do not push
# out the other coarse ones, which took long to make.
@made_once(64)
def _read(image: Image, level: int, channel: int, tile: Tile) -> np.ndarray:
    if not getattr(_here, "is_wanted", lambda: True)():
        raise AbandonedError
    pixels = image.read([channel], tile.window(image.shape, level))[0]
    for _ in range(tile.level - level):
        pixels = _halved(pixels)
    return np.pad(pixels.astype(np.float32), [(0, SIDE - size) for size in pixels.shape])


@made_once(272)
def _joined(pixels: Pixels, channel: int, tile: Tile) -> np.ndarray:
    level, column, row = tile.level - 1, 2 * tile.column, 2 * tile.row
    below = [[Tile(level, column + x, row + y) for x in (0, 1)] for y in (0, 1)]
    return np.block([[_halved(pixels.plane(channel, each)) for each in two] for two in below])


def _halved(pixels: np.ndarray) -> np.ndarray:
    if pixels.size and any(odd := [size % 2 for size in pixels.shape]):
        pixels = np.pad(pixels, [(0, more) for more in odd], "edge")
    rows = np.add(pixels[0:-1:2], pixels[1::2], dtype=np.float32)
    return (rows[:, 0:-1:2] + rows[:, 1::2]) * np.float32(0.25)
