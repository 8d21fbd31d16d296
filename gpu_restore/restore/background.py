"""Where a marker's negative cells lie, read from their dim side, where no positive cell is."""

from typing import NamedTuple

import numpy as np

from gpu_restore.restore.curves import FEW, TINY, Curves, ramp

# A candidate peak at rank p is the middle of a population that holds the dimmest 2p of the cells.
_PEAK_RANKS = np.geomspace(0.02, 0.55, 32)
_ONE_SD = 0.683  # the share of a normal population within one standard deviation of its middle
_STEP = 0.1  # between the logarithms at which the hump's density is read
_STEPS, _WINDOW = 120, 6


class Background(NamedTuple):
    """Each field is a column, with a row for each marker."""

    level: np.ndarray  # the background's peak
    spread: np.ndarray  # its standard deviation below the peak
    at_floor: np.ndarray  # 0 to 1: the background is cells that share the lowest value, often zero
    near_floor: np.ndarray  # 0 to 1: it starts so near the floor that its dim side says little


def fit_background(curves: Curves) -> Background:
    """The densest of the dim candidate peaks, as a soft choice so that a near tie cannot flip."""
    floor, on_floor = curves.values[:, :1], curves.below[:, :1]
    off_floor = curves.cells - on_floor
    low, middle, high = (
        curves.value_with(off_floor * (1 - _PEAK_RANKS * part))
        for part in (1 - _ONE_SD, 1, 1 + _ONE_SD)
    )
    # Density is cells per width. A power of 0.9, not 1, slightly favours dimmer peaks. The last
    # factor marks down a peak of so few cells that they may lie close together by chance.
    density = _PEAK_RANKS**0.9 / (high - low) * np.exp(-FEW / (_PEAK_RANKS * off_floor))
    weights = (density / density.max(axis=1, keepdims=True)) ** 4
    weights /= weights.sum(axis=1, keepdims=True)
    peak, spread = ((weights * x).sum(axis=1, keepdims=True) for x in (middle, middle - low))
    share = on_floor / curves.cells
    at_floor = ramp(share, 0.04, 0.14)
    wide = ramp(spread / np.maximum(peak, spread), 0.15, 0.3)
    near_floor = np.maximum(wide, ramp(share, 0.02, 0.04))
    return Background(
        peak + (floor - peak) * at_floor, spread * (1 - at_floor), at_floor, near_floor
    )


def first_hump(curves: Curves, background: Background) -> tuple[np.ndarray, np.ndarray]:
    """How far above the level the first hump ends on a log axis, and if it is shaped like noise.

    Noise that starts at zero has no dim side to measure, so its bright side is used: the end is
    where its density has fallen by half. Noise ends within about twenty times its lower quartile.
    Signal that fades into spill-over spans more, and a hump of signal lies well above the
    background's peak.
    """
    level, spread, at_floor, _ = background
    zero = np.minimum(level, (level - 3 * spread).clip(0))
    start, quartile = (
        curves.value_with(share * curves.above(zero)) - zero for share in (0.95, 0.75)
    )
    above = curves.above(zero + start * np.exp(_STEP * np.arange(_STEPS)))
    counts = above[:, :-_WINDOW] - above[:, _WINDOW:]
    # Each count is raised by twice its counting error (its square root), so that a chance dip
    # among a few cells does not end the hump.
    height = (counts + 2 * np.sqrt(counts + 1)) / np.maximum.accumulate(counts + 1e-9, axis=1)
    inside = np.minimum.accumulate(ramp(height, 0.4, 0.6), axis=1).sum(axis=1, keepdims=True)
    end = start * np.exp(_STEP * (inside + (_WINDOW - 1) / 2))
    holds_peak = ramp(quartile / (level + spread - zero).clip(TINY), 3, 2)
    return zero + end - level, ramp(end / quartile, 25, 15) * np.maximum(
        holds_peak, ramp(at_floor, 0, 0.5)
    )


def scale_of(curves: Curves, background: Background, threshold: np.ndarray) -> np.ndarray:
    """RESTORE's scale: how bright negative cells are, which is above zero even if most are zero.

    The spread stands in for a level that was subtracted. Where the background is at the floor,
    the scale is the median of the negative cells that are above it.
    """
    level, spread, at_floor, _ = background
    floor = curves.values[:, :1]
    middle = curves.value_with((curves.above(floor) + curves.above(threshold)) / 2)
    return np.hypot(level.clip(0), 2 * spread) + at_floor * (middle - floor)
