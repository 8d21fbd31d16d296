"""Candidate thresholds for each marker of a sample, and what the network sees at each.

A candidate's bin holds the cells between it and the one before. Every feature is free of the
marker's unit. The shipped weights go with exactly these: after a change, train them again.
"""

from typing import NamedTuple

import numpy as np

from gpu_restore.backends.compiled import kernel
from gpu_restore.markers.lineages import Habits, habits_of
from gpu_restore.restore.controls import count_control
from gpu_restore.restore.curves import FEW, interpolate
from gpu_restore.restore.first_look import FirstLook
from gpu_restore.restore.partners import Partners, relations

# Some candidates lie below all cells and some above, for markers that are everywhere or absent.
_BELOW, _INSIDE, _ABOVE = np.array([0.7, 0.4, 0.15]), 40, np.array([0.15, 0.5, 1.5, 4, 12])
CANDIDATES = len(_BELOW) + _INSIDE + len(_ABOVE)
PLAIN_FEATURES = 27  # the first ones, which take nothing from other channels
BACKGROUND_FEATURES, OTSU = slice(10, 14), slice(14, 16)  # their places among those
ON_FLOOR = 2  # among the background's: the one for the share of cells at the lowest value


class Surroundings(NamedTuple):
    """Of the cells of a `FirstLook`."""

    heights: np.ndarray  # cells by markers, of these and their neighbours: 1 for the brightest
    near: np.ndarray  # for each cell, its own row there and then those of the nearest cells
    on_rim: np.ndarray  # the share of glass nearby


def candidates_of(seen: FirstLook) -> np.ndarray:
    """Evenly spaced on a mix of three axes: rank, rank from the top, and the root of the value."""
    curves, top = seen.curves, seen.level + seen.height
    low, high = curves.values[:, :1], curves.values[:, -1:]
    start = np.minimum(curves.value_at(0.01 * curves.cells), seen.level)
    values = np.sort(np.hstack([curves.values, start + (top - start) * np.linspace(0, 1, 32) ** 2]))
    above = curves.cells - curves.count_below(values) + 1
    rank, tail = 1 - above / above[:, :1], 1 - np.log(above) / np.log(above[:, :1])
    axis = 0.3 * rank + 0.3 * tail + 0.4 * np.sqrt(((values - start) / (top - start)).clip(0, 1))
    axis += np.linspace(0, 1e-3, axis.shape[1])  # so that it rises throughout
    inside = interpolate(np.arange(0.5, _INSIDE) / (_INSIDE - 0.5) * axis[:, -1:], axis, values)
    below, beyond = low - _BELOW * np.maximum(low, 0.01 * seen.height), _ABOVE * (high - seen.level)
    # Lifted a little, so that rounding cannot decide the bin of a cell that lies on a candidate.
    lifts = 1e-7 * seen.height * np.arange(1, CANDIDATES + 1)
    return np.hstack([below, inside, values[:, -1:] + beyond + 0.01 * _ABOVE * seen.height]) + lifts


