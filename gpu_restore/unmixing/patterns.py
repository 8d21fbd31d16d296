"""From samples' counts of object types to basic patterns and each sample's share of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from gpu_restore.unmixing.basis import fit_basis
from gpu_restore.unmixing.census import Census
from gpu_restore.unmixing.space import count_patterns
from gpu_restore.unmixing.topics import (
    anchor_topics,
    fit_topics,
    likeliest_profiles,
    likeliest_shares,
    to_profiles,
)

_TRAINING = 20_000  # samples, at most
_ENOUGH = 30  # objects that always qualify a sample to shape the patterns
_CARRIES = 0.3  # the share at which a sample counts as showing a pattern
_CHUNK = 4096


class Mixtures(NamedTuple):
    """A row for each sample; NaN for one with no objects."""

    shares: np.ndarray  # of the objects
    fluorescence: np.ndarray  # shares of the objects' light
    residual: np.ndarray  # the share of objects unexplained, beyond what counting noise gives
    fits: np.ndarray  # False where the residual is large, and too large for chance


@dataclass(frozen=True)
class Patterns:
    profiles: np.ndarray  # type fractions, a row for each pattern
    examples: list[int]  # the purest sample of each
    solve: Callable[[Census], np.ndarray]  # the shares of the objects

    def unmix(self, census: Census) -> Mixtures:
        counts, _, light = census
        shares = np.full((len(counts), len(self.profiles)), np.nan)
        fluorescence, residual = shares.copy(), np.full(len(counts), np.nan)
        sizes = counts.sum(axis=1)
        filled = np.flatnonzero(sizes)
        for start in range(0, len(filled), _CHUNK):
            rows = filled[start : start + _CHUNK]
            shares[rows] = self.solve(census.take(rows))
            # Split each object type's fluorescence among the patterns, in the same proportions
            # as that type's objects are split among them.
            profiles = self.profiles + 1e-9
            fitted = shares[rows] @ profiles
            lit = shares[rows] * (light[rows] / fitted @ profiles.T)
            fluorescence[rows] = lit / lit.sum(axis=1, keepdims=True)
            residual[rows] = _residual(counts[rows], fitted)
        misfit = residual > 0.15 + np.maximum(sizes, 1) ** -0.5
        return Mixtures(shares.round(12), fluorescence.round(12), residual, ~misfit)


def find_patterns(census: Census, patterns: int | None = None, method: str = "lda") -> Patterns:
    """Patterns from unlabelled samples, by "lda" or "basis"."""
    if not census.counts.any():
        return _counted(np.full((patterns or 1, census.counts.shape[1]), np.nan), [])
    rows = _without_strays(census.counts, _training_rows(census.counts), patterns)
    training = census.take(rows)
    counts, votes, _ = training
    basis = fit_basis(votes, patterns or count_patterns(counts))
    purest, topics, split = np.array(basis.rows), basis.profiles, basis.shares
    if method == "lda":
        purest, topics = anchor_topics(votes, fit_topics(votes, topics, split(votes)), purest)
        split = partial(likeliest_shares, profiles=topics)
    worth = topics @ (counts.sum(axis=0) / np.maximum(votes.sum(axis=0), 1e-9))
    solve = partial(_object_shares, split, worth)
    profiles = likeliest_profiles(counts, solve(training))
    # Numbering by the objects' sizes, which order the types, keeps names from run to run.
    order = np.argsort(profiles @ np.arange(counts.shape[1]), kind="stable")
    return Patterns(profiles[order], rows[purest[order]].tolist(), lambda c: solve(c)[:, order])


def known_patterns(census: Census, pure: Sequence[np.ndarray]) -> Patterns:
    """Patterns from the rows that are pure examples of each; every pattern must have objects."""
    counts, votes = (np.array([table[rows].sum(axis=0) for rows in pure]) for table in census[:2])
    examples = [int(rows[np.argmax(census.counts[rows].sum(axis=1))]) for rows in pure]
    split = partial(likeliest_shares, profiles=to_profiles(votes))
    worth = counts.sum(axis=1) / votes.sum(axis=1)
    return Patterns(to_profiles(counts), examples, partial(_object_shares, split, worth))


def grouped_patterns(counts: np.ndarray, groups: np.ndarray) -> Patterns:
    """Patterns that are groups of object types, given each type's group."""
    members = np.unique(groups)[:, None] == groups
    own = counts @ members.T
    examples = np.argmax(own / (counts.sum(axis=1, keepdims=True) + 1), axis=0).tolist()
    profiles = members * (counts.sum(axis=0) + 1e-9)
    return _counted(profiles / profiles.sum(axis=1, keepdims=True), examples)


def clear_patterns(counts: np.ndarray) -> int:
    """How many patterns stand above the noise of counting."""
    return count_patterns(counts[_training_rows(counts)])


def _counted(profiles: np.ndarray, examples: list[int]) -> Patterns:
    return Patterns(profiles, examples, lambda census: likeliest_shares(census.counts, profiles))


def _object_shares(
    split: Callable[[np.ndarray], np.ndarray], worth: np.ndarray, census: Census
) -> np.ndarray:
    """From shares of the votes, given how many objects a vote stands for in each pattern."""
    objects = split(census.votes) * worth
    return objects / objects.sum(axis=1, keepdims=True)


def _training_rows(counts: np.ndarray) -> np.ndarray:
    """The samples with enough objects, in an order that follows from their counts alone."""
    sizes = counts.sum(axis=1)
    rows = np.flatnonzero(sizes >= min(_ENOUGH, np.median(sizes[sizes > 0]) / 3))
    rows = rows[np.lexsort(counts[rows].T)]
    return rows[np.random.default_rng(0).permutation(len(rows))[:_TRAINING]]


def _without_strays(counts: np.ndarray, rows: np.ndarray, patterns: int | None) -> np.ndarray:
    """Set aside the odd samples, which should get a residual rather than take over a pattern.

    They are those that alone show a pattern: one sample among ten or more, or, where fewer
    patterns are wanted than there are, up to a fifth of them.
    """
    most = max(len(rows) // 5, 1) if patterns else int(len(rows) >= 10)
    while (found := count_patterns(counts[rows])) > (patterns or 2):
        carries = fit_basis(counts[rows], found).shares(counts[rows]) > _CARRIES
        strays = carries[:, np.argmin(carries.sum(axis=0))]
        if not 0 < strays.sum() <= most:
            break
        rows = rows[~strays]
    return rows


def _residual(counts: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    sizes = counts.sum(axis=1)
    expected = fitted * sizes[:, None]
    whole = np.floor(expected)
    # The mean absolute deviation of a Poisson count.
    chance = 2 * np.exp((whole + 1) * np.log(expected) - expected - gammaln(whole + 1))
    return np.maximum((np.abs(counts - expected) - chance).sum(axis=1), 0) / (2 * sizes)
