"""Whole images through the tile functions, as the pipeline does it."""

import numpy as np

from gpu_restore.backends import get_backend
from gpu_restore.cells.segment import segment_tile
from gpu_restore.cells.survey import survey
from gpu_restore.window import Window, tiles

CPU = get_backend("numpy")


def recipe_of(image, backend=CPU, **sizes):
    return survey(lambda window: image[window.slices], image.shape, backend, **sizes)


def stitch(shape, tile, backend, cells_of):
    """Cell and nucleus labels, numbered by seed, from `cells_of(core)`."""
    named, nucleus = np.full(shape, -1, np.int64), np.zeros(shape, bool)
    for core in tiles(shape, tile or shape):
        codes, seeds = map(backend.device.to_host, cells_of(core))
        assert (codes.dtype, codes.shape, seeds.dtype) == (np.uint32, core.shape, np.int64)
        assert np.array_equal(np.unique(codes[codes > 0] >> 1), np.arange(len(seeds)) + 1)
        assert len(set(seeds)) == len(seeds) and (seeds >= 0).all()
        named[core.slices], nucleus[core.slices] = np.append(-1, seeds)[codes >> 1], codes & 1
    cells = np.searchsorted(np.union1d(named, [-1]), named)
    return cells, cells * nucleus


def segment(image, recipe=None, tile=None, backend=CPU):
    recipe = recipe or recipe_of(image, backend)

    def cells_of(core: Window):
        window = core.grow(recipe.halo, image.shape)
        return segment_tile(image[window.slices], window, core, recipe, backend)

    return stitch(image.shape, tile, backend, cells_of)
