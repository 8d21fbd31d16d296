"""A marker's values in one sample, in a few hundred bytes whatever the number of cells."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from gpu_restore.report.packing import raster

# Only the sorted values at a few hundred ranks are stored. Neighbouring ranks are at most 1/320 of
# the cells apart. Towards the bright end a gap holds at most a quarter of the cells above it, so
# the page can work out the positive share at any threshold closely, even for a rare marker.
_INTERVALS, _TAIL_GROWTH = 320, 1.25
_COARSEST_STEP = 2.0**-13
_LEVELS = 7  # shades of a density plot; as many again for the negative control


@dataclass(frozen=True)
class Distribution:
    """The axis is logarithmic above the cofactor and linear below, to have room for zero."""

    cofactor: float
    low: float  # this and the next: the ends of the axis
    high: float
    cells: int
    quantiles: np.ndarray  # the sorted values at `kept_ranks(cells)`, on the axis

    @classmethod
    def of(cls, values: np.ndarray, threshold: float) -> "Distribution | None":
        ordered = np.sort(values)
        ordered = ordered[ordered.searchsorted(-np.inf, "right") : ordered.searchsorted(np.inf)]
        if not len(ordered):
            return None
        ranks = kept_ranks(len(ordered))
        kept = ordered[ranks].astype(float)
        anchor = threshold
        if not np.isfinite(threshold):
            anchor = np.median(np.abs(kept[kept != 0])) if kept.any() else 1.0
        cofactor = float(f"{anchor / 5:.3g}")
        quantiles = np.arcsinh(kept / cofactor)
        # A few stray cells must not squeeze the rest into a corner.
        ends = np.interp(np.array([0.002, 0.9998]) * (len(ordered) - 1), ranks, quantiles)
        shown = [*ends, np.arcsinh(anchor / cofactor)]
        margin = 0.05 * np.ptp(shown) or 1.0
        low, high = (round(float(end), 5) for end in (min(shown) - margin, max(shown) + margin))
        return cls(cofactor, low, max(high, low + 1e-4), len(ordered), quantiles)

    def bins(self, values: np.ndarray, count: int) -> np.ndarray:
        """Each value's bin; the end bins take what lies beyond them, and -1 what is missing."""
        place = (np.arcsinh(values / self.cofactor) - self.low) * (count / (self.high - self.low))
        return np.where(np.isfinite(values), place.clip(0, count - 1), -1).astype(np.int16)

    def content(self) -> dict[str, Any]:
        """The quantiles as small whole steps, finer where the values crowd together."""
        # Half a gap in the most crowded part. Four gaps are averaged, as one may be tiny by chance.
        gaps = (self.quantiles[4:] - self.quantiles[:-4]) / 4
        step = (gaps[gaps > 0] / 2).min(initial=_COARSEST_STEP)
        step = 2.0 ** max(np.floor(np.log2(step)), -30)
        # Rounded down, so cells that equal a threshold stay negative.
        steps = np.diff(np.floor(self.quantiles / step).astype(np.int64), prepend=0)
        axis = [self.cofactor, self.low, self.high]
        return {"axis": axis, "cells": self.cells, "step": float(step), "steps": steps.tolist()}


@lru_cache(maxsize=8)
def kept_ranks(cells: int) -> np.ndarray:
    even = np.linspace(0, cells - 1, _INTERVALS + 1)
    reach = max(1.0, cells / _INTERVALS / (_TAIL_GROWTH - 1))
    tail = _TAIL_GROWTH ** np.arange(np.log(reach) / np.log(_TAIL_GROWTH))
    ranks = np.concatenate([even, cells - 1 - tail, tail[::4]]).clip(0, cells - 1)
    return np.unique(np.rint(ranks).astype(np.int64))


def rank_steps(found: Iterable[Distribution]) -> dict[int, list[int]]:
    """By number of cells: the gaps between its `kept_ranks`, as the page adds them up."""
    return {d.cells: np.diff(kept_ranks(d.cells), prepend=0).tolist() for d in found}


def density(x: np.ndarray, y: np.ndarray, control: np.ndarray, side: int) -> dict[str, Any]:
    """Two markers' bins as a grid: 0 for empty, 1 to 7 by count, 8 to 14 if mostly control.

    `control` holds row numbers.
    """
    counts, controls = _count(x, y, side), _count(x[control], y[control], side)
    shade = np.log(np.maximum(counts, 1)) / np.log(counts.max(initial=16))
    codes = 1 + np.rint(shade * (_LEVELS - 1)) + _LEVELS * (2 * controls >= counts)
    return raster(np.where(counts > 0, codes, 0))


def _count(x: np.ndarray, y: np.ndarray, side: int) -> np.ndarray:
    places = (y.astype(np.intp) * side + x)[(x >= 0) & (y >= 0)]
    return np.bincount(places, minlength=side * side).reshape(side, side)
