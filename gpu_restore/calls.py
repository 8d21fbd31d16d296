"""What it means for a cell to be positive. Every count, export and picture asks here."""

import numpy as np

# In place of a gate's threshold: this sample keeps its automatic one, even if the marker has a gate
# for every sample or a carried one; and, in a correction, the gate is taken away.
AUTOMATIC, REMOVED = "automatic", "removed"
# In place of `carry`, in a gate for every sample: its number multiplies each one's background.
BACKGROUND = "background"
IGNORED = "ignored region"  # under `Excluded`, for a cell that the user has left out
IMPOSSIBLE = "impossible: "  # begins a threshold's note on calls that no tissue has


def is_positive(normalized: np.ndarray) -> np.ndarray:
    """Whether a value, divided by its threshold, is above that threshold."""
    return (normalized > 1) & (normalized < np.inf)


def in_float32(normalized: np.ndarray) -> np.ndarray:
    """In half the memory, and with the same calls: none is rounded down to its threshold."""
    if normalized.dtype == np.float32:
        return normalized
    with np.errstate(over="ignore"):
        single = normalized.astype(np.float32, order="F")
    if (is_level := single == 1).any():
        single[is_level & (normalized > 1)] += np.finfo(np.float32).eps
    return single


def calls(normalized: np.ndarray) -> np.ndarray:
    """1 for positive and 0 for negative; NaN where there is no threshold or no value."""
    return np.where(np.isfinite(normalized), is_positive(normalized), np.float32(np.nan))
