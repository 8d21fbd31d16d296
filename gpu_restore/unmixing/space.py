"""The directions in which samples differ, and how many of them are more than noise."""

from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

MOST_PATTERNS = 12

_COMMON = 0.9  # the paper's filter: types that appear in more than this share of the samples
# A direction's strength is its variance, scaled so that typical counting noise gives 0 and the
# most that noise alone can give is 1. A real direction must reach this strength.
_REAL = 1.6
_FAINT, _STRONG = 0.2, 0.4  # shares of the first direction's strength above noise
_GAP = 3.0
_ASTRAY = 4.0  # how far an arc may swing between samples, as a multiple of their own reach
_SLIGHT = 0.01  # a variance; samples with no type in common give about 1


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
    excess = np.maximum(squares - (len(counts) - 1), 1)
    strengths = excess / max(edge - (len(counts) - 1), 1)
    return Space(mean, weights, axes[: len(squares)], excess / sizes.sum(), strengths)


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
    strengths, count = np.append(space.strengths, 0), 1
    for axis in range(places.shape[1]):
        if strengths[axis] < _REAL:
            break
        share = (strengths[axis] - 1) / (strengths[0] - 1)
        if share < _STRONG and _is_bend(places[:, : axis + 1], sizes):
            break
        # Images of one pattern differ too, in many faint ways. Beside a very distinct pattern a
        # true direction is faint as well, but it stands well above the next.
        gap = strengths[axis] / max(strengths[axis + 1], 1)
        if share >= _FAINT or (gap > _GAP and space.variances[axis] > _SLIGHT):
            count = axis + 2
    return count


def _is_bend(places: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether the last coordinate is mostly a quadratic in the others.

    Objects of two patterns merge where they overlap, so mixtures lie on an arc between the two.
    """
    earlier, last, roots = places[:, :-1], places[:, -1], np.sqrt(sizes)
    terms = _quadratic(earlier)
    slopes = np.linalg.lstsq(terms * roots[:, None], last * roots)[0]
    # With one outlying sample, a steep parabola can fit every sample yet swing far away between
    # them. Such a fit is rejected, by its value halfway from the centre to each sample.
    if np.abs(_quadratic(earlier / 2) @ slopes).max() > _ASTRAY * np.abs(last).max():
        return False
    spare = max(1 - terms.shape[1] / len(terms), 0.5)  # many terms would fit anything
    return bool(sizes @ (last - terms @ slopes) ** 2 < 0.5 * spare * (sizes @ last**2))


def _quadratic(places: np.ndarray) -> np.ndarray:
    columns = [np.ones(len(places)), *places.T]
    return np.column_stack([a * b for a, b in combinations_with_replacement(columns, 2)])
