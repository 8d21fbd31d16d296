"""Cells that came off the slide, or out of register, in some cycle."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from gpu_restore.channel import Channel
from gpu_restore.qc.zeros import MIN_GROUP, lost_zeros

_FALL = 0.5  # of the DNA signal that the cell's first cycle promises
_FALL_SCORE = 3.5  # and this many standard deviations, where the cycles agree only loosely
_GLASS = 8  # staining and exposure do not make one part of a slide this many times dimmer


def lost_cells(
    values: np.ndarray, channels: Sequence[Channel], ratios: Sequence[float] | None = None
) -> np.ndarray:
    """Which cells of one sample were lost. `values` has all channels, in acquisition order.

    `ratios` are the whole slide's `dna_ratios`, where the sample is only a part of it.
    """
    lost = np.zeros(len(values), bool)
    dna = [values[:, i].astype(np.float64) for i, channel in enumerate(channels) if channel.dna]
    ratios = dna_ratios(dna) if ratios is None else ratios
    live = [(column, r) for column, r in zip(dna, ratios, strict=True) if not math.isnan(r)]
    for column, ratio in live[1:]:
        lost |= _fallen(column, live[0][0], ratio)
    for rows in lost_zeros(values.T).values():
        lost |= rows
    return lost


def dna_ratios(dna: Iterable[np.ndarray]) -> list[float]:
    """Each DNA channel over the first, in the cells that stayed; NaN for a dead channel."""
    ratios, first = [], None
    for column in dna:
        if first is not None:
            ratios.append(_kept_ratio(column, first))
        elif (column > 0).any():
            ratios.append(1.0)
            first = column
        else:
            ratios.append(math.nan)
    return ratios


def _kept_ratio(later: np.ndarray, first: np.ndarray) -> float:
    seen = np.isfinite(later) & np.isfinite(first) & (first > 0) & (later > 0)
    if seen.sum() < MIN_GROUP:
        return math.nan
    logs = np.log(later[seen] / first[seen])
    usual = _usual(logs)[0]
    # A few survivors, unlike bright debris, are alike, and as bright as in the first cycle.
    above = logs > usual + math.log(_GLASS / 2)
    if above.sum() >= max(MIN_GROUP, 0.005 * len(logs)):
        low, middle, high = np.quantile(logs[above], [0.25, 0.5, 0.75])
        if (
            middle - usual > math.log(_GLASS)
            and high - low < 0.4
            and abs(middle) < abs(usual)
            and np.median(first[seen][above]) > _FALL * np.median(first[seen])
        ):
            return math.exp(middle)
    return math.exp(usual)


def _usual(logs: np.ndarray) -> tuple[float, float]:
    """The usual value and its spread. Most cells may be lost, so they are the brightest's."""
    logs = np.sort(logs)
    kept = logs[logs.searchsorted(logs[int(0.8 * len(logs))] + np.log(_FALL) * 1.5) :]
    usual = float(kept[len(kept) // 2])
    return usual, float(kept[int(0.841 * len(kept))]) - usual


def _fallen(later: np.ndarray, first: np.ndarray, ratio: float) -> np.ndarray:
    judged = np.isfinite(later) & np.isfinite(first) & (first > 0)
    seen = judged & (later > 0)
    if seen.sum() < MIN_GROUP:
        return judged & (later < ratio / _GLASS * first)
    # The ratio cancels the size of the nucleus; but take whichever measure is the steadier.
    measures = [(*_usual(np.log(later[seen] / p[seen])), p) for p in (first, np.ones(len(first)))]
    if measures[0][0] < math.log(ratio / _GLASS):  # the usual cell is a lost one
        return judged & (later < _FALL * ratio * first)
    usual, spread, promise = min(measures, key=lambda measure: measure[1])
    return judged & (later < np.exp(usual + min(np.log(_FALL), -_FALL_SCORE * spread)) * promise)
