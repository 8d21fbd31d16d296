"""Cell tables of tumour nests in stroma, with each cell's true zone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

_STEP = 2.0  # µm, of the map on which the nests are drawn
_MARKERS = {"Epithelial": ["PanCK"], "Stromal": ["aSMA"], "Macrophage": ["CD45", "CD68"]}
_MARKERS |= {"CD8 T": ["CD45", "CD3", "CD8"]}


class Nests(NamedTuple):
    cells: pd.DataFrame  # positions in µm, and intensities
    types: np.ndarray
    is_in_nest: np.ndarray
    areas: np.ndarray  # of the nests and of the stroma, in mm²


def simulate_nests(
    seed: int,
    *,
    side: float = 800,
    grain: float = 60,
    cover: float = 0.4,
    t_cells: tuple[float, float] = (0.06, 0.15),
    densities: tuple[float, float] = (6000, 5000),
) -> Nests:
    """Nests are the peaks of noise that is smoothed over `grain` µm, and `cover` a round core.

    `t_cells` (shares) and `densities` (cells in a mm²) are for the nests, then for the stroma.
    Cells lie at random, which is harder than real tissue, where they keep their distance.
    """
    rng, squares = np.random.default_rng(seed), round(side / _STEP)
    noise = ndimage.gaussian_filter(rng.normal(size=(squares, squares)), grain / _STEP, mode="wrap")
    tissue = np.hypot(*(np.indices(noise.shape) - (squares - 1) / 2)) < squares / 2
    nests = tissue & (noise > np.quantile(noise[tissue], 1 - cover))
    expected = np.where(nests, *densities) * tissue * _STEP**2 / 1e6
    places = np.repeat(np.arange(noise.size), rng.poisson(expected).ravel())
    xy = (np.c_[np.divmod(places, squares)] + rng.random((len(places), 2))) * _STEP
    is_in_nest, lot = nests.ravel()[places], rng.random(len(places))
    types = np.select(
        [lot < np.where(is_in_nest, *t_cells), lot > 0.92, is_in_nest | (lot > 0.9)],
        ["CD8 T", "Macrophage", "Epithelial"],
        "Stromal",
    )
    cells = pd.DataFrame(xy, columns=["X_centroid", "Y_centroid"])
    for marker in dict.fromkeys(marker for own in _MARKERS.values() for marker in own):
        has = np.isin(types, [name for name, own in _MARKERS.items() if marker in own])
        cells[marker] = 100 * rng.lognormal(0, 0.25, len(xy)) * np.where(has, 10, 1)
    areas = np.array([nests.sum(), tissue.sum() - nests.sum()]) * _STEP**2 / 1e6
    return Nests(cells, types, is_in_nest, areas)
