"""A pair's bright cells as angles, and the negative control on the partner's side of a split.

Each marker is scaled to be 0 at its background and 1 at its own threshold, which the mix of
cells does not move. Angles run from the marker's axis (0) to the partner's (a right angle).
"""

import math

import numpy as np
from numba import njit

from gpu_restore.backends import Backend
from gpu_restore.backends.protocol.ssc import LANDMARKS
from gpu_restore.restore import alternatives, ssc
from gpu_restore.restore.survey import Survey

_BINS = 255


def landmarks(survey: Survey, marker: int, partner: int, method: str) -> np.ndarray:
    """Evenly spaced quantiles of the angles of each marker's bright cells, sorted.

    Each marker gets half, so the split does not follow the sizes of the two populations.
    """
    angles = np.empty((2, (LANDMARKS if method == "ssc" else alternatives.LANDMARKS) // 2))
    sides = survey.markers[marker].own.brightest, survey.markers[partner].own.bright
    for rows, out in zip(sides, angles, strict=True):
        _quantiles(*_plane(survey, marker, partner), rows, np.zeros(_BINS), out)
    return np.sort(angles, axis=None)


def split_angles(angles: np.ndarray, method: str, backend: Backend) -> np.ndarray:
    """The angle that parts the two groups, for each row of landmarks."""
    if method == "ssc":
        return ssc.split_angles(angles, backend)
    return alternatives.nmf(angles) if method == "nmf" else alternatives.gmm(angles)


def control_rows(survey: Survey, marker: int, partner: int, split: float) -> np.ndarray:
    rows = survey.markers[partner].own.bright
    out = np.empty_like(rows)
    return out[: _beyond(*_plane(survey, marker, partner), rows, split, out)]


def _plane(survey: Survey, i: int, j: int) -> tuple[np.ndarray, np.ndarray, tuple[float, ...]]:
    first, second = survey.markers[i].own, survey.markers[j].own
    scaling = first.background.level, 1 / first.span, second.background.level, 1 / second.span
    return survey.markers[i].column, survey.markers[j].column, scaling


@njit(nogil=True, cache=True, error_model="numpy")
def _quantiles(
    x: np.ndarray,
    y: np.ndarray,
    scaling: tuple[float, ...],
    rows: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    bins, total = len(counts), 0
    for row in rows:
        u, v = (x[row] - scaling[0]) * scaling[1], (y[row] - scaling[2]) * scaling[3]
        # The tangent of the angle from the diagonal; with both kept above 0 it is within -1..1.
        u, v = max(u, 0.0), max(v, 0.0)
        tangent = (v - u) / (v + u)
        if abs(tangent) <= 1 and x[row] == x[row] and y[row] == y[row]:
            counts[min(int((tangent + 1) / 2 * bins), bins - 1)] += 1
            total += 1
    at, passed = 0, 0.0
    for k in range(len(out)):
        wanted = (k + 0.5) / len(out) * total
        while at < bins - 1 and passed + counts[at] < wanted:
            passed += counts[at]
            at += 1
        position = at + (wanted - passed) / max(counts[at], 1.0)
        out[k] = math.atan(2 * position / bins - 1) + math.pi / 4


@njit(nogil=True, cache=True, error_model="numpy")
def _beyond(
    x: np.ndarray,
    y: np.ndarray,
    scaling: tuple[float, ...],
    rows: np.ndarray,
    split: float,
    out: np.ndarray,
) -> int:
    # Cells within the marker's own background always stay. A split has to fall somewhere even
    # when the marker is absent, and would then trim the background itself.
    sine, cosine, count = math.sin(split), math.cos(split), 0
    for row in rows:
        u, v = (x[row] - scaling[0]) * scaling[1], (y[row] - scaling[2]) * scaling[3]
        out[count] = row
        count += (u <= 1) | (v * cosine > u * sine)
    return count
