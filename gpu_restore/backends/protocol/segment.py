"""The primitives of segmentation. Each is local, and gives the same bits on every backend.

Nuclei are found on a working grid, `step` times coarser than the slide, and drawn at full size.
Lengths on that grid are fixed-point numbers, `ONE` to a pixel.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.window import Window

BRIGHTEST = 32767  # the top of the working image's range
TAP_BITS = 12  # a filter's taps add up to 2**TAP_BITS
ONE = 256
RAYS = 32  # a nucleus is a centre and this many radii
TURN = 256  # angles in a full turn, when a nucleus is drawn
LABEL_BITS = 26  # of a drawn pixel; the bits above say how deep in its nucleus it lies

_ANGLES = 2 * np.pi * np.arange(RAYS) / RAYS
DIRECTIONS = np.rint(ONE * np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1)).astype(np.int32)


class Rules(NamedTuple):
    """Lengths in working pixels, brightness in working levels, shares in 256ths."""

    inside: int  # a nucleus's brightness is read this close to its seed
    around: int  # and its background this close
    reach: int  # no part of it is further from its seed, along either axis
    contrast: int  # the least height of a nucleus over its background
    area: int  # the least sum of squared radii, the radii in 16ths of a pixel
    edge: int  # the outline lies at this share of the height
    dip: int  # two seeds are one nucleus if the light between them keeps this share,
    waist: int  # and the shape between them this share of its width
    saddle: int


class SegmentOps(Protocol):
    def shrink(self, pixels: Array, area: Window, step: int, floor: float, gain: float) -> Array:
        """Means of `(pixels - floor) * gain`, cut to 0..BRIGHTEST, over squares of `step` pixels.

        `pixels` is uint16 or float32. `area` is the part of it to cover, whole squares, and may
        overhang it. Pixels outside, and NaN, count as 0. Returns uint16.
        """

    def blur(self, image: Array, taps: Array) -> Array:
        """A symmetric filter down, then across, with zeros outside; `taps[0]` is the middle."""

    def watershed(self, inner: Array, outer: Array, least: int, rounds: int) -> tuple[Array, Array]:
        """Climb `inner - outer` for at most 2**rounds steps from every pixel.

        Returns the basins (int32: 1 + the index of the seed reached, else 0) and the seeds
        (int32 [n, 2], in raster order): the peaks that reach `least`.
        """

    def probe(self, fine: Array, seeds: Array, rules: Rules) -> Array:
        """Each seed's brightness and background, int32 [n, 2]; zeros if it does not stand out."""

    def outline(
        self,
        images: tuple[Array, Array, Array],
        basins: Array,
        seeds: Array,
        levels: Array,
        wanted: Window,
        rules: Rules,
    ) -> Array:
        """The nuclei of the seeds in `wanted`, from the fine, inner and outer images.

        Returns int32 [n, 2 + RAYS]: y, x and the radii, in fixed point. A seed that is a speck, or
        is part of a stronger seed's nucleus, gets zeros.
        """

    def draw(self, shapes: Array, polar: Array, area: Window, step: int) -> Array:
        """The nuclei in `area`, which is in slide pixels from the working image's corner.

        `polar[|dy|, |dx|]` is 256 * (distance in 16ths) + angle. Returns uint32, with 1 + the
        shape's index in the low LABEL_BITS. Where two overlap, a pixel goes to the one it is
        deeper in.
        """

    def ring(self, nuclei: Array, core: Window, width: int, count: int) -> tuple[Array, Array]:
        """Give each pixel of `core` to the nearest nucleus within `width`.

        `nuclei` has labels up to `count` in its low LABEL_BITS. Returns the codes, in which the
        labels that occur are renumbered from 1, and the old index (label - 1) of each.
        """
