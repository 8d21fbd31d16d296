"""Notice tables whose values are no longer linear intensities."""

from collections.abc import Sequence

import numpy as np

_MIN_CELLS = 100
_LARGEST_LOG = 17  # log2 of the brightest 16-bit pixel, and a little more


def scale_warning(values: np.ndarray, markers: Sequence[str]) -> str | None:
    """Say so if most markers look z-scored or logged. Small linear values are ordinary."""
    scored, logged, judged = [], [], 0
    for name, column in zip(markers, values.T, strict=True):
        column = column[np.isfinite(column)].astype(np.float64)
        if len(column) < _MIN_CELLS or column.min() == column.max():
            continue
        judged += 1
        if abs(column.mean()) < 0.05 and abs(column.std() - 1) < 0.1:
            scored.append(name)
        elif _looks_logged(column):
            logged.append(name)
    for names, kind in ((scored, "z-scored"), (logged, "log-transformed")):
        if len(names) > 0.75 * judged:
            return (
                f"the values look {kind} ({', '.join(names[:3])}); "
                "RESTORE needs linear intensities, so give the raw table"
            )
    return None


def _looks_logged(column: np.ndarray) -> bool:
    # Logs of camera counts are small, and a hundredfold signal is under three times its background.
    if column.max() > 2 * _LARGEST_LOG:  # the usual case, told without sorting
        return False
    low, high = np.quantile(column[column != 0], [0.05, 0.999])
    return bool(low > 1 and high < _LARGEST_LOG and high < 3 * low)
