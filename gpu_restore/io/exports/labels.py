"""From the pixels of a label image to the rows of its cell table."""

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.image import Image
from gpu_restore.window import Window, tiles

_PIXELS = 1024 * 1024


class RowsById:
    """Memory follows the number of cells, never the largest id."""

    def __init__(self, ids: np.ndarray) -> None:
        self._order = np.argsort(ids)
        self._sorted = ids[self._order].astype(np.uint64)

    def of(self, ids: np.ndarray, where: str) -> np.ndarray:
        ids = ids.astype(np.uint64)
        places = np.searchsorted(self._sorted, ids)
        if (places == len(self._sorted)).any() or (self._sorted[places] != ids).any():
            raise InputError(f"{where} does not match its cell table; run the slide again.")
        return self._order[places]


def label_windows(labels: Image) -> list[Window]:
    """Whole chunks, about a million pixels at a time, in raster order."""
    _, height, width = labels.chunks
    width *= max(1, 1024 // width)
    return list(tiles(labels.shape, (height * max(1, _PIXELS // (height * width)), width)))