@kernel
def bins_of(columns: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Each value's bin; one past the last if it is missing."""
    bins = np.zeros(columns.shape, np.uint8)
    for row in range(len(columns)):
        own, found = columns[row], bins[row]
        for candidate in candidates[row]:
            for k in range(len(own)):
                found[k] += not own[k] <= candidate
    return bins


@kernel
def sums_by_bin(bins: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One row of `weights` stands for all."""
    sums = np.zeros((len(bins), CANDIDATES + 1))
    for row in range(len(bins)):
        own, found, added = bins[row], sums[row], weights[row % len(weights)]
        for k in range(len(own)):
            found[own[k]] += added[k]
    return sums[:, :-1]


class Evidence:
    def __init__(self, seen: FirstLook) -> None:
        self.seen, self.candidates = seen, candidates_of(seen)
        self.bins = bins_of(seen.columns, self.candidates)
        self.counts = sums_by_bin(self.bins, np.ones((1, self.bins.shape[1]), np.float32))
        self._near = _smooth(self.counts)

    def features(
        self,
        chosen: list[Partners],
        splits: list[list[float]],
        blanks: FirstLook,
        around: Surroundings | None,
    ) -> np.ndarray:
        """Markers by candidates by features."""
        controls = self._controls(chosen, splits, blanks)
        found = [*self._shape(), *self._neighbours(around), *controls, *self._others(blanks)]
        features = np.empty((*self.counts.shape, len(found)), np.float32)
        for place, feature in enumerate(found):
            features[..., place] = feature
        return features.clip(-5, 5)

    def _shape(self) -> list[np.ndarray]:
        seen, counts, cells = self.seen, self.counts, self.seen.curves.cells
        level, height, below = seen.level, seen.height, counts.cumsum(axis=1)
        up, noise = (self.candidates - level) / height, seen.spread / height + 1e-3
        widths = np.diff(up, prepend=2 * up[:, :1] - up[:, 1:2])
        called = np.log((cells - below + 0.5) / (below + 0.5))
        habits = np.reshape([habits_of(name) for name in seen.names], (-1, len(Habits._fields), 1))
        is_known, *kinds, usual = habits.swapaxes(0, 1)

        def otsu(axis: np.ndarray) -> np.ndarray:
            """The share of the variance that each candidate parts."""
            centred = axis - (counts * axis).sum(axis=1, keepdims=True) / cells
            between = (counts * centred).cumsum(axis=1) ** 2 / (below * (cells - below) + 1)
            return 2 * between / ((counts * centred**2).sum(axis=1, keepdims=True) / cells + 1e-9)

        return [
            *(called / 4, 2 * below / cells - 1, np.log(counts + 1) / 3, np.log(cells) / 2 - 3.5),
            *(up.clip(-1, 2), np.arcsinh(30 * up) / 2, np.arcsinh(up / noise) / 3),
            np.arcsinh(100 * self.candidates / (height + level.clip(0))) / 2 - 1,
            np.log((counts + 0.3) / cells / (widths + 1e-4)) / 4,
            np.log((self._near + 0.3) / cells / _smooth(widths / (np.abs(up) + 3 * noise))) / 3 + 1,
            *(np.arcsinh(10 * level / height) / 2, np.log(noise) / 3 + 1),
            np.sqrt((seen.curves.below[:, :1] - 1) / cells) * 2,
            (np.diff(seen.curves.values) == 0).mean(axis=1, keepdims=True) * 2,  # whole counts
            *(otsu(up.clip(-1, 1.5)), otsu(np.arcsinh(30 * up))),
            *(is_known, *kinds, is_known * np.log(usual / 0.1)),
            is_known * (called - np.log(usual / (1 - usual))) / 4,
        ]

    def _controls(
        self, chosen: list[Partners], splits: list[list[float]], blanks: FirstLook
    ) -> list[np.ndarray]:
        seen, subsets = self.seen, relations(tuple(self.seen.names))[2]
        # By kind (partners, subsets, parents, blanks) and marker: all bright cells, those on their
        # own side of the split, and those of the channel that the marker follows most closely.
        counts = np.zeros((4, 3, len(chosen), CANDIDATES + 1))
        follows = np.zeros((4, len(chosen), 1))
        for i, own in enumerate(chosen):
            related = (np.flatnonzero(row).tolist() for row in (subsets[i], subsets[:, i]))
            for kind, group in enumerate([own.exclusive, *related, [*range(len(blanks.names))]]):
                for slot, j in enumerate(group):
                    other, one = blanks if kind == 3 else seen, np.zeros((2, CANDIDATES + 1))
                    given = other.signal[j], other.bright[j], 0.0 if kind else splits[i][slot]
                    closeness = count_control(seen.signal[i], *given, self.bins[i], one)
                    counts[kind, :2, i] += one
                    if not slot or closeness > follows[kind, i, 0]:
                        follows[kind, i], counts[kind, 2, i] = closeness, one[0]
        counts, found = counts[..., :-1], [np.reshape([own.is_known for own in chosen], (-1, 1))]
        for kind, (every, own_side, closest) in enumerate(counts):
            total = every.sum(axis=1, keepdims=True)
            found += [np.log1p(total) / 4, _share_below(every), 2 * follows[kind]]
            share_of_bin = (_smooth(every) + total / seen.curves.cells) / (self._near + 1)
            found += [2 * np.sqrt(share_of_bin), self._of_called(every)]
            found.append(follows[kind] * self._of_called(closest))
            if not kind:
                found += [_share_below(own_side), _share_below(closest)]
                found.append(2 * _smooth(closest) / (self._near + 1))
        return found

    def _others(self, blanks: FirstLook) -> list[np.ndarray]:
        """How a bin's cells look in the other channels."""
        seen, count = self.seen, len(self.seen.names)
        relative = np.minimum(seen.signal * (seen.span / seen.height), 1.2).astype(np.float32)
        scores = np.sqrt(relative)
        scores -= scores.mean(axis=1, keepdims=True)
        scores /= scores.std(axis=1, keepdims=True) + 0.05
        # What sets a marker's bright cells apart in the others, and how far each cell has that.
        weights = relative**2
        profile = weights @ scores.T / (weights.sum(axis=1, keepdims=True) + 1)
        profile = profile * (1 - np.eye(count))
        length = np.linalg.norm(profile, axis=1, keepdims=True)
        likeness = (profile / (length**2 + 0.3)).astype(np.float32) @ scores
        glow = _glow(seen)
        others = (glow.sum(axis=0) - glow) / max(1, count - 1)
        in_blanks = self._mean(_glow(blanks).mean(axis=0, keepdims=True)) if blanks.names else 0
        found = [2 * self._mean(likeness), np.log(length + 0.1), self._mean(others)]
        return [*found, np.asarray(in_blanks), np.log(max(count, 1)) / 2 - 1]

    def _neighbours(self, around: Surroundings | None) -> list[np.ndarray]:
        if around is None:
            return [np.zeros(1)] * 8
        compared = _compare(around.heights, around.near, self.bins.T.copy())
        is_rim = (around.on_rim > 0.2).astype(np.float32)[None]
        found = [np.ones(1), *(2 * _smooth(each) / (self._near + 0.5) for each in compared)]
        found.append(6 * (self._mean(around.on_rim[None]) - around.on_rim.mean()))
        on_rim = sums_by_bin(self.bins, is_rim)
        return [*found, _share_below(on_rim), self._of_called(on_rim), 2 * self._mean(is_rim)]

    def _of_called(self, counts: np.ndarray) -> np.ndarray:
        """How much more of a group there is among the cells above a candidate than among all."""
        total, cells = counts.sum(axis=1, keepdims=True), self.seen.curves.cells
        above, called = total - counts.cumsum(axis=1), cells - self.counts.cumsum(axis=1)
        return 4 * (above - called * total / cells) / (called + FEW / 2)

    def _mean(self, values: np.ndarray) -> np.ndarray:
        return _smooth(sums_by_bin(self.bins, values)) / (self._near + 0.5)


@kernel
def _compare(heights: np.ndarray, near: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Sums by bin: each cell against its neighbours' mean and their brightest, and that mean."""
    sums = np.zeros((heights.shape[1], CANDIDATES + 1, 3))
    total, most = np.empty((2, heights.shape[1]), np.float32)
    for cell, rows in enumerate(near):
        total[:] = most[:] = 0
        for row in rows[1:]:
            for i, height in enumerate(heights[row]):
                height = height if 0 < height < np.inf else np.float32(0)
                total[i], most[i] = total[i] + height, max(most[i], height)
        for i, found in enumerate(bins[cell]):
            own, mean = max(heights[rows[0], i], 0), total[i] / (len(rows) - 1)
            sums[i, found, 0] += (own - mean) / (own + mean + 0.02)
            sums[i, found, 1] += (own - most[i]) / (own + most[i] + 0.02)
            sums[i, found, 2] += np.sqrt(min(mean, 1.5))
    return sums[:, :-1].transpose(2, 0, 1)


def _glow(seen: FirstLook) -> np.ndarray:
    """Brightness on the background's own scale, from 0 to 3."""
    noises = (seen.signal * (seen.span / (seen.spread + 0.02 * seen.span))).astype(np.float32)
    return 3 * noises / (noises + 4)


def _share_below(counts: np.ndarray) -> np.ndarray:
    """As log odds, which are 0 for a group of no cells."""
    below = counts.cumsum(axis=1)
    return np.log((below + FEW / 10) / (below[:, -1:] - below + FEW / 10)) / 3


def _smooth(by_bin: np.ndarray) -> np.ndarray:
    smooth = 0.6 * by_bin
    smooth[:, 1:] += 0.2 * by_bin[:, :-1]
    smooth[:, :-1] += 0.2 * by_bin[:, 1:]
    return smooth
