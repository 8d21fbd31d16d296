"""From samples' counts of object types to basic patterns and each sample's share of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from gpu_restore.unmixing.basis import fit_basis
from gpu_restore.unmixing.space import count_patterns
from gpu_restore.unmixing.topics import fit_topics, likeliest_shares, to_profiles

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
    solve: Callable[[np.ndarray], np.ndarray]  # counts -> shares

    def unmix(self, counts: np.ndarray, light: np.ndarray) -> Mixtures:
        """`light` is the fluorescence in each sample's objects of each type."""
        shares = np.full((len(counts), len(self.profiles)), np.nan)
        fluorescence, residual = shares.copy(), np.full(len(counts), np.nan)
        sizes = counts.sum(axis=1)
        filled = np.flatnonzero(sizes)
        for start in range(0, len(filled), _CHUNK):
            rows = filled[start : start + _CHUNK]
            shares[rows] = self.solve(counts[rows])
            # A type's light goes to the patterns in the proportions that its objects do.
            profiles = self.profiles + 1e-9
            fitted = shares[rows] @ profiles
            lit = shares[rows] * (light[rows] / fitted @ profiles.T)
            fluorescence[rows] = lit / lit.sum(axis=1, keepdims=True)
            residual[rows] = _residual(counts[rows], fitted)
        misfit = residual > 0.15 + np.maximum(sizes, 1) ** -0.5
        return Mixtures(shares.round(12), fluorescence.round(12), residual, ~misfit)


def find_patterns(counts: np.ndarray, patterns: int | None = None, method: str = "lda") -> Patterns:
    """Patterns from unlabelled samples, by "lda" or "basis"."""
    if not counts.any():
        unknown = np.full((patterns or 1, counts.shape[1]), np.nan)
        return Patterns(unknown, [], partial(likeliest_shares, profiles=unknown))
    rows = _without_strays(counts, _training_rows(counts), patterns)
    training = counts[rows].astype(np.float64)
    basis = fit_basis(training, patterns or count_patterns(training))
    # Numbering by the objects' sizes, which order the types, keeps names from run to run.
    order = np.argsort(basis.profiles @ np.arange(counts.shape[1]), kind="stable")
    examples = [int(rows[basis.rows[pattern]]) for pattern in order]
    if method == "basis":
        return Patterns(basis.profiles[order], examples, lambda c: basis.shares(c)[:, order])
    profiles = fit_topics(training, basis.profiles, basis.shares(training))[order]
    return Patterns(profiles, examples, partial(likeliest_shares, profiles=profiles))


def known_patterns(counts: np.ndarray, pure: Sequence[np.ndarray]) -> Patterns:
    """Patterns from the rows that are pure examples of each; every pattern must have objects."""
    profiles = to_profiles(np.array([counts[rows].sum(axis=0) for rows in pure]))
    examples = [int(rows[np.argmax(counts[rows].sum(axis=1))]) for rows in pure]
    return Patterns(profiles, examples, partial(likeliest_shares, profiles=profiles))


def grouped_patterns(counts: np.ndarray, groups: np.ndarray) -> Patterns:
    """Patterns that are groups of object types, given each type's group."""
    members = np.unique(groups)[:, None] == groups
    own = counts @ members.T
    examples = np.argmax(own / (counts.sum(axis=1, keepdims=True) + 1), axis=0).tolist()
    profiles = members * (counts.sum(axis=0) + 1e-9)
    profiles /= profiles.sum(axis=1, keepdims=True)
    return Patterns(profiles, examples, partial(likeliest_shares, profiles=profiles))


def clear_patterns(counts: np.ndarray) -> int:
    """How many patterns stand above the noise of counting."""
    return count_patterns(counts[_training_rows(counts)])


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
    from scipy.special import gammaln

    sizes = counts.sum(axis=1)
    expected = fitted * sizes[:, None]
    whole = np.floor(expected)
    # The mean absolute deviation of a Poisson count.
    chance = 2 * np.exp((whole + 1) * np.log(expected) - expected - gammaln(whole + 1))
    return np.maximum((np.abs(counts - expected) - chance).sum(axis=1), 0) / (2 * sizes)
