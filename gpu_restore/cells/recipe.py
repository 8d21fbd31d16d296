"""All that segmentation needs to know about a slide, and the lengths that follow from it."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

from gpu_restore.backends.protocol.segment import CLIMB, FIRST_HOP, SECOND_HOP
from gpu_restore.cells.networks import NOMINAL, SIGHT
from gpu_restore.errors import InputError

NARROWEST, WIDEST = 3, 250  # nuclei, in pixels
MOST_EXPAND = 100
FINE = 32  # the working grid's pitch is counted in these parts of a slide pixel
REACH = FIRST_HOP + SECOND_HOP + CLIMB + 1  # in working pixels, from a seed to its nucleus's edge
# How far from a seed, in working pixels, a pixel can be and still change its nucleus. Pixels vote
# for their nucleus's centre from up to REACH away, blurring the votes adds a few pixels, and each
# vote depends on what the network sees within SIGHT of the voting pixel.
CONTEXT = REACH + 3 + SIGHT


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
            "Leave it out for 0.18 times the nucleus diameter."
        )


@dataclass(frozen=True)
class Recipe:
    diameter: float  # of a typical nucleus, in pixels
    expand: int  # the ring's width, in pixels
    floor: float = 0.0  # the working image's levels are (pixels - floor) * gain
    gain: float = 0.0  # 0 on a blank slide
    contrast: int = 0  # in the working image's bytes; where there is less, there is only glass
    anchor_y: int = 0  # a corner of the working grid. It is a landmark of the tissue,
    anchor_x: int = 0  # so the cells are the same however much glass was scanned round it.
    ceiling: float | None = None  # pixels that reach this are debris
    wide_diameter: float | None = None  # of far larger nuclei, which get a coarse pass
    is_strict: bool = False  # for the survey: of two sizes, keep only the nuclei that are clear
    other_diameter: float | None = None  # of many nuclei that a given diameter does not suit

    @property
    def wide(self) -> "Recipe | None":
        """The recipe of the coarse pass, if there is one."""
        if self.wide_diameter is None:
            return None
        return replace(self, diameter=self.wide_diameter, wide_diameter=None)

    @property
    def pitch(self) -> int:
        """The side of a working pixel, so that the work does not grow with the diameter."""
        return round(FINE * self.diameter / NOMINAL)

    @property
    def least_area(self) -> int:
        return max(2, round(self.diameter**2 / 20))

    def on_slide(self, working: int) -> int:
        """A length on the working grid in slide pixels, rounded up."""
        return math.ceil(working * self.pitch / FINE)

    @property
    def span(self) -> int:
        """The most that two pixels of one nucleus are apart."""
        return self.on_slide(2 * REACH)

    @property
    def halo(self) -> int:
        """How far away a pixel can be and still change a label."""
        own = self.expand + self.on_slide(REACH + CONTEXT) + 1
        # A small nucleus depends on the large ones that touch it, and those on all in their place.
        return self.span + max(wide.halo, wide.span + own) if (wide := self.wide) else own
