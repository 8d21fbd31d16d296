"""The cells that other markers show to be negative, or positive, for a marker.

A pair's cells are points in a plane, in which each marker is 0 at its background and 1 at its
first threshold. Angles run from the marker's axis (0) to the partner's (a right angle).
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol.ssc import LANDMARKS
from gpu_restore.compiled import CAN_CACHE
from gpu_restore.restore import alternatives, ssc
from gpu_restore.restore.curves import Controls, first_not_below
from gpu_restore.restore.pair_scores import FirstLook
from gpu_restore.restore.partners import Partners
from gpu_restore.threads import each

_BINS, _AT_ONCE = 255, 1024
_SOFT_EDGE = 0.2  # radians over which a cell passes from one side of a split to the other
Plane = tuple[np.ndarray, np.ndarray, tuple[float, ...]]  # two markers' values, and their scaling


class Pair(NamedTuple):
    seen: FirstLook
    marker: int
    partner: int

    def plane(self) -> Plane:
        seen, i, j = self
        scaling = seen.levels[i], 1 / seen.spans[i], seen.levels[j], 1 / seen.spans[j]
        return seen.columns[i], seen.columns[j], scaling


def find_splits(pairs: list[Pair], method: str, backend: Backend) -> np.ndarray:
    """For each pair, the angle that parts the marker's own cells from the partner's.

    Each marker's bright cells get half of the landmarks, so the mix of cells does not move it.
    """
    if not pairs:
        return np.empty(0)
    angles = np.empty(
        (len(pairs), 2, (LANDMARKS if method == "ssc" else alternatives.LANDMARKS) // 2)
    )

    def find_landmarks(number: int) -> None:
        pair, (own, partners) = pairs[number], angles[number]
        _quantiles(pair.plane(), pair.seen.bright[pair.marker], own)
        _quantiles(pair.plane(), pair.seen.bright[pair.partner], partners)

    each(find_landmarks, range(len(pairs)), 4 * pairs[0].seen.usual_bright)
    landmarks = np.sort(angles.reshape(len(pairs), -1))
    if method == "ssc":
        return ssc.split_angles(landmarks, backend)
    return alternatives.nmf(landmarks) if method == "nmf" else alternatives.gmm(landmarks)


def gather_controls(
    seen: FirstLook, chosen: list[Partners], splits: dict[tuple[int, int], float]
) -> Controls:
    """Count every marker's controls along its curve."""
    values = seen.curves.values
    slots = (
        max((len(group) for own in chosen for group in (own.exclusive, own.subsets)), default=0)
        or 1
    )
    counts = np.zeros((4, len(values), slots, values.shape[1]))
    partners, negative, subsets, unused = counts

    def count(i: int) -> None:
        for slot, j in enumerate(chosen[i].exclusive):
            plane, rows = Pair(seen, i, j).plane(), seen.bright[j]
            _count(plane, rows, splits[i, j], values[i], partners[i, slot], negative[i, slot])
            # Squared, since a small share of a large group already weighs as much as all of it.
            counts[:2, i, slot] *= chosen[i].trust[slot] ** 2
        for slot, j in enumerate(chosen[i].subsets):
            plane, rows = Pair(seen, i, j).plane(), seen.bright[j]
            _count(plane, rows, 0.0, values[i], subsets[i, slot], unused[i, slot])

    each(count, range(len(chosen)), 10 * seen.usual_bright)
    return Controls(*counts[:3].cumsum(axis=-1))


class Border(NamedTuple):
    """Where a pair's negative control lies, in intensities; `docs/results.md` has the rule."""

    partner_above: float
    marker_up_to: float
    slope: float
    intercept: float

    @classmethod
    def of(cls, pair: Pair, split: float) -> "Border":
        (x0, y0), (x_span, y_span) = (
            a[list(pair[1:])].tolist() for a in (pair.seen.levels, pair.seen.spans)
        )
        slope = math.tan(min(split, math.pi / 2)) * y_span / x_span
        return cls(y0 + y_span, x0 + x_span, slope, y0 - slope * x0)

    def holds(self, marker: np.ndarray, partner: np.ndarray) -> np.ndarray:
        """Which cells are the partner's bright ones, and on its side of the split."""
        with np.errstate(invalid="ignore"):
            is_dim = (marker <= self.marker_up_to) | (
                partner > self.intercept + self.slope * marker
            )
            return is_dim & (partner > self.partner_above) & np.isfinite(marker + partner)


@njit(nogil=True, cache=CAN_CACHE, inline="always")
def _place(plane: Plane, row: int) -> tuple[float, float]:
    x, y, scaling = plane
    return (x[row] - scaling[0]) * scaling[1], (y[row] - scaling[2]) * scaling[3]


@njit(nogil=True, cache=CAN_CACHE, error_model="numpy")
def _quantiles(plane: Plane, rows: np.ndarray, out: np.ndarray) -> None:
    """Evenly spaced quantiles of the angles of those rows. With no rows, the marker's axis."""
    counts, total = np.zeros(_BINS), 0
    for row in rows:
        u, v = _place(plane, row)
        if math.isfinite(u + v):
            # The tangent of the angle from the diagonal; with both kept above 0 it is within -1..1.
            tangent = (max(v, 0.0) - max(u, 0.0)) / (max(v, 0.0) + max(u, 0.0))
            counts[min(int((tangent + 1) / 2 * _BINS), _BINS - 1)] += 1
            total += 1
    at, passed = 0, 0.0
    for k in range(len(out)):
        wanted = (k + 0.5) / len(out) * total
        while at < _BINS - 1 and passed + counts[at] < wanted:
            passed += counts[at]
            at += 1
        position = at + (wanted - passed) / max(counts[at], 1.0)
        out[k] = math.atan(2 * position / _BINS - 1) + math.pi / 4


@njit(nogil=True, cache=CAN_CACHE, error_model="numpy")
def _count(
    plane: Plane,
    rows: np.ndarray,
    split: float,
    values: np.ndarray,
    every: np.ndarray,
    kept: np.ndarray,
) -> None:
    """Add the partner's cells to `every`, and those on its side of the split to `kept`.

    A cell counts in full from twice the partner's threshold. One that is dim in the marker is
    always kept: a split has to fall somewhere even if the marker is absent.
    """
    sine, cosine = math.sin(split), math.cos(split)
    # A step for many cells before the next, so that the processor can work on several at once.
    for start in range(0, len(rows), _AT_ONCE):
        some = rows[start : start + _AT_ONCE]
        x, y = plane[0][some], plane[1][some]
        weights, shares = np.empty(len(some)), np.empty(len(some))
        for k in range(len(some)):
            u, v = _place((x, y, plane[2]), k)
            side = 0.5 + (v * cosine - u * sine) / math.sqrt(u * u + v * v) / _SOFT_EDGE
            weights[k] = min(v - 1, 1.0)
            shares[k] = min(max(side, 2 - u, 0.0), 1.0) if u > 1 else 1.0
        for k, point in enumerate(first_not_below(values, x)):
            if math.isfinite(x[k]):
                every[point] += weights[k]
                kept[point] += weights[k] * shares[k]
