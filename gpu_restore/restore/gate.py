"""From a marker's curve and controls to its threshold, in steps that are all continuous.

Distances are measured up from the background's level. FOLD, SPREADS and SPILL were fitted to
labelled cells: `benchmarks/platforms.py` fits them again with each platform left out.
"""

from typing import NamedTuple

import numpy as np

from gpu_restore.restore.background import Background, first_hump, fit_background
from gpu_restore.restore.curves import FEW, TINY, Controls, Curves, ramp, share_of

# Negative cells are taken to reach FOLD x level + SPREADS x spread above the background's level.
# The first term keeps a margin where the background is high but very narrow.
FOLD, SPREADS = 0.12, 6.0
SPILL = 0.28  # negative cells take up to this share of the signal from their neighbours
_HUMPS = 4.0  # noise that starts at zero reaches this many times the end of its hump
_CONTROL_WEIGHT = 3  # in the background, the negative controls against all the cells
# `_settle` tries thresholds whose height above the background is exp(shift) times the first
# guess's. The further a try is from that guess, the larger its penalty.
_SHIFTS = np.linspace(-2.4, 2.4, 49)
_SHIFT_PRICE = np.abs(_SHIFTS / 0.3) ** 1.5
_VALLEY, _SUBSETS, _ALL_CELLS = 3.5, 30.0, 15.0  # the weights of the evidence against a threshold


class Gate(NamedTuple):
    """Each field is a column, with a row for each marker."""

    background: Background
    signal: np.ndarray  # how far above the level clearly positive cells typically are
    threshold: np.ndarray
    if_signal: np.ndarray  # the first guess, if the first hump is signal
    if_noise: np.ndarray  # and if it is noise


def find_gate(curves: Curves, controls: Controls) -> Gate:
    background = fit_background(_favour_negatives(curves, controls))
    level, noise = background.level, noise_of(background)
    signal = _signal(curves, level, noise)
    # Intensities are divided by the threshold, so it stays above zero even if the level is not.
    least = (curves.values[:, -1:] * 1e-6 - level).clip(0)
    if_signal = np.maximum(np.maximum(noise, SPILL * signal), least)

    end, like_noise = first_hump(curves, background)
    is_noise, sure = _hump_is_noise(curves, controls, background, level + if_signal)
    if_noise = _raised(
        if_signal, _HUMPS * end, np.maximum(like_noise, sure) * background.near_floor
    )
    span = _settle(curves, controls, level, _raised(if_signal, if_noise, is_noise))
    span = np.maximum(_above_other_backgrounds(curves, controls, background, span), least)
    return Gate(background, signal, level + span, level + if_signal, level + if_noise)


def noise_of(background: Background) -> np.ndarray:
    return FOLD * np.abs(background.level) + SPREADS * background.spread


