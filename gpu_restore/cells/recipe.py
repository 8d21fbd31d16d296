"""All that segmentation needs to know about a slide, and the lengths that follow from it."""

import math
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np

from gpu_restore.backends.protocol.segment import CLIMB, RAYS, TAP_BITS, Rules
from gpu_restore.errors import InputError

NARROWEST, WIDEST = 3, 250  # nuclei, in pixels
MOST_EXPAND = 100
WORKING_SIZE = 13  # a nucleus is at most this wide on the working grid
HALVED = 11  # from this diameter the grid is at least twice as coarse as the slide


def check_sizes(diameter: float | None, expand: int | None) -> None:
    if diameter is not None and not (
        isinstance(diameter, Real) and NARROWEST <= diameter <= WIDEST
    ):
        raise InputError(
            f"--nucleus-diameter is a width in pixels from {NARROWEST} to {WIDEST}, not "
            f"{diameter!r}. Leave it out to have it estimated."
        )
    if expand is not None and not (isinstance(expand, Integral) and 0 <= expand <= MOST_EXPAND):
        raise InputError(
            f"--expand is a whole number of pixels from 0 to {MOST_EXPAND}, not {expand!r}. "
            "Leave it out for a fifth of the nucleus diameter."
        )


@dataclass(frozen=True)
class Recipe:
    diameter: float  # of a typical nucleus, in pixels
    expand: int  # the ring's width, in pixels
    floor: float = 0.0  # the working image is (pixels - floor) * gain
    gain: float = 0.0  # 0 on a blank slide
    height: int = 0  # of a typical nucleus over its background, in the working image
    strength: int = 1  # the least roundness of a seed: more than noise gives
    least_area: float = 0.125  # of a nucleus, as a share of a typical one's
    anchor_y: int = 0  # a corner of the working grid. It is a landmark of the tissue,
    anchor_x: int = 0  # so the cells are the same however much glass was scanned round it.
    ceiling: float | None = None  # the value of saturated pixels, if they are debris

    @property
    def step(self) -> int:
        """Slide pixels to a working pixel, so that the work does not grow with the diameter."""
        return max(math.ceil(self.diameter / WORKING_SIZE), 1 + (self.diameter >= HALVED))

    @property
    def size(self) -> float:
        """The diameter in working pixels."""
        return self.diameter / self.step

    @property
    def taps(self) -> tuple[np.ndarray, np.ndarray]:
        """The blur that gives the fine image, and the one from that to the smooth image."""
        # With the bends' own span they smooth by a quarter of a nucleus; a little less where the
        # grid's own squares already blur it.
        fine, share = (0.4, 0.235) if self.step > 1 and self.size < 6.4 else (0.6, 0.245)
        variance = (share * self.size) ** 2 - fine**2 - self.span**2 / 6
        return gaussian(fine), gaussian(math.sqrt(max(variance, 0.3)))

    @property
    def span(self) -> int:
        """The length over which the smooth image's bends are taken."""
        return max(1, round(self.size / 4))

    @property
    def speck(self) -> int:
        """The radius of the largest speck that is painted out."""
        return max(2, round(0.35 * self.size))

    @property
    def rules(self) -> Rules:
        disc = RAYS * (16 * self.size / 2) ** 2  # a typical nucleus's area, as `Rules` counts it
        return Rules(
            inside=round(self.size / 4),
            around=round(2 * self.size),
            reach=round(2.5 * self.size),
            smallest=round(
                max(self.least_area * disc, RAYS * 20**2)
            ),  # hot pixels blur to a radius under 20
            contrast=max(1, round(0.06 * self.height)),
            clear=round(0.25 * self.height),
            faint=round(0.45 * self.height),
            largest=round(2 * disc),
        )

    @property
    def halo(self) -> int:
        """How far away a pixel can be and still change a label."""
        rules = self.rules
        to_middle = rules.reach + 1  # from a pixel of a nucleus
        to_seed = rules.reach + 2  # of any other nucleus that lies on the way
        to_rival = rules.reach + 1 + CLIMB  # along a ray, and up the basin that it meets
        filters = sum(len(taps) - 1 for taps in self.taps) + self.speck + 1
        working = to_middle + to_seed + to_rival + rules.around + filters + 2
        return self.expand + self.step * working


def gaussian(sigma: float) -> np.ndarray:
    """The middle tap and those to one side of it."""
    curve = np.exp(-0.5 * (np.arange(math.ceil(2.5 * sigma) + 1) / sigma) ** 2)
    taps = np.rint(curve / (2 * curve.sum() - 1) * 2**TAP_BITS).astype(np.int32)
    taps[0] = 2**TAP_BITS - 2 * taps[1:].sum()
    return taps
