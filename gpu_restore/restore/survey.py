"""All markers of a sample side by side, and the scores of all their pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpu_restore.restore.profile import profile
from gpu_restore.restore.readings import Reading, doubt_double_positives, ignore_debris, read_floors
from gpu_restore.restore.subsets import read_subsets
from gpu_restore.restore.zeros import lost_zeros

_CHUNK = 1 << 13  # cells whose markers are held in float64 at one time


@dataclass(frozen=True)
class Survey:
    failures: dict[str, str]  # marker -> why it has no threshold
    markers: list[Reading]  # the others, which index the matrices
    ratios: np.ndarray  # [i, j]: the smaller singular value of the pair over the larger
    bright: np.ndarray  # [i, j]: cells bright in both
    dim: np.ndarray  # [i, j]: cells far below the background of i, and bright in j


def survey(names: Sequence[str], values: np.ndarray) -> Survey:
    columns = _transpose(values)
    for i, rows in lost_zeros(columns).items():
        columns[i, rows] = np.nan
    markers, failures = [], {}
    for name, column in zip(names, columns, strict=True):
        found = profile(column)
        if isinstance(found, str):
            failures[name] = found
        else:
            markers.append(Reading(name, column, found))
    read_floors(markers)
    ignore_debris(markers)
    read_subsets(markers)
    ratios, bright, dim = _compare(markers)
    doubt_double_positives(markers, bright)
    return Survey(failures, markers, ratios, bright, dim)


def _transpose(values: np.ndarray) -> np.ndarray:
    """A private copy with a row per marker. In pieces, so that both sides stay in the cache."""
    columns = np.empty(values.shape[::-1], np.float32 if values.dtype == np.float32 else float)
    for start in range(0, len(values), 1024):
        columns[:, start : start + 1024] = values[start : start + 1024].T
    return columns


def _compare(markers: list[Reading]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Score all pairs with one product, on signal above background: free of gain and offset."""
    count, columns = len(markers), [marker.column for marker in markers]
    profiles = [marker.own for marker in markers]
    levels = np.array([found.background.level for found in profiles])[:, None]
    spans = np.array([found.span for found in profiles])[:, None]
    limits = np.array([found.dim for found in profiles])[:, None]
    gram, bright, dim = np.zeros((3, count, count))
    for start in range(0, len(columns[0]) if columns else 0, _CHUNK):
        signal = np.array([column[start : start + _CHUNK] for column in columns], np.float64)
        below = ((signal < limits) & (signal != 0)).astype(np.float32)
        signal -= levels
        signal /= spans
        np.fmax(signal, 0, out=signal)
        signal[signal == np.inf] = 0
        above = (signal > 1).astype(np.float32)
        gram += signal @ signal.T
        bright += above @ above.T
        dim += below @ above.T
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-12))
    cosine = np.minimum(gram / lengths / lengths[:, None], 1)
    # Two columns of unit length have the squared singular values 1 + cosine and 1 - cosine.
    # Rounding hides the order in which the rows were summed.
    return np.sqrt((1 - cosine) / (1 + cosine)).round(6), bright, dim
