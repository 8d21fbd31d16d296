"""A plain look at each channel of a sample alone, and the SVD scores of all pairs of markers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array
from gpu_restore.restore.curves import Curves

FEWEST_VALUES = 8
_STEEPEST = 2.5  # times; the brightest 0.2% of real cells seldom outshine the top 1.2% by more
# Bright cells, which serve as other markers' controls, are clear of both noise and spill-over.
_NOISE_LEVELS, _NOISE_SPREADS, _SPILL = 0.12, 6, 0.12


@dataclass(frozen=True)
class FirstLook:
    """Of the channels that vary and reach above zero. Numbers are columns, a row for each."""

    places: np.ndarray  # among the channels that were given
    names: list[str]
    columns: np.ndarray
    curves: Curves
    level: np.ndarray  # of the background
    spread: np.ndarray
    height: np.ndarray  # of the brightest cells but a few, above the level
    span: np.ndarray  # from the level to where bright cells begin
    signal: np.ndarray  # by cell: the value above the level, in spans; 0 if below or missing
    bright: list[np.ndarray]  # the cells over one span


def first_look(names: Sequence[str], values: np.ndarray) -> tuple[FirstLook, Curves]:
    """Also the curves of all channels, whether they can be judged or not."""
    columns = np.array(values.T, float, order="C")
    columns[np.isinf(columns)] = np.nan
    every = Curves.of(columns)
    varies = every.values[:, -1] > every.values[:, 0].clip(0)
    places = np.flatnonzero(varies & (every.cells[:, 0] >= FEWEST_VALUES))
    columns, curves = columns[places], Curves(every.values[places], every.below[places])
    if not len(values):  # no channel is left, but NumPy would still warn of means over no cells
        columns = np.empty((0, 1))
    level, spread, _ = curves.background(curves.cells)
    off_floor = curves.cells - curves.below[:, :1]
    few = np.minimum([2, 5] + [0.002, 0.012] * curves.cells, off_floor * [0.25, 0.5])
    # Debris can be far brighter than any cell, so the very brightest count only up to a limit.
    tops = (curves.value_at(curves.cells - few) - level) * [1, _STEEPEST]
    height = np.maximum(tops.min(axis=1, keepdims=True), spread)
    span = np.maximum(_NOISE_LEVELS * np.abs(level) + _NOISE_SPREADS * spread, _SPILL * height)
    signal = np.fmax((columns - level) / span, 0).clip(max=3 * np.maximum(height / span, 1))
    bright = [np.flatnonzero(row > 1 + 1e-9) for row in signal]
    found = columns, curves, level, spread, height, span, signal, bright
    return FirstLook(places, [names[i] for i in places.tolist()], *found), every


def pair_scores(batch: Sequence[FirstLook], backend: Backend) -> list[np.ndarray]:
    """For each sample, [i, j]: the smaller singular value of a pair's signals over the larger.

    They come from one product for each sample, with one copy to the backend and one back.
    """
    device, shapes = backend.device, [seen.signal.shape for seen in batch]
    signals = _cut(
        device.to_device(np.concatenate([seen.signal.ravel() for seen in batch])), shapes
    )
    grams = device.to_host(device.xp.concatenate([(own @ own.T).ravel() for own in signals]))
    return [_ratios(gram) for gram in _cut(grams, [(markers, markers) for markers, _ in shapes])]


def _cut(flat: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
    edges = pairwise(accumulate(map(math.prod, shapes), initial=0))
    return [flat[a:b].reshape(shape) for (a, b), shape in zip(edges, shapes, strict=True)]


def _ratios(gram: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    cosine = np.minimum(gram / lengths / lengths[:, None], 1)
    # Two columns of unit length have the squared singular values 1 + cosine and 1 - cosine.
    # Rounding hides the order in which the cells were summed.
    return np.sqrt((1 - cosine) / (1 + cosine)).round(6)
