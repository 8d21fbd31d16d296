"""A look at the slide before it is segmented: brightness, noise and nucleus size."""

from collections.abc import Callable

import numpy as np

from gpu_restore.backends.protocol import Backend
from gpu_restore.cells.recipe import Recipe
from gpu_restore.cells.segment import find_shapes
from gpu_restore.window import Window


def survey(
    read: Callable[[Window], np.ndarray],
    shape: tuple[int, int],
    backend: Backend,
    diameter: float | None = None,
    expand: int | None = None,
) -> Recipe:
    y, x = shape[0] // 2, shape[1] // 2
    pixels = np.nan_to_num(read(Window(y, y, x, x).grow(700, shape)).astype(np.float32))
    low, high = np.percentile(pixels, [1, 99.5]).tolist()
    gain = 8000 / (high - low) if high > low else 0.0
    size = diameter or 15.0
    whole = Window.whole(pixels.shape)
    for _ in range(0 if diameter else 3):
        found = find_shapes(
            pixels, whole, whole, recipe := Recipe(size, 0, low, gain, 600), backend
        )
        if found is not None:
            radii = backend.device.to_host(found.shapes)[:, 2:] / 256
            if radii.any():
                size = max(
                    4.0,
                    2 * recipe.step * float(np.median(np.sqrt((radii[radii.any(1)] ** 2).mean(1)))),
                )
    return Recipe(size, round(size / 5) if expand is None else expand, low, gain, 600)
