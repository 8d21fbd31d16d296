"""The steps round the network that finds nuclei. Each is local, and the same bits on every backend.

The network sees a working image, in which a nucleus is about 12 pixels wide. It gives four maps of
bytes, `[4, height, width]`: whether a pixel is in a nucleus, the way down and the way across to
that nucleus's centre, and how sure it is of the way.
"""

from typing import NamedTuple, Protocol

from gpu_restore.backends.protocol import Array
from gpu_restore.window import Window

BRIGHTEST = 4095  # the top level, before the curve turns levels into bytes
ONE = 256  # a whole pixel, or a whole share, in fixed point
NEUTRAL = 128  # in the maps: the edge of a nucleus, and no way at all. A way is in 8ths of a pixel.
# A pixel follows the way in two hops, of at most so many pixels along each axis. The second starts
# nearer the centre, where the network knows the way better.
FIRST_HOP, SECOND_HOP = 12, 6
CLIMB = 4  # the most steps from there to a seed
SQUARE = 16  # the side of the squares in which tissue is told from glass
WIDEST_RING = 126


class Taps(NamedTuple):
    """Along one axis: the slide pixels that make up each working pixel. Both are int32 [n, k]."""

    sources: Array
    shares: Array  # they add up to ONE, less what lies beyond the slide


class SegmentOps(Protocol):
    def resample(
        self,
        pixels: Array,
        down: Taps,
        across: Taps,
        floor: float,
        gain: float,
        ceiling: float,
        curve: Array,
    ) -> Array:
        """The working image: `curve` of the rounded means of `(pixels - floor) * gain`.

        `pixels` is uint16 or float32. Each one's level is rounded down and cut to 0..BRIGHTEST;
        NaN, and values that reach `ceiling`, count as 0. Returns uint8 [height / 2, width / 2, 4]:
        the network takes squares of 2 x 2 pixels as four channels.
        """

    def extremes(self, image: Array) -> Array:
        """The least and greatest sum of 4 x 4 pixels in each SQUARE: int32 [2, rows, columns]."""

    def vote(self, maps: Array) -> Array:
        """Each pixel in a nucleus adds how sure it is where its two hops end. Returns int32."""

    def watershed(self, votes: Array, tissue: Array, least: int) -> tuple[Array, int]:
        """Blur the votes by 1 4 6 4 1, and climb for at most CLIMB steps from where any are left.

        A step goes to the highest of nine pixels, the last if they tie. A seed is a peak that
        reaches `least`, in a SQUARE that is true in `tissue`. Returns the basins (int32: 1 + the
        index of the seed reached, in raster order, else 0) and the number of seeds.
        """

    def draw(self, maps: Array, basins: Array, rows: Array, columns: Array) -> Array:
        """Nuclei at the slide's resolution, as uint32: the basin where each pixel's hops end.

        `rows` and `columns` are the slide pixels' places on the maps, in fixed point. The maps are
        interpolated there, so outlines are smooth however large the nuclei are.
        """

    def keep_largest(self, labels: Array, count: int, least: int) -> Array:
        """Clear all but each label's largest piece, and that too if it has under `least` pixels.

        Pieces are joined by sides, and the first of equals is kept. Returns the flat index of the
        first pixel that is left of each label, as int32 [count]; it means nothing where none is.
        """

    def ring(self, nuclei: Array, core: Window, width: int, count: int) -> tuple[Array, Array]:
        """Give each pixel of `core` to the nearest nucleus within `width`; ties go left and up.

        `nuclei` has labels up to `count`. Returns the codes, in which the labels that occur are
        renumbered from 1, and the old index (label - 1) of each.
        """
