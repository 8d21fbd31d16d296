"""What it means for a cell to be positive. Every count, export and picture asks here."""

import numpy as np

# In place of a gate's threshold: this sample keeps its automatic one, even if the marker has a gate
# for every sample or a carried one; and, in a correction, the gate is taken away.
AUTOMATIC, REMOVED = "automatic", "removed"
IMPOSSIBLE = "impossible: "  # begins a threshold's note on calls that no tissue has


def is_positive(normalized: np.ndarray) -> np.ndarray:
    """Whether a value, divided by its threshold, is above that threshold."""
    return (normalized > 1) & (normalized < np.inf)


def calls(normalized: np.ndarray) -> np.ndarray:
    """1 for positive and 0 for negative; NaN where there is no threshold or no value."""
    return np.where(np.isfinite(normalized), is_positive(normalized), np.float32(np.nan))
