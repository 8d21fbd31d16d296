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
    names = survey.markers
    present = {name: j for j, name in enumerate(names) if survey.profiles[j].present}
    apart = _apart(survey)
    choices = []
    for i, marker in enumerate(names):
        if pairs.get(marker):
            given = [name for name in dict.fromkeys(pairs[marker]) if name != marker]
            absent = [name for name in given if name not in present]
            choices.append(Choice([present[name] for name in given if name in present], absent))
            continue
        ranked = [j for j in np.argsort(-survey.ratios[i], kind="stable").tolist() if j != i]
        verdicts = {j: exclusive(marker, names[j]) for j in ranked}
        known = [j for j in ranked if verdicts[j]]
        usable = [j for j in known if names[j] in present] or [
            j for j in ranked if verdicts[j] is None and apart[i, j] and names[j] in present
        ]
        absent = (
            []
            if usable
            else [names[j] for j in known]
            + [name for name in survey.failures if exclusive(marker, name)]
        )
        choices.append(Choice(usable[:MOST_PARTNERS], absent))
    return choices


def _apart(survey: Survey) -> np.ndarray:
    """[i, j]: the data show that cells bright in j shun i.

    A high ratio of singular values does not show it, since any two sparse markers have one.
    """
    bright = np.diag(survey.bright)
    cells = np.array([found.cells for found in survey.profiles])
    chance = bright[:, None] * bright / cells[:, None]
    rarer = (survey.bright < chance / 2) & (chance - survey.bright > 3 * np.sqrt(chance))
    # Where nearly all cells are positive, the few negative ones pass for strays.
    return rarer | (survey.dim > bright / 2)
