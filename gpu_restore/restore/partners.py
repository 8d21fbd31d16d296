"""Choose the markers whose bright cells are another marker's controls."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpu_restore.lineages import exclusive, implies, recognize
from gpu_restore.restore.curves import ramp
from gpu_restore.restore.pair_scores import FirstLook
from gpu_restore.threads import each

MOST_PARTNERS = 5
# A partner needs this many bright cells, and this share of all: an absent one's tail has fewer.
_FEWEST_CELLS, _LEAST_SHARE = 3, 0.0005


class Partners(NamedTuple):
    exclusive: list[int]  # their cells are negative for the marker
    subsets: list[int]  # their cells are positive for it
    absent: list[str]  # exclusive partners that were given or known, but have no bright cells here
    trust: list[float]  # in each exclusive partner, up to 1; less for one that the data barely show


def choose_partners(seen: FirstLook, pairs: Mapping[str, Sequence[str]]) -> list[Partners]:
    """For each marker: the user's partners, else the best known ones, else the data's."""
    names = seen.markers
    has_cells = np.array(
        each(partial(is_present, seen), range(len(names)), seen.usual_bright), bool
    )
    present = {names[j]: j for j in np.flatnonzero(has_cells).tolist()}
    known = {j for j, name in enumerate(names) if recognize(name)}

    def choose(i: int) -> Partners:
        marker, order = names[i], np.argsort(-seen.ratios[i], kind="stable")
        ranked = order[has_cells[order] & (order != i)].tolist()
        related = [j for j in ranked if j in known] if i in known else []
        trust: dict[int, float] = {}
        if pairs.get(marker):
            wanted = [name for name in dict.fromkeys(pairs[marker]) if name != marker]
            usable = [present[name] for name in wanted if name in present]
        else:
            usable = [j for j in related if exclusive(marker, names[j])][:MOST_PARTNERS]
            if not usable:
                unknown = (j for j in ranked if exclusive(marker, names[j]) is None)
                trust = {j: _depletion(seen, i, j) for j in islice(unknown, 2 * MOST_PARTNERS)}
                usable = [j for j in trust if trust[j] > 0][:MOST_PARTNERS]
            others = (*names, *seen.unusable) if i in known and not usable else ()
            wanted = [name for name in others if exclusive(marker, name)]
        subsets = [j for j in related if implies(names[j], marker) and j not in usable]
        absent = [name for name in wanted if name not in present]
        return Partners(usable, subsets, absent, [trust.get(j, 1.0) for j in usable])

    return each(choose, range(len(names)), seen.usual_bright)


def is_present(seen: FirstLook, j: int) -> bool:
    """Whether a marker has enough bright cells, each counting in full from twice its threshold."""
    heights = (seen.columns[j][seen.bright[j]] - seen.levels[j]) / seen.spans[j]
    needed = max(_FEWEST_CELLS, _LEAST_SHARE * seen.curves.cells[j, 0])
    return bool(np.minimum(heights - 1, 1).sum() >= needed)


def _depletion(seen: FirstLook, marker: int, partner: int) -> float:
    """From 0 to 1, how surely the partner's cells rank lower in the marker than other cells.

    A high ratio of singular values does not show it, since any two sparse markers have one.
    """
    values = seen.columns[marker][seen.bright[partner]]
    values = values[np.isfinite(values)]
    points, below = seen.curves.values[marker], seen.curves.below[marker]
    middle_ranks = (below - np.diff(below, prepend=0) / 2) / below[-1]
    lower = (0.5 - middle_ranks[points.searchsorted(values)]).sum() / max(len(values), 1) ** 0.5
    return float(ramp(lower, 1, 1.5))  # by chance it varies by about 0.3
