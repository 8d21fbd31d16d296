"""Let the samples of a cohort inform each other.

Each sample is divided by its gain, marker by marker, and all are judged as one. That threshold,
times a sample's gain, is what the cohort expects of the sample. It counts only as far as the
sample's own cells leave the matter open. Arrays here are samples by markers.
"""

from typing import NamedTuple

import numpy as np

from gpu_restore.restore.curves import interpolate, ramp
from gpu_restore.restore.estimate import LADDER
from gpu_restore.restore.gate import SPILL

MIN_CELLS = 100  # a smaller sample takes its thresholds from the cohort
_REACH = 1.3  # the cohort moves a sound threshold by at most this factor, measured from the level


class Gains(NamedTuple):
    """Natural logarithms of a sample's brightness over the cohort's."""

    marker: np.ndarray
    panel: np.ndarray  # a column: the median over the sample's markers
    variance: float  # of the markers' gains about their panel's

    def given(self, error: np.ndarray) -> np.ndarray:
        """Shrink each marker's gain towards the panel's: the further, the larger its `error`."""
        return self.panel + (self.marker - self.panel) * self.variance / (self.variance + error**2)


class Shared(NamedTuple):
    threshold: np.ndarray
    background: np.ndarray
    unit: np.ndarray  # a gate that is carried to other samples is a multiple of this
    borrowed: np.ndarray  # 0 to 1: how far the cohort's reading has replaced the sample's own


def is_sound(own: np.ndarray) -> np.ndarray:
    """Whether a sample can have a threshold of its own."""
    return (own["cells"] >= MIN_CELLS) & np.isfinite(own["threshold"])


def cells_above(own: np.ndarray, threshold: np.ndarray) -> np.ndarray:
    """About how many cells another threshold would call."""
    multiple = (threshold - own["level"]) / (own["threshold"] - own["level"])
    steps = np.log(multiple.clip(1e-9)).reshape(-1, 1)
    above = own["above"].reshape(len(steps), len(LADDER))
    return interpolate(steps, np.broadcast_to(LADDER, above.shape), above).reshape(own.shape)


def find_gains(own: np.ndarray) -> Gains:
    """Estimate how bright each sample is in each marker, relative to the cohort.

    The gain is read from the dimmest cells: brighter staining raises them, but a different mix of
    cell types does not.

    Where the background starts at zero they say little, and the gain is that of the signal, or,
    with hardly a positive cell, that of the sample's other markers.
    """
    sound, present, crowded = is_sound(own), _present(own), _crowded(own)
    weights = sound * (present * (1 - crowded) + 0.01)

    def over_cohort(values: np.ndarray) -> np.ndarray:
        logs = np.log(np.where(np.isfinite(own["threshold"]) & (values > 0), values, np.nan))
        return logs - _mean(logs, weights)

    dim, signal = over_cohort(own["dim"]), over_cohort(own["signal"])
    from_signal = _starts_at_zero(own)
    read = dim + from_signal * np.nan_to_num(signal - dim)
    trust = np.where(np.isnan(read), 0, 1 - from_signal * (1 - present))
    panel = _median(np.where(trust > 0.5, read, np.nan))[:, None]
    # A marker that is dim from end to end may be weakly stained, whatever the others are.
    unread = np.where(sound, np.fmin(panel, dim + np.log(3)), panel)
    gaps = np.where(sound & (trust > 0.5), np.abs(read - panel), np.nan)
    variance = float(1.48 * _median(gaps.ravel())) ** 2 + 1e-6
    gains = Gains(trust * np.nan_to_num(read) + (1 - trust) * unread, panel, variance)
    error = np.where(sound, 0.3 * crowded, own["cells"].clip(1) ** -0.5)
    return gains._replace(marker=gains.given(error))


