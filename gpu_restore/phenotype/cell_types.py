"""Name one sample's cells by a table of rules, allowing for spill-over and for doubt."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends.protocol import Map
from gpu_restore.calls import in_float32
from gpu_restore.markers.lineages import habits_of
from gpu_restore.phenotype.built_in import is_parenchymal
from gpu_restore.phenotype.evidence import OverNucleus, Seen, own_percent, touching
from gpu_restore.phenotype.lines import name_by_lines
from gpu_restore.phenotype.rules import AMBIGUOUS, UNKNOWN, Line, deepest, lines_for
from gpu_restore.phenotype.tally import impossible_pairs

_MOSTLY_OWN = 80  # percent of a signal
_OF_A_LINE = 0.3  # the strength of a weighed type beside a plain rule: that of a middling call


class Named(NamedTuple):
    codes: np.ndarray  # each cell's place in `Naming.names`
    is_own: np.ndarray  # cells by markers: positive, and not by spill-over
    is_parenchymal: np.ndarray | None  # None without a marker of such cells


@dataclass(frozen=True)
class Naming:
    rules: pd.DataFrame  # parent, name, then a word or "" for each marker

    @cached_property
    def names(self) -> list[str]:
        """Every name that the rules can give."""
        return list(dict.fromkeys([*self.rules["name"], AMBIGUOUS, UNKNOWN]))

    @cached_property
    def markers(self) -> list[str]:
        """The markers that some rule uses."""
        return sorted(m for m in self.rules.columns[2:] if (self.rules[m] != "").any())

    def _lines(self, gated: Collection[str]) -> list[Line]:
        """The lines for a sample. Their columns count only those of `markers` that are `gated`."""
        return lines_for(self.rules, [marker for marker in self.markers if marker in gated])

    def possible(self, gated: Collection[str]) -> list[str]:
        """The names that a sample with thresholds for only these markers can get."""
        rules = (line[-1] for line in self._lines(gated))
        shown = {rule.name for rule in rules if rule.signs or not rule.is_weighed}
        return [name for name in self.names if name in {*shown, AMBIGUOUS, UNKNOWN}]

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
    ) -> Named:
        """The first four arrays go by `markers`. `over_nucleus` is emptied, to free its memory."""
        normalized = in_float32(normalized)
        near, own = touching(xy, each), np.empty(normalized.shape, np.uint8, order="F")
        floors = np.nan_to_num(backgrounds / thresholds, nan=0.5).clip(0, 0.9).astype(np.float32)

        def look(m: int) -> bool:
            means = (over_nucleus or {}).pop(markers[m], None)
            inner = None if means is None else means / np.float32(thresholds[m])
            around = None if habits_of(markers[m]).is_nuclear else near  # nuclei do not touch
            own[:, m] = own_percent(normalized[:, m], floors[m], around, inner)
            return bool(np.isfinite(normalized[:, m]).any())

        gated = {markers[m]: m for m, has in enumerate(each(look, range(len(markers)))) if has}
        lines = self._lines(gated)
        columns = [gated[marker] for marker in self.markers if marker in gated]
        signals = np.empty((len(normalized), len(columns)), np.float32, order="F")

        def above_floor(place: int) -> None:
            values, floor = normalized[:, columns[place]], floors[columns[place]]
            signals[:, place] = (values.clip(-1e9, 1e9) - floor) / (1 - floor)
            signals[np.isinf(values), place] = np.nan

        list(each(above_floor, range(len(columns))))
        # A threshold below the background is passed by negative cells, so that says little.
        trusts = (1 - np.nan_to_num(doubts) / 2) / np.fmax(backgrounds / thresholds, 1)
        is_given = np.isnan(doubts) & np.isfinite(backgrounds)  # a bare number has neither
        of_markers = (column[columns] for column in (doubts, trusts, is_given))
        codes = self._codes(lines, Seen(signals, own[:, columns], *of_markers), each)

        # A marker that the cell's type rules out is spill-over wherever a touching cell has more.
        least = np.zeros((len(self.names), len(markers)), np.uint8)
        pairs = impossible_pairs(tuple(markers))
        in_nests = np.zeros(len(self.names), bool)
        for line in lines:
            code = self.names.index(line[-1].name)
            by_rule = [[columns[place] for place in rule.signs] for rule in line]
            for signs in filter(None, by_rule):
                least[code, pairs[signs].all(axis=0)] = _MOSTLY_OWN
                in_nests[code] |= any(is_parenchymal(markers[m]) for m in signs)
            least[code, [m for signs in by_rule for m in signs]] = 0
        is_own = own > least.T.take(codes, axis=1).T
        if in_nests.any():
            return Named(codes, is_own, in_nests[codes])
        nested = [m for marker, m in gated.items() if is_parenchymal(marker)]  # rules may lack them
        return Named(codes, is_own, np.logical_or.reduce(is_own.T[nested]) if nested else None)

    def _codes(self, lines: list[Line], seen: Seen, each: Map) -> np.ndarray:
        """Lines are weighed first. Each of their types is then one more marker for plain rules."""
        rules, unknown = [*dict.fromkeys(line[-1] for line in lines)], self.names.index(UNKNOWN)
        parts = (tuple(r for r in line if r.is_weighed) for line in lines if line[-1].is_weighed)
        codes = np.full(len(seen.own), unknown, np.int16)
        if weighed := list(dict.fromkeys(parts)):
            codes = name_by_lines(weighed, self.names, seen, each)
        if not any(rule.is_strict for rule in rules):
            return codes
        strengths = list(each(seen.strength, range(len(seen.doubts))))
        for i, rule in enumerate(rules):
            if rule.is_weighed:
                below = [self.names.index(line[-1].name) for line in weighed if rule in line]
                rules[i] = rule._replace(positive=rule.positive | {len(strengths)})
                strengths.append(np.isin(codes, below) * np.float32(_OF_A_LINE))
        by_cell = np.reshape(strengths, (len(strengths), len(codes))).T
        found = deepest(rules, self.names, by_cell, each)
        return np.where((found == unknown) & (codes == self.names.index(AMBIGUOUS)), codes, found)
