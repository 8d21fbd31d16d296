"""Types by the support of their whole line: a Treg is also a CD4 T cell, a T cell and immune.

Support is about log2 of a signal: above 0 for a positive cell, -1 halfway down to the background.
"""

from typing import NamedTuple

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.phenotype.evidence import Seen
from gpu_restore.phenotype.resemblance import most_alike
from gpu_restore.phenotype.rules import ROOT, UNKNOWN, Line, Rule, deepest
from gpu_restore.restore import representative
from gpu_restore.restore.curves import ramp
from gpu_restore.window import blocks

_NONE = -3.0  # the support of a cell at the background
_LEEWAY = 1.5  # how far an automatic threshold may be off, besides its doubt; a gate has none
_FEW = 10  # cells
_AS_STRENGTH = 0.1  # so that only the brightest support is too strong for a rival to outweigh
_BLOCK = 1 << 17  # cells; so that a large sample needs little room, and uses every thread

_Agreements = dict[Line, np.ndarray | None]


class _Support(NamedTuple):
    total: np.ndarray  # for a type, or for one below it
    upward: np.ndarray  # as much of that as may speak for the parent
    leeway: float
    doubt: float


def name_by_lines(lines: list[Line], names: list[str], seen: Seen, each: Map) -> np.ndarray:
    """Each cell's place in `names`."""
    children = {line: [c for c in lines if c[:-1] == line] for line in [(), *lines]}
    count, agreements = len(seen.own), _Agreements()
    totals, may_be = np.empty((len(lines), count), np.float32), np.empty((len(names), count), bool)

    def supports(rows: slice | np.ndarray) -> dict[Line, _Support]:
        by_marker = [_weighed(seen, rows, column) for column in range(len(seen.doubts))]
        found = dict[Line, _Support]()
        for line in lines[::-1]:
            below = [found[child] for child in children[line]]
            found[line] = _support(line, below, by_marker, seen, agreements)
        return found

    def fill(rows: slice) -> None:
        found = supports(rows)
        may_be[:, rows] = _open_types(lines, children, found, names)
        totals[:, rows] = [found[line].total for line in lines]
        for parent, rivals in children.items():
            if len(parent) > 1 and parent[-1].signs and sum(bool(c[-1].signs) for c in rivals) > 1:
                for child in rivals:  # a T cell is more likely a dim CD4 or CD8 one than neither
                    totals[lines.index(child), rows] += found[child].leeway / 2
        totals[:, rows] = (totals[:, rows] * _AS_STRENGTH).clip(0)

    if count > _BLOCK:  # all blocks must go by the same agreements, which the first call settles
        supports(np.sort(representative(seen.signals, _BLOCK)))
    list(each(fill, blocks(count, _BLOCK)))
    paths = ([ROOT, *(rule.name for rule in line)] for line in lines)
    rules = [Rule(path[-2], path[-1], frozenset([i])) for i, path in enumerate(paths)]
    return most_alike(seen.signals, seen.own, deepest(rules, names, totals.T, each), may_be, each)


def _weighed(seen: Seen, rows: slice | np.ndarray, column: int) -> np.ndarray:
    """One marker's support in those cells."""
    level = np.log2(np.fmax(seen.signals[rows, column], 2**_NONE))
    above = np.flatnonzero(level > 0)
    own = seen.own[rows, column][above]
    level[above] = 2 * np.tanh(level[above] / 2) * own * (seen.trusts[column] / 100)
    return level


def _open_types(
    lines: list[Line],
    children: dict[Line, list[Line]],
    found: dict[Line, _Support],
    names: list[str],
) -> np.ndarray:
    """Types by cells: those that a cell would have with its thresholds moved by their leeway."""
    cells = len(found[lines[0]].total)
    may_be = np.zeros((len(names), cells), bool)
    is_within: dict[Line, np.ndarray] = {(): np.ones(cells, bool)}
    for line in lines:
        is_within[line] = is_within[line[:-1]] & (found[line].total > -found[line].leeway)
    for line, is_open in is_within.items():
        for child in children[line]:
            is_open = is_open & (found[child].total <= found[child].leeway)
        may_be[names.index(line[-1].name if line else UNKNOWN)] |= is_open
    return may_be


