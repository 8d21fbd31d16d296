"""All that segmentation needs to know about a slide, and the lengths that follow from it."""

import math
from dataclasses import dataclass

import numpy as np

from gpu_restore.backends.protocol.segment import RAYS, TAP_BITS, Rules

T = dict(
    grid=9,
    fine=0.07,
    inner=0.22,
    outer=0.3,
    inside=0.3,
    around=2.0,
    reach=2.5,
    area=0.1,
    edge=0.45,
    dip=0.9,
    waist=0.97,
    saddle=0.9,
    least=0.1,
    rel=0.1,
)


@dataclass(frozen=True)
class Recipe:
    diameter: float  # of a typical nucleus, in pixels
    expand: int  # the ring's width, in pixels
    floor: float  # the working image is (pixels - floor) * gain
    gain: float
    contrast: int  # the least height of a nucleus over its background, in the working image

    @property
    def step(self) -> int:
        """Slide pixels to a working pixel, so that the work does not grow with the diameter."""
        return max(1, int(self.diameter / T["grid"]))

    @property
    def size(self) -> float:
        """The diameter in working pixels."""
        return self.diameter / self.step

    @property
    def taps(self) -> list[np.ndarray]:
        """The fine, inner and outer blurs; each is applied to the one before."""
        return [gaussian(max(0.6, T[k] * self.size)) for k in ("fine", "inner", "outer")]

    @property
    def rounds(self) -> int:
        """A pixel climbs at most 2**rounds steps to its seed."""
        return math.ceil(math.log2(0.75 * self.size))

    @property
    def rules(self) -> Rules:
        return Rules(
            inside=round(T["inside"] * self.size),
            around=round(T["around"] * self.size),
            reach=round(T["reach"] * self.size),
            contrast=self.contrast,
            area=round(max(T["area"] * self.size**2, 5) / math.pi * RAYS * 16**2),
            edge=round(T["edge"] * 256),
            dip=round(T["dip"] * 256),
            waist=round(T["waist"] * 256),
            saddle=round(T["saddle"] * 256),
        )

    @property
    def halo(self) -> int:
        """How far away a pixel can be and still change a label."""
        rules = self.rules
        blurs = sum(len(taps) - 1 for taps in self.taps)
        working = 2 * rules.reach + 2**self.rounds + rules.around + blurs + 6
        return self.expand + self.step * working


def gaussian(sigma: float) -> np.ndarray:
    """The middle tap and those to one side of it."""
    curve = np.exp(-0.5 * (np.arange(math.ceil(2.5 * sigma) + 1) / sigma) ** 2)
    taps = np.rint(curve / (2 * curve.sum() - 1) * 2**TAP_BITS).astype(np.int32)
    taps[0] = 2**TAP_BITS - 2 * taps[1:].sum()
    return taps
