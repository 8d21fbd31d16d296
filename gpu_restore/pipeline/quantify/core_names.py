"""Refuse a gate for a core that an array cannot have, before hours go into measuring it."""

import re
from functools import partial

import numpy as np

from gpu_restore.cells.structure import BIN, find_structure
from gpu_restore.errors import InputError
from gpu_restore.executor.executor import Executor
from gpu_restore.inputs.images import Slide
from gpu_restore.inputs.sampling import may_belong
from gpu_restore.steps.gates import Gates
from gpu_restore.tma.cores import find_cores
from gpu_restore.tma.grid import core_name, core_place
from gpu_restore.window import Window, tiles

_SIDE, _SQUARE = 1024, 4 * BIN


def check_core_names(slide: Slide, slides: list[str], gates: Gates, executor: Executor) -> None:
    """Cores get their names from the cells. A quick look at the pixels tells the grid's size.

    That look may miss a faint row or column, so one more of each is allowed.
    """
    # Of the slides `a` and `a_2`, the sample `a_2_B1` is the second's.
    longer = [other for other in slides if len(other) > len(slide.name)]
    typed = [g.sample for g in gates.rows if not any(may_belong(g.sample, s) for s in longer)]
    own = {
        name: core_place(re.sub(r"^[\W_]+", "", name[len(slide.name) :]))
        for name in typed
        if may_belong(name, slide.name)
    }
    if not own:
        return
    windows = list(tiles(slide.image.shape, (_SIDE, _SIDE)))
    y, x = np.hstack(executor.distribute(partial(_tissue_points, slide), windows))
    places = [core_place(core.name) or (0, 0) for core in find_cores(x, y, slide.image.shape)]
    last = np.max(places, axis=0).tolist() if places else None
    for name, place in own.items():
        if place is None or (last and np.subtract(place, last).max() > 1):
            raise InputError(
                f"{gates.where}: unknown sample {name!r}; the cores of {slide.name} look to be "
                f"{slide.name}_A1 to {slide.name}_{core_name(*(last or (0, 0)))}. Mend it, or "
                "run without the gates first."
            )


def _tissue_points(slide: Slide, window: Window) -> np.ndarray:
    """Rows of y and x: a point in each small square that holds tissue, to stand in for a cell."""
    pixels = (slide.mask or slide.image).read([slide.nuclear], window)[0]
    if min(window.shape) < _SQUARE:
        return np.empty((2, 0))
    tissue = pixels[::BIN, ::BIN] > 0 if slide.mask else find_structure(np.nan_to_num(pixels))[1]
    points = np.array(np.nonzero(tissue)) * BIN
    _, firsts = np.unique(np.dot((_SIDE, 1), points // _SQUARE), return_index=True)
    return points[:, firsts] + [[window.y0], [window.x0]]
