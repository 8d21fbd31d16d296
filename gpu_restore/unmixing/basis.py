"""The paper's method: the basic patterns are chosen from among the samples themselves."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from gpu_restore.unmixing.space import Space, fit_space

MOST_MIXED = 4  # patterns in one sample


@dataclass(frozen=True)
class Basis:
    space: Space
    rows: list[int]  # the chosen samples
    corners: np.ndarray  # their places
    profiles: np.ndarray  # their type fractions, without the noise that lies off the space

    def shares(self, counts: np.ndarray) -> np.ndarray:
        return sparse_shares(self.space.place(counts, len(self.rows) - 1), self.corners)


def fit_basis(counts: np.ndarray, patterns: int) -> Basis:
    """The purest samples; fewer than asked for if the samples do not differ in so many ways."""
    space = fit_space(counts)
    places, sizes = space.place(counts, patterns - 1), counts.sum(axis=1, keepdims=True)
    # A sample with few objects can look extreme by chance, so it is drawn towards the mean.
    variances = space.variances[: patterns - 1]
    rows = _widest_simplex(places * variances / (variances + 1 / sizes))
    design = np.column_stack([np.ones(len(places)), places])
    slopes = np.linalg.lstsq(design * np.sqrt(sizes), counts / np.sqrt(sizes))[0]
    profiles = np.maximum(design[rows] @ slopes, 0)
    return Basis(space, rows, places[rows], profiles / profiles.sum(axis=1, keepdims=True))


def sparse_shares(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """The closest mixture of at most MOST_MIXED corners to each point.

    Shares are not negative and sum to one. Trying every small set of corners makes this exact.
    """
    shares, least = np.zeros((len(points), len(corners))), np.full(len(points), np.inf)
    for size in range(1, MOST_MIXED + 1):
        for first, *others in combinations(range(len(corners)), size):
            edges, offsets = corners[others] - corners[first], points - corners[first]
            along = offsets @ np.linalg.pinv(edges)
            error = ((offsets - along @ edges) ** 2).sum(axis=1)
            mixture = np.column_stack([1 - along.sum(axis=1), along])
            better = np.flatnonzero((mixture >= 0).all(axis=1) & (error < least - 1e-12))
            least[better], shares[better] = error[better], 0
            shares[better[:, None], [first, *others]] = mixture[better]
    return shares


def _widest_simplex(places: np.ndarray) -> list[int]:
    """The rows that span a simplex which no single swap makes larger."""
    rows = np.column_stack([np.ones(len(places)), places])
    chosen, rest = [], rows.copy()
    for _ in range(rows.shape[1]):
        chosen.append(int(np.argmax((rest**2).sum(axis=1))))
        direction = rest[chosen[-1]] / np.linalg.norm(rest[chosen[-1]])
        rest -= np.outer(rest @ direction, direction)
    while True:
        # Swapping a sample for a corner scales the volume by its coordinate on that corner.
        gains = np.abs(rows @ np.linalg.pinv(rows[chosen]))
        sample, corner = np.unravel_index(np.argmax(gains), gains.shape)
        if gains[sample, corner] < 1 + 1e-6:
            return chosen
        chosen[corner] = int(sample)