def share(own: np.ndarray, gains: Gains, pooled: np.ndarray, nudge: bool) -> Shared:
    """Each sample's final threshold and background, from its `own` estimates and the cohort's.

    `pooled` has the estimates from the cells of all sound samples, each divided by its gain.

    Without `nudge`, samples that have a threshold of their own keep it as it is.
    """
    sound, level, threshold = is_sound(own), own["level"], own["threshold"]
    informed = (sound.sum(axis=0) > sound) & np.isfinite(pooled["threshold"]) & (nudge | ~sound)
    gain, panel, span = np.exp(gains.marker), np.exp(gains.panel), threshold - level
    absent, open_to_change = 1 - _present(own), 1 - _in_valley(own)

    # A few bright cells may be spill-over or the background's tail, so their signal must reach a
    # third of the cohort's. A threshold in a valley stays where it is.
    expected, reach = (
        (pooled["threshold"] * gain - level) / span,
        _REACH ** (1 - _starts_at_zero(own)),
    )
    least = (SPILL * pooled["signal"] * gain / 3 / span).clip(1e-9)
    change = expected.clip(1 / reach, reach)
    moved = level + span * (change * np.maximum(least / change, 1) ** absent) ** open_to_change
    moved = np.where(informed & (moved > 0), moved, threshold)

    # With few negative cells, positive ones pass for a wide background. It then reaches as high as
    # the cohort's positive cells.
    top = (level + own["signal"]) / (pooled["level"] + pooled["signal"])
    mistaken = _crowded(own) * ramp(top / gain, 0.5, 0.8) * ramp(expected, 1, 0.7) * open_to_change
    # `pure`: every cell of the sample seems positive, so it has no partner's cells either. Its
    # gain was then read from positive cells, and is moved towards that of its other markers.
    pure = absent * ramp(level / (pooled["threshold"] * panel), 1, 1.5) * ramp(top / panel, 3, 2)
    pure *= ramp(own["unconfirmed"], 0.8, 1) * ramp(pooled["unconfirmed"], 0.5, 0.2)
    gain = np.exp(gains.given(2 * np.nan_to_num(pure)))
    # Where negative cells are zeros, zero in every cell is an ordinary negative sample.
    all_zero = (own["dim"] == 0) & (pooled["at_floor"] > 0.5)
    lacking = (own["cells"] > 0) & (all_zero | (own["cells"] < MIN_CELLS))
    borrowed = informed * np.where(sound, np.nan_to_num(np.maximum(mistaken, pure)), lacking)

    def blend(ours: np.ndarray, name: str, weight: np.ndarray) -> np.ndarray:
        return np.where(sound, ours, np.nan) ** (1 - weight) * (pooled[name] * gain) ** weight

    # A handful of cells above zero give a poor scale.
    no_scale = np.maximum(borrowed, informed * sound * absent * np.nan_to_num(own["at_floor"]))
    threshold, background = (
        blend(moved, "threshold", borrowed),
        blend(own["background"], "background", no_scale),
    )
    # The unit for carried gates is the background. Where the background starts at zero it is the
    # threshold instead, which then tracks the sample's brightness better.
    unit = background * (threshold / background) ** ramp(_starts_at_zero(own), 0.05, 0.3)
    return Shared(threshold, background, unit, borrowed)


def _present(own: np.ndarray) -> np.ndarray:
    """From 0 to 1, whether enough cells are called to show the signal."""
    return np.nan_to_num(ramp(own["above"][..., len(LADDER) // 2] / own["cells"], 0.02, 0.1))


def _in_valley(own: np.ndarray) -> np.ndarray:
    """From 0 to 1, whether the cells that are called lie well clear of the threshold."""
    lower, called, upper = (own["above"][..., len(LADDER) // 2 + step] for step in (-1, 0, 1))
    return ramp((lower - upper + 1) / (called + 1), 0.15, 0.05)


def _starts_at_zero(own: np.ndarray) -> np.ndarray:
    """For each marker, from 0 to 1, whether its background starts at zero in the whole cohort.

    The fourth power asks nearly all samples to agree, because a sample with few negative cells
    (see `_crowded`) can look that way too.
    """
    return _mean(own["near_floor"], is_sound(own)) ** 4


def _crowded(own: np.ndarray) -> np.ndarray:
    """From 0 to 1, whether the background is wide here, though narrow in other samples."""
    return np.nan_to_num(
        ramp(own["near_floor"] - _starts_at_zero(own), 0.5, 0.9) * (1 - own["at_floor"])
    )


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Over the samples whose value is not NaN; 0 if there are none."""
    return np.nansum(weights * values, axis=0) / (weights * np.isfinite(values)).sum(axis=0).clip(
        1e-9
    )


def _median(values: np.ndarray) -> np.ndarray:
    """Along the last axis, of the values that are not NaN; 0 if there are none."""
    return np.ma.filled(np.ma.median(np.ma.masked_invalid(values), axis=-1), 0)
