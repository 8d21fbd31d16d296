"""Single pixels far brighter than their neighbours, as the detectors of IMC and MIBI make them.

In fluorescence an RNA spot can be nearly as sharp. So there they count as hot only if they light
none of their neighbours, or are as common in DNA or a blank. The code works on NumPy's and on
CuPy's arrays.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.host import on_host

_LEAST_HEIGHT = 50  # counts above the neighbours; steinbock's own filter leaves lower ones
_OVER_SIGNAL, _OVER_NEIGHBOURS = 1.5, 4
_SIDES, _CORNERS = [(0, 1), (1, 0), (1, 2), (2, 1)], [(0, 0), (0, 2), (2, 0), (2, 2)]
ENOUGH = 5  # spikes, to say what kind they are
_LEAST_GLOW = 0.003  # of its height, even the sharpest spot of light gives the pixels beside it
_AS_COMMON = 5  # times more or fewer


class Spikes(NamedTuple):
    """The pixels of one plane that stand out."""

    rows: np.ndarray
    columns: np.ndarray
    instead: np.ndarray  # their neighbours' median
    glow: np.ndarray  # how much brighter the side neighbours are than the corners, over the height

    def glow_range(self) -> tuple[float, float]:
        """The least and the most that their typical glow can be."""
        if len(self.glow) < ENOUGH:
            return -np.inf, np.inf
        # Three standard errors of a median, in ranks.
        reach = min(0.5, 1.5 / len(self.glow) ** 0.5)
        low, high = np.quantile(self.glow, [0.5 - reach, 0.5 + reach])
        return low, high


def hot_limit(plane: Array) -> float:
    """How far a pixel of this channel must stand out, from a sample of it."""
    sample = plane[: len(plane) // 4 * 4 : 4, : plane.shape[1] // 4 * 4]
    # Of two pixels side by side the dimmer is hardly ever hot.
    sound = on_host(np.minimum(sample[:, ::4], sample[:, 1::4])).ravel()
    sound = np.sort(sound[np.isfinite(sound)])
    bright = float(sound[int(0.998 * len(sound))]) if len(sound) else 0.0
    return max(_LEAST_HEIGHT, _OVER_SIGNAL * bright)


def find_spikes(padded: Array, limit: float) -> Spikes:
    """`padded` has one more pixel on every side. A second spike among the neighbours is allowed."""
    high = padded[1:-1, 1:-1] > limit
    (places,) = np.nonzero(high.ravel())  # far faster than along two axes
    if not len(places):
        return Spikes(*np.empty((4, 0), np.intp))
    rows, columns = places // high.shape[1], places % high.shape[1]
    around = on_host(np.stack([padded[rows + y, columns + x] for y, x in _SIDES + _CORNERS]))
    values, ordered = on_host(padded[rows + 1, columns + 1]).astype(float), np.sort(around, axis=0)
    near = ordered[-2].astype(float)
    found = np.isfinite(values) & (values > near + limit) & (values > _OVER_NEIGHBOURS * near)
    sides, corners = around[:, found].reshape(2, 4, -1).mean(axis=1, dtype=float)
    glow = np.nan_to_num((sides - corners) / values[found])
    return Spikes(on_host(rows)[found], on_host(columns)[found], ordered[3][found], glow)


def judge_spikes(found: Sequence[Spikes], has_no_stain: Sequence[bool]) -> list[str]:
    """For each fluorescence channel: "hot", "suspect", or "" for light or too few to tell."""
    counts, glows = [len(each.rows) for each in found], [each.glow_range() for each in found]
    is_light = [least > _LEAST_GLOW / 3 for least, _ in glows]
    # A channel without a stain shows how many spikes the camera itself makes.
    own = zip(counts, has_no_stain, is_light, strict=True)
    cameras = max((count for count, is_bare, lit in own if is_bare and not lit), default=0)

    def verdict(count: int, most_glow: float) -> str:
        is_as_common = cameras >= ENOUGH and cameras / _AS_COMMON <= count <= cameras * _AS_COMMON
        if is_as_common or most_glow < _LEAST_GLOW:
            return "hot"
        return "suspect" if count >= ENOUGH else ""

    own_glows = zip(counts, glows, is_light, strict=True)
    return ["" if lit else verdict(count, most) for count, (_, most), lit in own_glows]


@dataclass(frozen=True)
class HotPixels:
    # By channel, the `hot_limit`; None for a channel that is left as it is.
    limits: Sequence[float | None] = ()
    suspects: Sequence[int] = ()  # channels whose single bright pixels may or may not be stain
    count: int = 0
    places: Sequence[Sequence[int]] = ()  # the x and y of some
