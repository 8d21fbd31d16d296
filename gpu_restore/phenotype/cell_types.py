"""Name cells by a tree of marker rules in scimap's layout, settling conflicts by the evidence."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError
from gpu_restore.phenotype.evidence import OverNucleus, strength_of, touching
from gpu_restore.window import blocks

ROOT, AMBIGUOUS, UNKNOWN = "all", "Ambiguous", "Unknown"
_CLEAR_LEAD = 1.05  # of the best type's evidence over the next one's
_STRONG, _LEAD_OVER_STRONG = 0.45, 2.0  # a next one too strong for spill-over or noise needs more
_BLOCK = 1 << 16  # cells
_FEW = 20  # cells, to steady a share of few


class _Rule(NamedTuple):
    """Each set holds column numbers."""

    parent: str
    name: str
    positive: frozenset[int]
    negative: frozenset[int]
    any_positive: frozenset[int]
    any_negative: frozenset[int]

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

    def passes_all_to(self, children: list["_Rule"], has: frozenset[int]) -> bool:
        """Whether every cell that fits it fits a child too, as when FOXP3 alone shows T cells."""
        ways = [self.positive | {m} for m in self.any_positive & has] or [self.positive]
        simple = [c for c in children if not c.negative and not c.any_negative]
        return all(
            any(c.positive <= way and (not c.any_positive or c.any_positive & way) for c in simple)
            for way in ways
        )

    def narrows(self, other: "_Rule") -> bool:
        """Whether it asks all that the other does, and more."""
        asks_as_much = self.positive >= other.positive and self.negative >= other.negative
        for all_of, any_of, theirs in (
            (self.positive, self.any_positive, other.any_positive),
            (self.negative, self.any_negative, other.any_negative),
        ):
            asks_as_much &= not theirs or any_of == theirs or bool(all_of & theirs)
        return asks_as_much and self[2:] != other[2:]


@dataclass(frozen=True)
class Naming:
    rules: pd.DataFrame  # parent, name, then a word or "" for each marker
    _by_panel: dict[frozenset[int], list[_Rule]] = field(default_factory=dict, compare=False)

    @cached_property
    def names(self) -> list[str]:
        """Every name that the rules can give."""
        return list(dict.fromkeys([*self.rules["name"], AMBIGUOUS, UNKNOWN]))

    @cached_property
    def markers(self) -> list[str]:
        """Those that the rules speak of."""
        return [marker for marker in self.rules.columns[2:] if (self.rules[marker] != "").any()]

    def _parsed(self, has: frozenset[int]) -> list[_Rule]:
        if has not in self._by_panel:
            self._by_panel[has] = _parse(self.rules, self.markers, has)
        return self._by_panel[has]

    def possible(self, gated: Collection[str]) -> list[str]:
        """The names that a sample with thresholds for only these markers can get."""
        has = frozenset(i for i, marker in enumerate(self.markers) if marker in gated)
        parsed = self._parsed(has)
        shown, names = _lineages(parsed, has), {AMBIGUOUS, UNKNOWN}
        for lineage in shown:
            children = [
                r for r in parsed if r.parent == lineage[-1] and (*lineage, r.name) in shown
            ]
            own = (rule for rule in parsed if rule[:2] == lineage[-2:])
            if not all(rule.passes_all_to(children, has) for rule in own):
                names.add(lineage[-1])
        return [name for name in self.names if name in names]

    def name(
        self,
        markers: list[str],
        normalized: np.ndarray,
        thresholds: np.ndarray,
        backgrounds: np.ndarray,
        doubts: np.ndarray,
        xy: np.ndarray | None = None,
        over_nucleus: OverNucleus | None = None,
        each: Map = map,
    ) -> np.ndarray:
        """The place in `names` of each of one sample's cells.

        The first four arrays go by `markers`.
        """
        if not self.markers or not len(normalized):
            return np.full(len(normalized), self.names.index(UNKNOWN), np.int16)
        near = touching(xy, each)
        strengths = np.empty((len(normalized), len(self.markers)), np.float32, order="F")

        def weigh(column: int) -> None:
            if self.markers[column] not in markers:  # a folder's rules may outlast a marker
                strengths[:, column] = np.nan
                return
            m = markers.index(self.markers[column])
            means = (over_nucleus or {}).get(markers[m])
            inner = None if means is None else means / thresholds[m]
            floor = backgrounds[m] / thresholds[m]
            strengths[:, column] = strength_of(normalized[:, m], floor, doubts[m], near, inner)

        list(each(weigh, range(len(self.markers))))
        return self.by_strengths(strengths, each)

    def by_strengths(self, strengths: np.ndarray, each: Map = map) -> np.ndarray:
        """The deepest type that each cell fits, going down from the root.

        `strengths` is cells by `self.markers`: above 0 for positive, 0 for negative, and NaN for no
        call, which meets no condition. The order of the rules changes nothing.
        """
        has = frozenset(np.flatnonzero(~np.isnan(strengths).all(axis=0)).tolist())
        parsed = self._parsed(has)
        shown, strengths = _lineages(parsed, has), np.asfortranarray(strengths)
        codes = np.full(len(strengths), self.names.index(UNKNOWN), np.int16)
        pending: list[tuple[tuple[str, ...], np.ndarray]] = [((ROOT,), np.arange(len(strengths)))]
        while pending:
            lineage, cells = pending.pop()
            children = [rule for rule in parsed if rule.parent == lineage[-1]]
            if children and len(cells):
                for name, won in _settle(children, strengths, cells, each).items():
                    if name == AMBIGUOUS or (*lineage, name) in shown:
                        codes[cells[won]] = self.names.index(name)
                    pending.append(((*lineage, name), cells[won]))
        return codes


def _lineages(parsed: list[_Rule], has: frozenset[int]) -> set[tuple[str, ...]]:
    """The ways from the root to each type that a sample with only those markers can show."""
    found: set[tuple[str, ...]] = set()
    pending: list[tuple[_Rule, ...]] = [()]
    while pending:
        above = pending.pop()
        lineage = (ROOT, *(rule.name for rule in above))
        for rule in (rule for rule in parsed if rule.parent == lineage[-1]):
            if rule.name in lineage:
                raise InputError(f"The cell type {rule.name!r} descends from itself; rename one.")
            if rule.positive | rule.negative <= has and all(s & has for s in rule[4:] if s):
                pending.append((*above, rule))
                # Without CD3 a CD8 cell is still a T cell, but no CD4 cell is known to be one.
                own = (*lineage, rule.name)
                theirs = set().union(
                    *(r.positive | r.any_positive for r in parsed if r.name not in own)
                )
                if all(signs & has for a in above if (signs := a.any_positive - theirs)):
                    found.add(own)
    return found


def _evidence(
    rivals: list[_Rule], names: list[str], strengths: np.ndarray, cells: np.ndarray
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
    rivals: list[_Rule], strengths: np.ndarray, cells: np.ndarray, each: Map
) -> dict[str, np.ndarray]:
    """Which of the cells each of some sibling types gets, and which are ambiguous."""
    names = sorted({rule.name for rule in rivals})
    parts = (cells[some] for some in blocks(len(cells), _BLOCK))
    evidence = np.hstack([*each(partial(_evidence, rivals, names, strengths), parts)])
    fits = evidence >= 0
    counts = fits.sum(axis=0, dtype=np.int16)
    won = fits & (counts == 1)
    (torn,) = np.nonzero(counts > 1)
    # A type that also fits most of its rivals' cells is badly gated, and its word counts for less.
    shared = fits[:, torn].sum(axis=1)
    rivals_cells = np.count_nonzero(counts) - np.array([*map(np.count_nonzero, won)])
    trust = (1 - shared / (rivals_cells + _FEW)) ** 0.5
    scores = np.where(fits[:, torn], evidence[:, torn] * trust[:, None], 0)
    ordered = np.sort(np.vstack([scores, np.zeros(len(torn))]), axis=0)
    best, second = ordered[-1], ordered[-2]
    is_clear = best > second * np.where(second > _STRONG, _LEAD_OVER_STRONG, _CLEAR_LEAD)
    won[scores.argmax(axis=0)[is_clear], torn[is_clear]] = True
    settled = dict(zip(names, won, strict=True))
    return settled | {AMBIGUOUS: settled.get(AMBIGUOUS, False) | ((counts > 1) & ~won.any(axis=0))}


def _parse(rules: pd.DataFrame, markers: Sequence[str], has: frozenset[int]) -> list[_Rule]:
    """For a sample that `has` those markers."""
    parsed, place = [], {marker: i for i, marker in enumerate(markers)}
    for parent, name, *words in rules.to_numpy().tolist():
        said: dict[str, set[int]] = defaultdict(set)
        for marker, word in zip(rules.columns[2:], words, strict=True):
            if word:
                said[word.removeprefix("all")].add(place[marker])
        said["neg"] |= said["notpos"] & has
        parsed.append(
            _Rule(parent, name, *(frozenset(said[w]) for w in ("pos", "neg", "anypos", "anyneg")))
        )
    return parsed
