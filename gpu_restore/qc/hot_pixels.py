"""Single pixels far brighter than their neighbours, as the detectors of IMC and MIBI make them.

Light, and a laser's spot, always reach several pixels, so no stain looks like this. The code works
on NumPy's and on CuPy's arrays.
"""

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.host import on_host

_LEAST_HEIGHT = 50  # counts above the neighbours; steinbock's own filter leaves lower ones
_OVER_SIGNAL, _OVER_NEIGHBOURS = 1.5, 4
_STEPS = [(y, x) for y in range(3) for x in range(3) if (y, x) != (1, 1)]


def hot_limit(plane: Array) -> float:
    """How far a pixel of this channel must stand out, from a sample of it."""
    sample = plane[: len(plane) // 4 * 4 : 4, : plane.shape[1] // 4 * 4]
    # Of two pixels side by side the dimmer is hardly ever hot.
    sound = on_host(np.minimum(sample[:, ::4], sample[:, 1::4])).ravel()
    sound = np.sort(sound[np.isfinite(sound)])
    bright = float(sound[int(0.998 * len(sound))]) if len(sound) else 0.0
    return max(_LEAST_HEIGHT, _OVER_SIGNAL * bright)


def find_hot(padded: Array, limit: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows and columns of hot pixels, and their neighbours' values to put in their place.

    `padded` has one more pixel on every side. A second hot pixel among the neighbours is allowed.
    """
    high = padded[1:-1, 1:-1] > limit
    (places,) = np.nonzero(high.ravel())  # far faster than along two axes
    if not len(places):
        return np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0)
    rows, columns = places // high.shape[1], places % high.shape[1]
    around = np.sort(on_host(np.stack([padded[rows + y, columns + x] for y, x in _STEPS])), axis=0)
    values, near = on_host(padded[rows + 1, columns + 1]).astype(float), around[-2].astype(float)
    is_hot = np.isfinite(values) & (values > near + limit) & (values > _OVER_NEIGHBOURS * near)
    return on_host(rows)[is_hot], on_host(columns)[is_hot], around[3][is_hot]
