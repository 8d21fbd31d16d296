"""The paper's model of a cell's intensity: gain x (background + signal)."""

from collections.abc import Mapping, Sequence

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.simulation.panel import TYPE_NAMES, TYPES, Marker

BACKGROUND = 200.0  # a negative cell's typical level at gain 1, in camera counts
_DNA_SIGNAL = 20.0  # over the background
_SIGNAL_SPREAD = 0.25  # standard deviations of the logarithm, from cell to cell
_AUTOFLUORESCENCE_SPREAD = 0.1  # shared by all of a cell's channels
_NONSPECIFIC_SPREAD = 0.12


def type_counts(shares: Mapping[str, float], cells: int) -> np.ndarray:
    """How many cells each of TYPES gets. The shares are scaled to add up to 1."""
    if not set(shares) <= set(TYPE_NAMES):
        unknown = ", ".join(sorted(set(shares) - set(TYPE_NAMES)))
        raise InputError(f"No simulated cell type is called {unknown}; use {TYPE_NAMES}.")
    weights = np.array([shares.get(name, 0.0) for name in TYPE_NAMES])
    if not (weights.min() >= 0 and weights.sum() > 0):
        raise InputError("The shares of the cell types must be 0 or more, and not all 0.")
    ends = np.rint(np.cumsum(weights) / weights.sum() * cells).astype(np.int64)
    return np.diff(ends, prepend=0)


def stain(
    types: np.ndarray,
    markers: Sequence[Marker],
    signal_to_background: float | np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which cells are positive, their background and their signal: cells by channels, at gain 1.

    The first channel is DNA. The ratio is one number, or one for each of the other channels.
    """

    def scatter(spread: float, columns: int) -> np.ndarray:
        return np.exp(spread * rng.standard_normal((len(types), columns), np.float32))

    chances = np.array([[marker.chances.get(name, 0) for marker in markers] for name in TYPE_NAMES])
    positive = rng.random((len(types), len(markers))) < chances[types]
    background = BACKGROUND * scatter(_AUTOFLUORESCENCE_SPREAD, 1)
    background = background * scatter(_NONSPECIFIC_SPREAD, len(markers))
    signal = BACKGROUND * positive.astype(np.float32) * scatter(_SIGNAL_SPREAD, len(markers))
    signal[:, 0] *= _DNA_SIGNAL * np.array([kind.dna for kind in TYPES])[types]
    signal[:, 1:] *= signal_to_background
    return positive, background, signal
