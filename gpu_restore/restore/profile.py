"""A first look at a sample: each marker alone, then all pairs at once."""

from dataclasses import dataclass

import numpy as np

from gpu_restore.restore.background import Background, fit_background

MIN_CELLS = 100
_CHUNK = 1 << 14  # cells whose markers are held in float64 at one time


@dataclass(frozen=True)
class Profile:
    """One marker in one sample, judged without partners."""

    own: Background
    cells: int  # with a finite value
    bright: np.ndarray  # rows above the marker's own threshold
    brightest: np.ndarray  # the same, or its top rows where it has next to no positive cells

    def signal(self, values: np.ndarray) -> np.ndarray:
        """Free of gain and offset: 0 at the background's level and 1 at its threshold."""
        return (values.astype(np.float64) - self.own.level) / (self.own.threshold - self.own.level)


def profile(column: np.ndarray) -> Profile | str:
    """The marker's profile, or the reason that it can have no threshold."""
    finite = np.isfinite(column)
    ordered = np.sort(column[finite]).astype(np.float64, copy=False)
    if len(ordered) < MIN_CELLS:
        return f"too few cells: {len(ordered)}, and {MIN_CELLS} are needed"
    if ordered[0] == ordered[-1]:
        return "constant marker"
    if ordered[-1] <= 0:
        return "no value is above zero"
    own = fit_background(ordered)
    bright = np.flatnonzero(finite & (column > np.float64(own.threshold))).astype(np.int32)
    top = ordered[-max(10, len(ordered) // 200)]
    if top > own.threshold:
        return Profile(own, len(ordered), bright, bright)
    return Profile(own, len(ordered), bright, np.flatnonzero(finite & (column >= top)))


def compare_pairs(columns: np.ndarray, profiles: list[Profile]) -> tuple[np.ndarray, np.ndarray]:
    """For every pair: the ratio of its singular values, and the cells that are bright in both.

    The columns are signal above background, of unit length, so gains and offsets do not matter.
    """
    levels = np.array([[p.own.level] for p in profiles])
    spans = np.array([[p.own.threshold - p.own.level] for p in profiles])
    gram, both = np.zeros((2, len(profiles), len(profiles)))
    for start in range(0, columns.shape[1], _CHUNK):
        signal = (columns[:, start : start + _CHUNK] - levels) / spans
        np.fmax(signal, 0, out=signal)
        signal[signal == np.inf] = 0
        gram += signal @ signal.T
        bright = (signal > 1).astype(np.float32)
        both += bright @ bright.T
    lengths = np.sqrt(np.maximum(np.diag(gram), np.finfo(float).tiny))
    cosine = np.minimum(gram / lengths / lengths[:, None], 1)
    # The Gram matrix of two unit columns has the eigenvalues 1 + cosine and 1 - cosine.
    # Rounding hides the order in which the rows were summed.
    return np.sqrt((1 - cosine) / (1 + cosine)).round(6), both
