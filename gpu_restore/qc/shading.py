"""Shading that repeats with the camera's fields, and dims every channel alike.

Shading is periodic along x and y, and tissue is not; so those spectra are compared with oblique
ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpu_restore.markers.channel import Channel
from gpu_restore.qc.biology import is_the_light

_BINS, _PADDED = 512, 16384  # along a direction, and the length of its Fourier transform
_RHYTHMS = np.exp(np.arange(np.log(1.8), np.log(60), 0.008))  # fields across the sample
_OBLIQUE = np.radians(np.r_[14:80:16, 104:170:16])
_HARMONICS = np.arange(1, 5)[:, None]
_SHIFTS = np.linspace(0, 1, 48, endpoint=False)
_CLEAR = 38  # the two axes' scores together
_LEAST_DEPTH = 0.1  # of both axes together
_CELLS_ACROSS = 4  # the least in a field; packed cells make finer rhythms themselves


@dataclass(frozen=True)
class Shading:
    """Each is a pair, for x and y."""

    periods: list[float]
    seams: list[float]  # where some field begins
    depths: list[float]  # the share of the light that is lost at a field's edge

    def at(self, xy: np.ndarray) -> np.ndarray:
        """The factor on the light; about 1 on average."""
        off_centre = 2 * ((xy - self.seams) / self.periods % 1) - 1  # -1 to 1 across a field
        return (1 - off_centre**2 @ self.depths) / (1 - sum(self.depths) / 3)


def find_shading(xy: np.ndarray, logs: np.ndarray, channels: Sequence[Channel]) -> Shading | None:
    """`logs` is cells by channels: the logarithms of the values over their medians."""
    tilts = np.column_stack([np.ones(len(xy)), (xy - xy.mean(axis=0)) / np.ptp(xy, axis=0)])
    # Channels that vary little tell the most of a cell's light, and positive cells the least.
    spreads = np.quantile(np.abs(logs[:: 1 + len(logs) // 2000]), 0.6, axis=0).clip(0.02)
    logs = logs.clip(-3 * spreads, 3 * spreads)
    light = logs @ spreads**-4 / (spreads**-4).sum()
    level = light - tilts @ np.linalg.lstsq(tilts, light)[0]
    oblique = [_Spectrum.of(xy @ (np.cos(a), np.sin(a)), level) for a in _OBLIQUE]
    scores, periods, seams = np.transpose([_best_rhythm(along, level, oblique) for along in xy.T])
    if scores.sum() < _CLEAR:
        return None
    from scipy.optimize import least_squares

    def misfit(guess: np.ndarray) -> np.ndarray:
        shade = Shading(guess[:2] * periods, seams + guess[2:4] * periods, guess[4:6] * is_shaded)
        return np.log(shade.at(xy)) + tilts @ guess[6:] - light

    is_shaded = scores > _CLEAR / 4
    start = [1, 1, 0, 0, 0.1, 0.1, 0, 0, 0]
    room = np.array([0.15, 0.15, 0.2, 0.2, 0.1, 0.1, 9, 9, 9])
    bounds = start - room, start + room + [0, 0, 0, 0, 0.25, 0.25, 0, 0, 0]
    best = least_squares(misfit, start, bounds=bounds, loss="soft_l1", f_scale=0.1, ftol=1e-4).x
    found = best[:2] * periods, seams + best[2:4] * periods, best[4:6] * is_shaded
    if found[2].sum() <= _LEAST_DEPTH:
        return None
    shading = Shading(*(pair.tolist() for pair in found))
    depths = np.linalg.lstsq(np.column_stack([np.log(shading.at(xy)), tilts]), logs)[0][0]
    showing = [channel for channel, depth in zip(channels, depths, strict=True) if depth > 0.5]
    return shading if is_the_light(showing) else None


class _Spectrum(NamedTuple):
    """The Fourier sums of the cells' light along one direction."""

    sums: np.ndarray
    first: float
    step: float

    @classmethod
    def of(cls, along: np.ndarray, light: np.ndarray) -> "_Spectrum":
        first, step = along.min(), np.ptp(along) / (_BINS - 1) or 1.0
        binned = np.bincount(np.rint((along - first) / step).astype(np.intp), light)
        return cls(np.fft.rfft(binned, _PADDED), first, step)

    def at(self, frequencies: np.ndarray) -> np.ndarray:
        places = np.rint(frequencies * self.step * _PADDED).astype(np.intp)
        return self.sums[places.clip(max=len(self.sums) - 1)]


def _best_rhythm(along: np.ndarray, light: np.ndarray, oblique: list[_Spectrum]) -> list[float]:
    """Its score, its period and the place of a seam, which is near the middle of the sample."""
    own, frequencies = _Spectrum.of(along, light), _HARMONICS * _RHYTHMS / np.ptp(along)
    waves = own.at(frequencies) * np.exp(2j * np.pi * frequencies * (along.mean() - own.first))
    power = np.mean([np.abs(other.at(frequencies)) ** 2 for other in oblique], axis=0)
    near = np.exp(-((np.arange(-30, 31) / 15) ** 2))
    chance = np.array(
        [np.convolve(np.pad(row, 30, "edge"), near / near.sum(), "valid") for row in power]
    )
    # A parabola in each field is a sum of waves that are dimmest at the seams and fall as 1 / n².
    weights = _HARMONICS**-2.0 / (chance + 1e-30)
    fit = -(np.exp(2j * np.pi * _SHIFTS[:, None] * _HARMONICS.T) @ (waves * weights)).real
    fit /= np.sqrt((weights * _HARMONICS**-2.0).sum(axis=0))
    fit[:, len(along) ** 0.5 < _RHYTHMS * _CELLS_ACROSS] = 0
    shift, rhythm = np.unravel_index(fit.argmax(), fit.shape)
    period = np.ptp(along) / _RHYTHMS[rhythm]
    return [fit.max() ** 2, period, along.mean() + ((_SHIFTS[shift] + 0.5) % 1 - 0.5) * period]
