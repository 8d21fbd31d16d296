"""Choose the markers whose positive cells can be another marker's negative control."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.lineages import exclusive
from gpu_restore.restore.survey import Survey

MOST_PARTNERS = 5


class Choice(NamedTuple):
    partners: list[int]
    absent: list[str]  # partners that were given or known, but have no positive cells here


def choose_partners(survey: Survey, pairs: Mapping[str, Sequence[str]]) -> list[Choice]:
    """For each marker: the user's partners, else the best known ones, else the data's."""
    names = [marker.name for marker in survey.markers]
    present = {marker.name: j for j, marker in enumerate(survey.markers) if marker.own.present}
    apart = _apart(survey)
    choices = []
    for i, marker in enumerate(names):
        if pairs.get(marker):
            wanted = [name for name in dict.fromkeys(pairs[marker]) if name != marker]
            usable = [present[name] for name in wanted if name in present]
            choices.append(Choice(usable, [name for name in wanted if name not in present]))
            continue
        ranked = [j for j in np.argsort(-survey.ratios[i], kind="stable").tolist() if j != i]
        ranked = [j for j in ranked if names[j] in present]
        usable = [j for j in ranked if exclusive(marker, names[j])] or [
            j for j in ranked if exclusive(marker, names[j]) is None and apart[i, j]
        ]
        wanted = [] if usable else [n for n in (*names, *survey.failures) if exclusive(marker, n)]
        choices.append(Choice(usable[:MOST_PARTNERS], wanted))
    return choices


def _apart(survey: Survey) -> np.ndarray:
    """[i, j]: the data show that cells bright in j shun i.

    A high ratio of singular values does not show it, since any two sparse markers have one.
    """
    bright = np.diag(survey.bright)
    cells = np.array([marker.own.cells for marker in survey.markers])
    chance = bright[:, None] * bright / cells[:, None]
    rarer = (survey.bright < chance / 2) & (chance - survey.bright > 3 * np.sqrt(chance))
    # Where nearly all cells are positive, the few negative ones pass for strays.
    return rarer | (survey.dim > bright / 2)
