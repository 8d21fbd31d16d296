"""A background that rises steadily from one side of a sample to the other.

Only the dim cells of each small area are looked at, so a change in the mix of cells hardly shows.
A nest of positive cells does, but as a step, which fits no plane. One marker may truly rise across
a tumour, so only a gradient that unrelated channels share is taken for an artefact.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpu_restore.markers.channel import Channel
from gpu_restore.qc.biology import is_the_light

_AREA_CELLS, _MOST_ACROSS = 30, 12
_LEAST_RISE = 1.3  # from side to side; ordinary tissue has less, and thresholds bear it
_OWN_CLEAR, _SHARED_CLEAR = 9.0, 4.0  # the rise, in scatters of the areas round the plane
_ALIKE = 3.0  # slopes that differ by fewer scatters are taken for the same


class Gradients(NamedTuple):
    """A row for each channel. The background at a place is `level * (1 + slope @ place)`."""

    slopes: np.ndarray  # for x and y; zeros where a channel does not follow a shared gradient
    levels: np.ndarray
    is_gain: np.ndarray  # the noise rises with the background, as it does not if light was added
    is_suspect: np.ndarray  # it has a clear gradient of its own


def find_gradients(
    places: np.ndarray, values: np.ndarray, channels: Sequence[Channel]
) -> Gradients:
    """`places` are x and y, with 0 in the middle of the sample and 1 from side to side."""
    areas = _areas(places)
    (dim,) = _quantiles(values[areas], 0.12)
    centres, count = places[areas].mean(axis=1), values.shape[1]
    found = Gradients(
        np.zeros((count, 2)), np.ones(count), np.ones(count, bool), np.zeros(count, bool)
    )
    (usable,) = np.nonzero((dim > 0).all(axis=0))
    if not len(usable):
        return found
    levels, slopes, scatters = _planes(centres, dim[:, usable])

    def rise(slope: np.ndarray) -> np.ndarray:
        return np.ptp(centres @ slope.T, axis=0)

    def is_large(slope: np.ndarray) -> np.ndarray:
        return rise(slope) > 2 * (_LEAST_RISE - 1) / (_LEAST_RISE + 1)

    # The channels whose dim cells vary least say most about a gradient that all share.
    weights = scatters**-2 / (scatters**-2).sum()
    shared = np.quantile(slopes, 0.5, axis=0, weights=weights, method="inverted_cdf")
    is_alike = rise(slopes - shared) < _ALIKE * scatters
    is_clear = rise(shared) > _SHARED_CLEAR * scatters
    shows_it = is_clear & (rise(slopes - shared) < 0.5 * rise(shared))
    showing = [channels[i] for i in usable[shows_it]]
    is_shared = is_large(shared) and len(showing) >= 0.4 * len(usable) and is_the_light(showing)
    follows = is_shared & (is_alike | (rise(slopes - shared) < rise(slopes)))
    found.slopes[usable[follows]], found.levels[usable] = shared, levels
    left = slopes - found.slopes[usable]
    for i in np.flatnonzero(is_large(left) & (rise(left) > _OWN_CLEAR * scatters)):
        heights = dim[:, usable[i]] - levels[i] * (centres @ found.slopes[usable[i]])
        found.is_suspect[usable[i]] = _rises_throughout(centres, heights, left[i] * levels[i])
    if not follows.any():
        return found

    # How much of the background's rise its width has too: 1 for a gain, 0 for added light.
    levels = levels[follows]
    flat = values[:, usable[follows]] - levels * (places @ shared)[:, None]
    low, high = _quantiles(flat[areas], 0.05, 0.4)
    widening = _planes(centres, (high - low).clip(1e-3 * levels))[1]
    found.is_gain[:] = is_gain = np.median(widening @ shared) / (shared @ shared) > 0.5
    if is_gain:  # then it acts on the channels whose dim cells are zeros too
        found.slopes[np.setdiff1d(np.arange(count), usable)] = shared
    return found


def _areas(places: np.ndarray) -> np.ndarray:
    """The rows of the cells in each of some small areas, which hold equally many."""
    across = min(int(np.sqrt(len(places) / _AREA_CELLS)), _MOST_ACROSS)
    kept = np.linspace(0, len(places) - 1, len(places) // across**2 * across**2).astype(np.intp)
    strips = np.argsort(places[:, 0], kind="stable")[kept].reshape(across, -1)
    down = np.argsort(places[strips, 1], axis=1, kind="stable")
    return np.take_along_axis(strips, down, axis=1).reshape(across**2, -1)


def _quantiles(by_area: np.ndarray, *shares: float) -> list[np.ndarray]:
    ordered = np.sort(by_area, axis=1)
    return [ordered[:, round(share * by_area.shape[1])] for share in shares]


def _planes(centres: np.ndarray, heights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each column: the level, the slope and the relative scatter of a robust plane."""
    design = np.column_stack([np.ones(len(centres)), centres])
    usual = np.median(heights, axis=0)
    heights, fitted = heights / usual, np.ones(heights.shape)
    for _ in range(8):
        misses = np.abs(heights / fitted - 1)
        scatters = (1.48 * np.median(misses, axis=0)).clip(0.005)
        weighted = design.T * (1 / (1 + (misses / scatters / 2) ** 2) / fitted**2).T[:, None]
        targets = weighted @ heights.T[:, :, None]
        planes = np.linalg.solve(weighted @ design + 1e-9 * np.eye(3), targets)[:, :, 0]
        fitted = (design @ planes.T).clip(0.1)
    middle = planes[:, 0].clip(0.1)
    return middle * usual, planes[:, 1:] / middle[:, None], scatters


def _rises_throughout(centres: np.ndarray, heights: np.ndarray, slope: np.ndarray) -> bool:
    """Whether each quarter of the way has a good part of its rise, as the sides of a step lack."""
    expected = centres @ slope
    quarters = np.array_split(np.argsort(expected), 4)
    own, fitted = (np.diff([np.median(x[rows]) for rows in quarters]) for x in (heights, expected))
    return bool((own > 0.5 * fitted).all())
