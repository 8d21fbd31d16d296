"""Name cells from their positive calls, by a tree of marker rules in scimap's layout."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError

ROOT, UNKNOWN = "all", "Unknown"


class _Rule(NamedTuple):
    """Each list holds column numbers."""

    parent: str
    name: str
    positive: list[int]
    negative: list[int]
    any_positive: list[int]
    any_negative: list[int]

    @property
    def conditions(self) -> int:
        either = bool(self.any_positive) + bool(self.any_negative)
        return len(self.positive) + len(self.negative) + either

    def fits(self, calls: np.ndarray) -> np.ndarray:
        fits = (calls[:, self.positive] == 1).all(axis=1)
        fits &= (calls[:, self.negative] == 0).all(axis=1)
        if self.any_positive:
            fits &= (calls[:, self.any_positive] == 1).any(axis=1)
        if self.any_negative:
            fits &= (calls[:, self.any_negative] == 0).any(axis=1)
        return fits


def apply_rules(
    positive: np.ndarray, markers: Sequence[str], rules: pd.DataFrame
) -> pd.Categorical:
    """The deepest type that each cell fits, going down from the root; else Unknown.

    `positive` is cells by markers: 1, 0, or NaN for no call, which meets no condition. Of sibling
    rules that a cell fits, the one with the most conditions wins, and then the earliest.
    """
    parsed = [_parse(row, markers) for row in rules.to_dict("records")]
    names = list(dict.fromkeys([*(rule.name for rule in parsed), UNKNOWN]))
    codes = np.full(len(positive), names.index(UNKNOWN))
    parsed.sort(key=lambda rule: -rule.conditions)
    pending: list[tuple[tuple[str, ...], np.ndarray]] = [((ROOT,), np.arange(len(positive)))]
    while pending:
        lineage, cells = pending.pop()
        children = [rule for rule in parsed if rule.parent == lineage[-1]]
        if not children:
            continue
        calls, free = positive[cells], np.ones(len(cells), bool)
        for rule in children:
            if rule.name in lineage:
                raise InputError(f"The cell type {rule.name!r} descends from itself; rename one.")
            taken = free & rule.fits(calls)
            free &= ~taken
            codes[cells[taken]] = names.index(rule.name)
            if taken.any():
                pending.append(((*lineage, rule.name), cells[taken]))
    return pd.Categorical.from_codes(codes, categories=names)


def _parse(row: dict, markers: Sequence[str]) -> _Rule:
    parent, name = row.pop("parent"), row.pop("name")
    columns: dict[str, list[int]] = defaultdict(list)
    for marker, word in row.items():
        if word:
            columns[word].append(list(markers).index(marker))
    positive, negative = columns["pos"] + columns["allpos"], columns["neg"] + columns["allneg"]
    return _Rule(parent, name, positive, negative, columns["anypos"], columns["anyneg"])
