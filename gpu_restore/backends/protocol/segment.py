"""The primitives of segmentation. Each is local, and gives the same bits on every backend.

Nuclei are found on a working grid, `step` times coarser than the slide, and drawn at full size.
Lengths on that grid are fixed-point numbers, `ONE` to a pixel.
"""

from typing import NamedTuple, Protocol

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.window import Window

BRIGHTEST = 32767  # the top of the working image's range
DEBRIS = BRIGHTEST * 2 // 3  # far brighter than any nucleus
TAP_BITS = 12  # a filter's taps add up to 2**TAP_BITS
CLIMB = 12  # the most steps from a pixel to its seed
ONE = 256
RAYS = 32  # a nucleus is a centre and this many radii
TURN = 256  # angles in a full turn, when a nucleus is drawn
WIDEST_RING = 126
GOLDEN = 158  # 256 over the golden ratio: spreads the places where `draw`'s paths fork
LABEL_BITS = 26  # of a drawn pixel; the bits above say how strong its claim is

_ANGLES = 2 * np.pi * np.arange(RAYS) / RAYS
DIRECTIONS = np.rint(ONE * np.stack([np.sin(_ANGLES), np.cos(_ANGLES)], axis=1)).astype(np.int32)


class Rules(NamedTuple):
    """What makes a nucleus. `struct Rules` in `kernels/outline.cu` has the same fields.

    Lengths are in working pixels, heights in working levels over the background, and shares in
    256ths. An area is the sum of the squared radii, in 16ths of a pixel.
    """

    inside: int  # a nucleus's brightness is read this close to its seed,
    around: int  # and its background this close
    reach: int  # no ray goes further from the seed, along either axis
    smallest: int  # area
    contrast: int  # the least height of a nucleus
    clear: int  # this height is enough on any background
    faint: int  # below this height, a nucleus must be smooth and not too large:
    largest: int  # area
    rough: int = 64  # the outline's bends as a share of its radius
    haze: int = 461  # a bright background adds this share of itself to `contrast`
    first_edge: int = 115  # the outline is first sought at this share of the seed's height,
    edge: int = 156  # and then at this share of the mean height inside that
    dim: int = 38  # a ray goes on while the smooth image is within this share of the edge
    # Two seeds are one nucleus if the doubts add up to no more than `doubt`. They are the sag of
    # the light between the seeds, and these shares of:
    unlike: int = 38  # their difference in height,
    far: int = 192  # the square of their distance as a share of `reach`,
    waist: int = 33  # and the depth of the waist, in the shape that is cut at `high`.
    doubt: int = 10
    high: int = 148
    # Or if that waist is under `no_waist` and the sag under `flat`.
    no_waist: int = 13
    flat: int = 18
    # Or if the shape cut at `low` has no notch over `convex`, and the sag is under `hollow`.
    low: int = 64
    convex: int = 20
    hollow: int = 115


class SegmentOps(Protocol):
    def shrink(
        self, pixels: Array, area: Window, step: int, floor: float, gain: float, ceiling: float
    ) -> Array:
        """Means of `(pixels - floor) * gain`, cut to 0..BRIGHTEST, over squares of `step` pixels.

        `pixels` is uint16 or float32. `area` is the part of it to cover, whole squares, and may
        overhang it. Pixels outside, and NaN, count as 0, and those that reach `ceiling` as
        BRIGHTEST. Returns uint16.
        """

    def despeckle(self, image: Array, radius: int) -> Array:
        """Paint out small DEBRIS. Each pixel on or next to some is lowered to the least, over
        four directions, of the brighter of the two pixels at `radius` from it."""

    def blur(self, image: Array, taps: Array) -> Array:
        """A symmetric filter down, then across, with zeros outside.

        `taps` is int32: the middle one, which is even, and up to eight on one side.
        """

    def watershed(self, smooth: Array, span: int, least: int) -> tuple[Array, Array]:
        """Climb the image's roundness for at most CLIMB steps from every pixel.

        Roundness is the negative Laplacian over `span` (1 to 4) pixels, plus 1.5 times the least
        bend in four directions, which tells a blob from a ridge. Returns the basins (int32: 1 +
        the index of the seed reached, else 0) and the seeds (int32 [n, 2], in raster order): the
        peaks that reach `least`.
        """

    def probe(self, fine: Array, smooth: Array, seeds: Array, rules: Rules) -> Array:
        """Each seed's brightness and background, int32 [n, 2]; zeros if it does not stand out."""

    def outline(
        self,
        fine: Array,
        smooth: Array,
        basins: Array,
        seeds: Array,
        levels: Array,
        wanted: Window,
        rules: Rules,
    ) -> Array:
        """The nuclei of the seeds in `wanted`: rays end in the dark, or in another's basin.

        Returns int32 [n, 2 + RAYS]: y, x and the radii, in fixed point. A seed that is no
        nucleus, or is part of a brighter seed's, gets zeros.
        """

    def draw(self, shapes: Array, polar: Array, area: Window, step: int) -> Array:
        """The nuclei in `area`, which is in slide pixels from the working image's corner.

        `polar[|dy|, |dx|]` is claim << 24 | distance in 16ths << 8 | angle. Returns uint32, with
        1 + the shape's index in the low LABEL_BITS. Where two overlap, the stronger claim wins.
        A pixel is then cleared unless its path to its shape's middle is all of its own label. The
        paths are nearly straight and each goes on outwards, so a nucleus is one piece with no hole.
        """

    def ring(self, nuclei: Array, core: Window, width: int, count: int) -> tuple[Array, Array]:
        """Give each pixel of `core` to the nearest nucleus within `width`; ties go left and up.

        `nuclei` has labels up to `count` in its low LABEL_BITS. Returns the codes, in which the
        labels that occur are renumbered from 1, and the old index (label - 1) of each.
        """
