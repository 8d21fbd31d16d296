"""Compare groups of patients or samples. A cell is never a unit: its neighbours are no evidence."""

import math
from collections.abc import Iterator
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import special, stats

ABOUT = ["measure", "zone", "cell_type", "marker"]
_NUMBERS = ["n_a", "n_b", "median_a", "median_b", "difference", "lower", "upper", "p"]
FEWEST = 3  # units in a group
_MOST_ORDERS = 13_000  # that are all tried; two groups of eight have fewer


def compare_groups(values: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """`comparison.csv`, and what its reader should know.

    `values` has a row for each group and unit, and a column for each combination of ABOUT.
    """
    parts, notes = [], list[str]()
    for first, second in combinations(values.index.unique(0), 2):
        a, b, is_paired = _units(values.loc[[first]], values.loc[[second]], notes)
        if min(len(a), len(b)) < FEWEST:
            notes.append(
                f"Too few units for a p-value: {first} has {len(a)} and {second} has {len(b)}, "
                f"and each needs {FEWEST}."
            )
        found = pd.DataFrame(_rows(a, b, is_paired), columns=_NUMBERS)
        about = values.columns.to_frame(index=False).assign(group_a=first, group_b=second)
        parts.append(about.join(found))
    table = pd.concat(parts, ignore_index=True).assign(q=np.nan)
    if (is_tested := table["p"].notna()).any():
        table.loc[is_tested, "q"] = stats.false_discovery_control(table["p"][is_tested])
    return table, notes


def _units(
    a: pd.DataFrame, b: pd.DataFrame, notes: list[str]
) -> tuple[np.ndarray, np.ndarray, bool]:
    """A patient's biopsies in both groups are not independent, so they are paired or left out."""
    names, (a, b) = f"{a.index[0][0]} and {b.index[0][0]}", (a.droplevel(0), b.droplevel(0))
    both = a.index.intersection(b.index)
    if is_paired := 2 * len(both) >= min(len(a), len(b)):
        alone = len(a) + len(b) - 2 * len(both)
        notes.append(f"{names} are compared within {len(both)} units; {alone} lack one of them.")
    elif len(both):
        notes.append(f"Left out, since they are in both {names}: {len(both)} of the units.")
    a, b = (own.loc[both] if is_paired else own.drop(both) for own in (a, b))
    return a.to_numpy(float), b.to_numpy(float), is_paired


def _rows(first: np.ndarray, second: np.ndarray, is_paired: bool) -> Iterator[tuple]:
    for a, b in zip(first.T, second.T, strict=True):
        is_known = ~np.isnan(a + b) if is_paired else None
        a, b = (x[~np.isnan(x) if is_known is None else is_known] for x in (a, b))
        medians = [np.median(x) if len(x) else np.nan for x in (a, b)]
        difference = np.median(b - a) if is_paired and len(a) else medians[1] - medians[0]
        reach = p = np.nan
        if min(len(a), len(b)) >= FEWEST:
            reach = 1.96 * np.linalg.norm([_error(x) for x in ([b - a] if is_paired else [a, b])])
            if is_paired and len(changes := (b - a)[a != b]):
                p = _signed_rank_p(changes)
            elif not is_paired and np.ptp(np.r_[a, b]):  # ranks say nothing of equal values
                p = _rank_sum_p(a, b)
            reach = reach or np.nan  # tied values do not show that the error is none
        yield len(a), len(b), *medians, difference, difference - reach, difference + reach, p


def _rank_sum_p(a: np.ndarray, b: np.ndarray) -> float:
    """With ties SciPy uses the normal curve, whose p is too low for few units."""
    ranks = stats.rankdata(np.r_[a, b])
    if len(set(ranks)) == len(ranks) or math.comb(len(ranks), len(a)) > _MOST_ORDERS:
        return stats.mannwhitneyu(a, b).pvalue
    sums, ours = ranks[_choices(len(ranks), len(a))].sum(axis=1), ranks[: len(a)].sum()
    return min(1.0, 2 * min(np.mean(sums <= ours), np.mean(sums >= ours)))


@cache
def _choices(units: int, chosen: int) -> np.ndarray:
    return np.array(list(combinations(range(units), chosen)))


def _signed_rank_p(changes: np.ndarray) -> float:
    """With ties among few units SciPy tries every sign, but ten times as slowly as this."""
    if not len(set(np.abs(changes))) < len(changes) <= 13:
        return stats.wilcoxon(changes).pvalue
    ranks = np.sign(changes) * stats.rankdata(np.abs(changes))
    return stats.permutation_test([ranks], np.sum, permutation_type="samples").pvalue


def _error(values: np.ndarray) -> float:
    """A median's standard error, from two values either side of it, as Price and Bonett have it."""
    count, ordered = len(values), np.sort(values)
    rank = max(1, round((count + 1) / 2 - count**0.5))
    errors_apart = -2 * special.ndtri(special.bdtr(rank - 1, count, 0.5))
    return (ordered[-rank] - ordered[rank - 1]) / errors_apart
