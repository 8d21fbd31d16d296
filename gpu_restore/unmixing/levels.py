"""One channel's background, noise and global threshold, from a sample that ignores the tiling."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.window import Window

Reader = Callable[[Window], Array]

_PATCH, _PATCHES = 256, 8  # a long side is sampled in this many stretches of this many pixels
_BLOCK = 8  # noise and glow are judged in squares of this side
_FLOOR = 3.0  # the threshold lies at least this many noise SDs above the background
_CLEAR = 5.0  # an object's peak must rise this many noise SDs above its surroundings
_TOP = 1 << 30


@dataclass(frozen=True)
class Levels:
    """In the image's own units."""

    background: float
    threshold: float
    contrast: float  # how far an object's peak must rise above the local mean

    @property
    def step(self) -> float:
        """The worth of one integer level: a power of two, so 16-bit pixels lose nothing."""
        return 2.0 ** (math.frexp(self.threshold - self.background)[1] - 16)

    @property
    def cut(self) -> int:
        return math.floor((self.threshold - self.background) / self.step)

    @property
    def margin(self) -> int:
        return min(math.floor(self.contrast / self.step), _TOP)

    def quantize(self, pixels: Array, backend: Backend) -> Array:
        """int32 levels above the background. A pixel that is not finite becomes background."""
        xp = backend.device.xp
        values = backend.device.to_device(pixels).astype(np.float64)
        if pixels.dtype.kind == "f":
            values = xp.where(xp.isfinite(values), values, self.background)
        values -= self.background
        values /= self.step
        return xp.clip(values, -_TOP, _TOP, out=values).astype(np.int32)


def find_levels(read: Reader, shape: tuple[int, int], organelles: bool = True) -> Levels:
    """Ridler and Calvard's threshold, kept out of the noise, which it would cut in half.

    Their rule often has two solutions: one parts cells from glass, the other organelles from
    cytoplasm. Shapes compare between images only if all get the second. Nuclei need the first.
    """
    rows, columns = (_stretches(side) for side in shape)
    pixels = np.block([[read(Window(*y, *x)) for x in columns] for y in rows])
    pixels = pixels.astype(np.result_type(pixels.dtype, np.float32))  # floats sort fastest
    finite = np.isfinite(pixels)
    values = np.sort(pixels[finite])
    if not len(values):
        return Levels(0.0, 0.0, 0.0)
    background = float(values[len(values) // 4])
    # A few hot pixels would otherwise be the whole upper class of a sparse image.
    values = np.minimum(values, values[-1 - len(values) // 20_000], dtype=np.float64)
    sums = np.cumsum(values)

    pixels[~finite] = background
    low, middle, high, rough = _blocks(_squares(pixels))
    seen = _squares(finite).any(axis=(1, 3))  # where all pixels are missing, no noise would show
    noise = float(np.median(rough[seen & (middle <= np.median(middle[seen]))]))
    floor = background + _FLOOR * noise
    threshold = _ridler_calvard(values, sums, sums[-1] / len(values), floor)
    bright = ndimage.binary_erosion(low > threshold, np.ones((3, 3)))
    if bright.any():  # a wide, bright area's own shot noise is what could mimic objects
        noise = max(noise, float(np.median(rough[bright])))
    glow = ndimage.grey_opening(middle, 3)
    peaks = high > ndimage.grey_dilation(glow, 3) + _CLEAR * noise
    if organelles and peaks.any():
        floor = max(floor, float(np.median(glow[peaks])) + _FLOOR * noise)
        start = float(np.median((glow + np.minimum(high, values[-1]))[peaks])) / 2
        threshold = _ridler_calvard(values, sums, start, floor)
    # With no peak anywhere, the faint edge of a cell's glow must not pass for objects.
    return Levels(background, threshold, _CLEAR * noise * (1 if peaks.any() else 2))


def _stretches(side: int) -> list[tuple[int, int]]:
    if side <= _PATCH * _PATCHES:
        return [(0, side)]
    starts = [(2 * i + 1) * side // (2 * _PATCHES) - _PATCH // 2 for i in range(_PATCHES)]
    return [(start, start + _PATCH) for start in starts]


def _squares(pixels: np.ndarray) -> np.ndarray:
    pixels = np.pad(pixels, [(0, -side % _BLOCK) for side in pixels.shape], mode="symmetric")
    return pixels.reshape(len(pixels) // _BLOCK, _BLOCK, -1, _BLOCK)


def _blocks(blocks: np.ndarray) -> tuple[np.ndarray, ...]:
    """Maps of each small square's low, middle and high values and of its noise SD."""
    # Second differences along both axes cancel smooth structure and multiply noise by six.
    rough = np.diff(np.diff(blocks, 2, axis=1), 2, axis=3)
    squares = np.einsum("iajb,iajb->ij", rough, rough, dtype=np.float64)
    ranked = np.sort(blocks.swapaxes(1, 2).reshape(*squares.shape, -1))
    low, middle, high = (ranked[..., rank] for rank in (_BLOCK**2 // 10, _BLOCK**2 // 2, -3))
    return low, middle, high, np.sqrt(squares) / (6 * (_BLOCK - 2))


def _ridler_calvard(values: np.ndarray, sums: np.ndarray, start: float, floor: float) -> float:
    """The level midway between the means on its two sides, given sorted values and their sums."""
    threshold, seen = max(start, floor), set()
    while (below := int(np.searchsorted(values, threshold, "right"))) not in seen:
        if below in (0, len(values)):
            break
        seen.add(below)
        lower, upper = sums[below - 1] / below, (sums[-1] - sums[below - 1]) / (len(values) - below)
        threshold = max((lower + upper) / 2, floor)
    return float(threshold)
