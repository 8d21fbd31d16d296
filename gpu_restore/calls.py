"""What it means for a cell to be positive."""

import numpy as np


def calls(normalized: np.ndarray) -> np.ndarray:
    """1 above the threshold and 0 below it; NaN where there is no threshold or no value."""
    return np.where(np.isfinite(normalized), normalized > 1, np.float32(np.nan))