def _support(
    line: Line,
    below: list[_Support],
    by_marker: list[np.ndarray],
    seen: Seen,
    known: _Agreements,
) -> _Support:
    def any_of(columns: frozenset[int]) -> np.ndarray:
        best = second = np.full(len(by_marker[0]), _NONE, np.float32)
        for each in map(by_marker.__getitem__, columns):
            best, second = np.maximum(best, each), np.maximum(second, np.minimum(best, each))
        return best + second.clip(0) / 2

    rule, total, doubts = line[-1], any_of(line[-1].signs), seen.doubts
    theirs = np.maximum.reduce([any_of(frozenset()), *(child.upward for child in below)])
    doubt = np.nan_to_num(doubts[list(rule.signs)]).min(initial=1)
    leeway = np.nan_to_num(_LEEWAY + doubts[list(rule.signs)]).max(initial=0)
    if rule.signs and below and line not in known:
        # CD45 may be too dim to see on whole lineages, wherever its gate is.
        is_given = len(line) > 1 and bool(seen.is_given[list(rule.signs)].all())
        known[line] = _agreements(total, doubt, below, is_given)
    if not rule.signs:
        total, leeway = theirs, max(child.leeway for child in below)
        doubt = min(child.doubt for child in below)
    elif (agreements := known.get(line)) is not None:
        lift = np.max([c.upward * a for c, a in zip(below, agreements, strict=True)], axis=0)
        is_lifted = (total > -leeway) & (lift > -total / 3)
        if len(line) == 1 and leeway:  # CD45 may be too dim to see on some immune cells
            is_lifted = lift > 0
        total = np.where(total > 0, total + theirs.clip(0), np.where(is_lifted, lift, total))
    elif below:
        total = np.maximum(total, theirs) + np.minimum(total, theirs).clip(0)
    for column in rule.negative:
        total[by_marker[column] > 0] = _NONE
    upward = np.minimum(total, any_of(rule.in_line)) if rule.within else total
    return _Support(total, upward, leeway, doubt)


def _agreements(
    parent: np.ndarray, doubt: float, below: list[_Support], is_given: bool
) -> np.ndarray | None:
    """From 0 to 1: whether each subtype's cells have more of the parent's marker than others have.

    None if that marker's stain has not worked, so that the subtypes must do without it. A gate that
    `is_given` by the user is never overruled.
    """
    members = np.array([child.upward > 0 for child in below])
    positives = np.count_nonzero(parent > 0)
    others = parent[~np.any(members, axis=0)]
    raised = min(0, np.quantile(others, 0.8)) if len(others) else 0
    sizes, is_raised = np.count_nonzero(members, axis=1), parent > raised
    positive = np.count_nonzero(members & (parent > 0), axis=1)
    high = np.count_nonzero(members & is_raised, axis=1)
    # A bad gate is as often passed without the parent's marker as with it.
    chance = (sizes - high) / max(1, (~is_raised).sum()) * is_raised.sum()
    agreements = ramp(1 - chance / (high + 1), 0.25, 0.75).astype(np.float32)
    is_weak = ((agreements == 1) & (sizes > positives)).any()
    is_absent = positives < np.clip(len(parent) / 50, 3, _FEW)
    surest = np.min([child.doubt for child in below], where=sizes >= _FEW, initial=1)
    # One subtype whose cells mostly have the marker proves that it works, whatever else is wrong.
    is_proven = is_given or (positive > sizes / 2 + 1).any()
    return agreements if is_proven or not (is_weak or is_absent or doubt > surest + 0.2) else None
