"""Choose the markers whose bright cells are another marker's controls."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from gpu_restore.markers.lineages import exclusive, implies
from gpu_restore.restore.first_look import FirstLook
from gpu_restore.restore.inputs import Pairs

MOST_PARTNERS = 5
# A partner needs this many bright cells, and this share of all: an absent one's tail has fewer.
_FEWEST_CELLS, _LEAST_SHARE = 3, 0.0005
_SHUNS = 3.5  # standard errors by which a partner from the data must lack the marker


class Partners(NamedTuple):
    exclusive: list[int]  # their cells are negative for the marker
    absent: list[str]  # exclusive partners that were given or known, but have no bright cells here
    is_known: bool  # or else the data chose them


@lru_cache(64)
def relations(names: tuple[str, ...]) -> tuple[np.ndarray, ...]:
    """[i, j]: j is known to exclude i; nothing is known of that; j's cells are a subset of i's."""
    said = [exclusive(a, b) if a != b else False for a in names for b in names]
    subset = [implies(b, a) for a in names for b in names]
    found = [[s is True for s in said], [s is None for s in said], subset]
    return tuple(np.array(found, bool).reshape(3, len(names), len(names)))


def is_enough(positive: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return positive >= np.maximum(_FEWEST_CELLS, _LEAST_SHARE * cells)


def choose_partners(seen: FirstLook, ratios: np.ndarray, pairs: Pairs) -> list[Partners]:
    """For each marker: the user's partners, else the best known ones, else the data's."""
    weights, names = (seen.signal - 1).clip(0, 1), seen.names
    sizes = weights.sum(axis=1)
    is_present = is_enough(sizes, seen.curves.cells[:, 0])
    # A high ratio of singular values shows no exclusion alone, since any two sparse markers have
    # one. So a partner from the data must also be dimmer in the marker than other cells are.
    capped = np.minimum(seen.signal, 1)
    lack = capped.mean(axis=1, keepdims=True) * sizes - capped @ weights.T
    shuns = lack > _SHUNS * capped.std(axis=1, keepdims=True) * np.sqrt(sizes)
    excludes, is_unknown, _ = relations(tuple(names))

    def choose(i: int) -> Partners:
        order = np.lexsort((names, -ratios[i]))  # sparse markers often tie, at a ratio of 1
        if given := [name for name in dict.fromkeys(pairs.get(names[i], ())) if name != names[i]]:
            usable = [names.index(n) for n in given if n in names and is_present[names.index(n)]]
            return Partners(usable, [n for n in given if n not in [names[j] for j in usable]], True)
        if known := order[(excludes[i] & is_present)[order]].tolist():
            return Partners(known[:MOST_PARTNERS], [], True)
        found = order[(is_unknown[i] & shuns[i] & is_present)[order]][:MOST_PARTNERS].tolist()
        absent = [] if found else [names[j] for j in np.flatnonzero(excludes[i])]
        return Partners(found, absent, False)

    return [choose(i) for i in range(len(names))]
