"""Between label images and codes.

Within one tile the cells are numbered 1, 2, 3 and so on: their local numbers. A pixel's code is
twice its cell's local number, plus one if it is in the nucleus; 0 is outside every cell. So one
uint32 image holds both cells and nuclei, and its codes can index a short table.

Images stay on the backend. The short lists that go with them are NumPy's.
"""

from typing import Protocol

import numpy as np

from gpu_restore.backends.protocol import Array


class LabelOps(Protocol):
    def compact(self, mask: Array) -> tuple[Array, np.ndarray]:
        """A tile of a user's mask as codes, and the sorted ids that the local numbers stand for."""

    def final_labels(self, codes: Array, ids: np.ndarray) -> tuple[Array, Array]:
        """The uint32 label images of cells and of nuclei, where local `i` becomes `ids[i - 1]`."""

    def crop(
        self, codes: Array, parts: list[tuple[slice, slice]], count: int
    ) -> list[tuple[Array, np.ndarray]]:
        """Each of the parts that make up a tile, numbered afresh; and which of its cells it has."""

    def renumber(self, codes: Array, numbers: np.ndarray) -> Array:
        """The codes with local `i` changed to `numbers[i - 1]`."""
