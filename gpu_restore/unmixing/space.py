"""The directions in which samples differ, and how many of them are more than noise."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

MOST_PATTERNS = 12

_COMMON = 0.9  # the paper's filter: types that appear in more than this share of the samples
# A direction's strength is its variance over the most that counting noise would give.
_REAL = 1.4
_FAINT, _STRONG = 0.12, 0.4  # shares of the first direction's strength above noise


@dataclass(frozen=True)
class Space:
    """A correspondence analysis: type fractions less their mean, scaled to equal noise."""

    mean: np.ndarray
    weights: np.ndarray  # of the types; 0 for one that is filtered out
    axes: np.ndarray
    variances: np.ndarray
    strengths: np.ndarray

    def place(self, counts: np.ndarray, dimensions: int) -> np.ndarray:
        fractions = counts / counts.sum(axis=1, keepdims=True)
        return (fractions - self.mean) * self.weights @ self.axes[:dimensions].T


def fit_space(counts: np.ndarray) -> Space:
    sizes, mean = counts.sum(axis=1, keepdims=True), counts.sum(axis=0) / counts.sum()
    weights = np.maximum(mean, 0.25 / len(mean)) ** -0.5  # lest the rarest types decide all
    weights[uninformative_types(counts)] = 0
    scaled = (counts / sizes - mean) * weights * np.sqrt(sizes)
    _, values, axes = np.linalg.svd(scaled, full_matrices=False)
    squares = values[values > 1e-6] ** 2
    edge = (np.sqrt(len(counts) - 1) + np.sqrt(len(mean) - 1)) ** 2  # Marchenko and Pastur's
    variances = np.maximum(squares - len(counts), 1) / sizes.sum()
    return Space(mean, weights, axes[: len(squares)], variances, squares / edge)


def uninformative_types(counts: np.ndarray) -> np.ndarray:
    """The paper's common types, but only those that vary no more than counting would make them.

    In a set of mixtures nearly every type is common, the telling ones too.
    """
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    scatter = ((counts - expected) ** 2 / np.maximum(expected, 1e-9)).sum(axis=0)
    flat = ((counts > 0).mean(axis=0) > _COMMON) & (scatter <= len(counts) - 1)
    return flat & (flat.mean() <= 0.5)


def count_patterns(counts: np.ndarray) -> int:
    """One more than the number of directions that are neither noise nor a bend in earlier ones."""
    space = fit_space(counts)
    places, sizes = space.place(counts, MOST_PATTERNS - 1), counts.sum(axis=1)
    for axis, strength in enumerate(space.strengths[: MOST_PATTERNS - 1]):
        if strength < _REAL:
            return axis + 1
        share = (strength - 1) / (space.strengths[0] - 1)
        if share < _FAINT or (share < _STRONG and _is_bend(places[:, : axis + 1], sizes)):
            return axis + 1
    return places.shape[1] + 1


def _is_bend(places: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the last coordinate is mostly a quadratic in the others.

    Objects of two patterns merge where they overlap, so mixtures lie on an arc between the two.
    """
    *earlier, last = np.column_stack([np.ones(len(places)), places]).T
    terms = np.column_stack([a * b for a, b in combinations_with_replacement(earlier, 2)])
    terms, last = terms * np.sqrt(sizes)[:, None], last * np.sqrt(sizes)
    rest = last - terms @ np.linalg.lstsq(terms, last)[0]
    return bool(rest @ rest < 0.5 * (last @ last))
