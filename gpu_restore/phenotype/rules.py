"""A tree of marker rules in scimap's layout, and how the evidence settles conflicts in it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError
from gpu_restore.window import blocks

ROOT, AMBIGUOUS, UNKNOWN = "all", "Ambiguous", "Unknown"
_CLEAR_LEAD = 1.05  # of the best type's evidence over the next one's
_STRONG, _LEAD_OVER_STRONG = 0.45, 2.0  # a next one too strong for spill-over or noise needs more
_STRICT = ("pos", "neg", "anypos", "anyneg")
_BLOCK = 1 << 16  # cells


class Rule(NamedTuple):
    """Each set holds column numbers."""

    parent: str
    name: str
    positive: frozenset[int]
    negative: frozenset[int] = frozenset()
    any_positive: frozenset[int] = frozenset()
    any_negative: frozenset[int] = frozenset()
    in_line: frozenset[int] = frozenset()
    within: frozenset[int] = frozenset()
    is_weighed: bool = False  # by `lines.py`: it has such words, though the sample may lack them

    @property
    def signs(self) -> frozenset[int]:
        return self.positive | self.any_positive | self.in_line | self.within

    @property
    def is_strict(self) -> bool:
        return bool(self.positive or self.any_positive or self.any_negative) or not self.is_weighed

    def evidence(self, strengths: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """For each of those cells: -1 if it does not fit, else how strongly it does."""
        fits, parts = np.ones(len(rows), bool), [strengths[rows, c] for c in sorted(self.positive)]
        for column in self.negative:
            fits &= strengths[rows, column] == 0
        if self.any_negative:
            fits &= np.any([strengths[rows, c] == 0 for c in self.any_negative], axis=0)
        if self.any_positive:
            best = second = np.zeros(len(rows), np.float32)
            for column in self.any_positive:
                own = np.fmax(strengths[rows, column], 0)
                best, second = np.maximum(best, own), np.maximum(second, np.minimum(best, own))
            parts.append(best + second / 2)
        for part in parts:
            fits &= part > 0
        return np.where(fits, sum(parts) / max(1, len(parts)), np.float32(-1))

    def narrows(self, other: "Rule") -> bool:
        """Whether it asks all that the other does, and more."""
        asks_as_much = self.positive >= other.positive and self.negative >= other.negative
        for all_of, any_of, theirs in (
            (self.positive, self.any_positive, other.any_positive),
            (self.negative, self.any_negative, other.any_negative),
        ):
            asks_as_much &= not theirs or any_of == theirs or bool(all_of & theirs)
        return asks_as_much and self[2:] != other[2:]


Line = tuple[Rule, ...]  # from a child of the root down to some type


def lines_for(rules: pd.DataFrame, markers: Sequence[str]) -> list[Line]:
    """The lines that a sample with only these markers can show, parents before their children."""
    rows: dict[str, list[tuple[str, dict[str, set[str]]]]] = defaultdict(list)
    for parent, name, *words in sorted(rules.to_numpy().tolist(), key=lambda row: row[1]):
        said: dict[str, set[str]] = defaultdict(set)
        for marker, word in zip(rules.columns[2:], words, strict=True):
            said[word.removeprefix("all")].add(marker)
        said["neg"] |= said["notpos"].intersection(markers)
        rows[parent].append((name, said))

    def under(above: tuple[str, ...]) -> tuple[list[Line], set[str]]:
        """The lines below the last type of `above`, and the markers that their types weigh."""
        lines, weighed = list[Line](), set[str]()
        for name, said in rows[above[-1]]:
            if name in above:
                raise InputError(f"The cell type {name!r} descends from itself; rename one.")
            (below, theirs), own = under((*above, name)), said["linepos"] | said["withinpos"]
            weighed |= own | theirs
            kept = [said[w] for w in _STRICT] + [said[w] - theirs for w in ("linepos", "withinpos")]
            places = [frozenset(markers.index(m) for m in some if m in markers) for some in kept]
            rule = Rule(above[-1], name, *places, bool(own))  # type: ignore[arg-type, call-arg]
            is_met = len(places[0] | places[1]) == len(kept[0] | kept[1])
            is_met &= all(places[i] or not kept[i] for i in (2, 3))
            if own and not rule.signs:  # its subtypes' markers have to show it
                below = [line for line in below if line[0].in_line or not line[0].within]
                is_met &= any(line[0].is_weighed for line in below)
            if is_met:
                lines += [(rule, *line) for line in [(), *below]]
        return lines, weighed

    return under((ROOT,))[0]


def deepest(rules: list[Rule], names: list[str], strengths: np.ndarray, each: Map) -> np.ndarray:
    """The place in `names` of the deepest type that each cell fits, whatever the rules' order.

    `strengths` is cells by markers: above 0 for positive, 0 for negative, and NaN for no call,
    which meets no condition.
    """
    codes = np.full(len(strengths), names.index(UNKNOWN), np.int16)
    pending = [(ROOT, np.arange(len(strengths)))]
    while pending:
        parent, cells = pending.pop()
        if (children := [rule for rule in rules if rule.parent == parent]) and len(cells):
            for name, won in _settle(children, strengths, cells, each).items():
                codes[cells[won]] = names.index(name)
                pending.append((name, cells[won]))
    return codes


def _evidence(
    rivals: list[Rule], names: list[str], strengths: np.ndarray, cells: np.ndarray
) -> np.ndarray:
    """Types by cells. A rule gives way wherever a narrower one fits."""
    by_rule = [rule.evidence(strengths, cells) for rule in rivals]
    evidence = np.full((len(names), len(cells)), -1, np.float32)
    for rule, found in zip(rivals, by_rule, strict=True):
        for other, theirs in zip(rivals, by_rule, strict=True):
            if other.narrows(rule) and not rule.narrows(other):
                found = np.where(theirs < 0, found, np.float32(-1))
        row = evidence[names.index(rule.name)]
        np.maximum(row, found, out=row)
    return evidence


def _settle(
    rivals: list[Rule], strengths: np.ndarray, cells: np.ndarray, each: Map
) -> dict[str, np.ndarray]:
    """Which of the cells each of some sibling types gets, and which are ambiguous."""
    names = sorted({rule.name for rule in rivals})
    parts = (cells[some] for some in blocks(len(cells), _BLOCK))
    evidence = np.hstack([*each(partial(_evidence, rivals, names, strengths), parts)])
    fits = evidence >= 0
    counts = fits.sum(axis=0, dtype=np.int16)
    won = fits & (counts == 1)
    (torn,) = np.nonzero(counts > 1)
    # A type that also fits nearly all its rivals' cells is badly gated, and counts for little.
    shared = fits[:, torn].sum(axis=1)
    rivals_cells = np.count_nonzero(counts) - np.array([*map(np.count_nonzero, won)])
    trust = 1 - (shared / (rivals_cells + 2)) ** 16
    scores = np.where(fits[:, torn], evidence[:, torn] * trust[:, None], 0)
    ordered = np.sort(np.vstack([scores, np.zeros(len(torn))]), axis=0)
    best, second = ordered[-1], ordered[-2]
    is_clear = best > second * np.where(second > _STRONG, _LEAD_OVER_STRONG, _CLEAR_LEAD)
    won[scores.argmax(axis=0)[is_clear], torn[is_clear]] = True
    settled = dict(zip(names, won, strict=True))
    return settled | {AMBIGUOUS: settled.get(AMBIGUOUS, False) | ((counts > 1) & ~won.any(axis=0))}
