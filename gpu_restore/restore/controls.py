"""The negative control of a pair: the partner's bright cells, less those that are the marker's.

A pair's cells are points in a plane, in which each marker is 0 at its background and 1 where its
bright cells begin. Angles run from the marker's axis (0) to the partner's (a right angle).
"""

import math
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.backends.compiled import kernel
from gpu_restore.backends.protocol.ssc import LANDMARKS
from gpu_restore.restore import alternatives, ssc
from gpu_restore.restore.first_look import FirstLook

_BINS = 255
_SOFT_EDGE = 0.2  # radians over which a cell passes from one side of a split to the other
Pair = tuple[FirstLook, int, int]  # a marker and its partner


def find_splits(pairs: list[Pair], method: str, backend: Backend) -> np.ndarray:
    """For each pair, the angle that parts the marker's own cells from the partner's.

    Each marker's bright cells get half of the landmarks, so the mix of cells does not move it.
    """
    count = LANDMARKS if method == "ssc" else alternatives.LANDMARKS
    angles = np.empty((len(pairs), 2, count // 2))
    for (seen, i, j), (own, partners) in zip(pairs, angles, strict=True):
        _quantiles(seen.signal[i], seen.signal[j], seen.bright[i], own)
        _quantiles(seen.signal[i], seen.signal[j], seen.bright[j], partners)
    landmarks = np.sort(angles.reshape(len(pairs), count))
    if method == "ssc" or not pairs:
        return ssc.split_angles(landmarks, backend)
    return alternatives.nmf(landmarks) if method == "nmf" else alternatives.gmm(landmarks)


class Border(NamedTuple):
    """Where a pair's negative control lies, in intensities; `docs/results.md` has the rule."""

    partner_above: float
    marker_up_to: float
    slope: float
    intercept: float

    @classmethod
    def of(cls, seen: FirstLook, i: int, j: int, split: float) -> "Border":
        x0, y0, x_span, y_span = (a.item(k) for a in (seen.level, seen.span) for k in (i, j))
        slope = math.tan(min(split, math.pi / 2)) * y_span / x_span
        return cls(y0 + y_span, x0 + x_span, slope, y0 - slope * x0)

    def holds(self, marker: np.ndarray, partner: np.ndarray) -> np.ndarray:
        """Which cells are the partner's bright ones, and on its side of the split."""
        with np.errstate(invalid="ignore"):
            is_beyond = partner > self.intercept + self.slope * marker
            is_dim = (marker <= self.marker_up_to) | is_beyond
            return is_dim & (partner > self.partner_above) & np.isfinite(marker + partner)


@kernel
def _quantiles(marker: np.ndarray, partner: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """Evenly spaced quantiles of the angles of those rows. With no rows, the marker's axis."""
    counts = np.zeros(_BINS)
    for row in rows:
        share = partner[row] / (partner[row] + marker[row])
        counts[min(int(share * _BINS), _BINS - 1)] += 1
    at, passed = 0, 0.0
    for k in range(len(out)):
        wanted = (k + 0.5) / len(out) * len(rows)
        while at < _BINS - 1 and passed + counts[at] < wanted:
            passed += counts[at]
            at += 1
        share = (at + (wanted - passed) / max(counts[at], 1.0)) / _BINS
        out[k] = math.atan2(share, 1 - share)


@kernel
def count_control(
    marker: np.ndarray,
    other: np.ndarray,
    rows: np.ndarray,
    split: float,
    bins: np.ndarray,
    out: np.ndarray,
) -> float:
    """Count another channel's bright cells by the marker's bins: all, and those on its own side.

    A cell counts in full from two spans, and one that is dim in the marker is always on that side.
    Returns how closely the marker follows the other channel in them, as light that leaks does.
    """
    sine, cosine = math.sin(split), math.cos(split)
    n = x = y = xx = yy = xy = 1e-9
    for row in rows:
        u, v = marker[row], other[row]
        weight = min(v - 1, 1.0)
        side = 0.5 + (v * cosine - u * sine) / math.sqrt(u * u + v * v) / _SOFT_EDGE
        out[0, bins[row]] += weight
        out[1, bins[row]] += weight * min(max(side, 2 - u, 0.0), 1.0)
        u, v = math.sqrt(u), math.sqrt(v)
        n, x, y, xx, yy, xy = n + 1, x + u, y + v, xx + u * u, yy + v * v, xy + u * v
    spreads = max(xx - x * x / n, 0.0) * max(yy - y * y / n, 0.0)
    return (xy - x * y / n) / math.sqrt(spreads + 1e-6) * n / (n + 10)