def _raised(span: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """`span`, moved that share of the way to `target` if the target is higher."""
    return span * np.maximum(target / span, 1) ** weight


def _favour_negatives(curves: Curves, controls: Controls) -> Curves:
    """The curve with extra weight on the negative controls.

    Then the background is its densest peak, even if nearly all cells are positive.
    """
    negative = share_of(controls.negative, controls.negative, 0)
    mixed = curves.below / curves.cells + _CONTROL_WEIGHT * negative
    return Curves(curves.values, mixed / mixed[:, -1:] * curves.cells)


def _signal(curves: Curves, level: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """The typical height of the cells that are at least half as high, and far above the noise.

    It is sought from the top down and by ranks, so neither dim cells nor a few specks move it.
    """
    brightest = np.maximum(0.1 * curves.above(level + 3 * noise), 0.01 * curves.cells).clip(4)
    signal = curves.value_with(brightest) - level
    fewest = np.minimum(curves.above(level + noise) / 2, 2)
    for _ in range(4):
        clear = curves.above(level + np.maximum(signal / 2, 3 * noise))
        signal = curves.value_with(np.maximum(0.35 * clear, fewest)) - level
    return signal


def _hump_is_noise(
    curves: Curves, controls: Controls, background: Background, inside: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From 0 to 1, whether the cells above `inside` are noise; and whether that is beyond doubt.

    Noise is as common in every partner's cells as in all cells, and no more common in a subset's.
    With no partner, a hump is noise unless many cells lie on the floor below it.
    """
    usual = curves.above(inside) / curves.cells
    expected = controls.partners[:, :, -1:] * usual[:, None]
    found = curves.in_groups(controls.partners, inside)
    # The small counts that are added keep a partner of a few cells from deciding.
    in_cleanest = ((found + 3) / (expected + 3)).min(axis=1).clip(max=1)
    unconfirmed = (8 / (expected + 8)).min(axis=1)
    base = usual * in_cleanest
    in_subsets = share_of(curves.in_groups(controls.positive, inside), controls.positive, base)
    evidence = in_cleanest * (1 - (in_subsets - base).clip(0))
    sure = ramp(evidence * (1 - unconfirmed), 0.85, 0.95) * (1 - background.at_floor)
    return ramp(evidence * (1 - background.at_floor * unconfirmed), 0.45, 0.75), sure


def _settle(curves: Curves, controls: Controls, level: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """Move the first guess into a valley, and down to where it best parts the controls.

    Each threshold that is tried pays for its distance and for the evidence against it. The answer
    is their mean, with most weight on the cheapest.
    """
    tried = level + guess * np.exp(_SHIFTS)
    above = curves.above(tried)
    padded = np.pad(above, ((0, 0), (2, 2)), "edge")
    density = padded[:, :-4] - padded[:, 4:]
    # A try lies in a valley if cells are denser both below and above it. The cells that are
    # dimmer than the lowest try count as a peak on the dim side.
    dimmer = np.maximum(np.maximum.accumulate(density, axis=1), 0.3 * (curves.cells - above[:, :1]))
    brighter = np.maximum.accumulate(density[:, ::-1], axis=1)[:, ::-1]
    price = _SHIFT_PRICE + _VALLEY * np.log((density + FEW) / (np.minimum(dimmer, brighter) + FEW))

    called = above / curves.cells
    negative = share_of(curves.in_groups(controls.negative, tried), controls.negative, called)
    positive = share_of(curves.in_groups(controls.positive, tried), controls.positive, negative)
    # `parted` is how much more of a group is called than of the negative control. A try is
    # penalized if a lower one parts them better. The groups are the known subsets, and all cells.
    for weight, found in ((_SUBSETS, positive), (_ALL_CELLS, called)):
        parted = (found - negative).clip(0)
        price += weight * (np.maximum.accumulate(parted, axis=1) - parted)
    weights = np.exp(price.min(axis=1, keepdims=True) - price)
    return guess * np.exp(weights @ _SHIFTS / weights.sum(axis=1))[:, None]


def _above_other_backgrounds(
    curves: Curves, controls: Controls, background: Background, span: np.ndarray
) -> np.ndarray:
    """Raise the threshold above a partner's cells, where they are a brighter background.

    One cell type can have a few times the autofluorescence of another. Its cells are then as alike
    as the background's, whereas stained cells differ widely.
    """
    level, spread, _, near_floor = background
    median, raised = curves.value_with(curves.cells / 2).clip(TINY), span
    for below in controls.partners.swapaxes(0, 1):
        control = Curves(curves.values, below)
        quartiles = control.value_with(control.cells * [0.75, 0.5, 0.25])
        low, middle, high = np.split(quartiles, 3, axis=1)
        alike = ramp((high - low) * level / (middle * spread).clip(TINY), 3, 2.2) * (1 - near_floor)
        a_few_times = ramp((low - level) / span, 0.3, 0.6) * ramp(middle / median, 5, 3.5)
        weight = alike * a_few_times * ramp(control.cells, FEW, 2 * FEW)
        raised = np.maximum(raised, _raised(span, high + 3 * (high - low) - level, weight))
    return raised
