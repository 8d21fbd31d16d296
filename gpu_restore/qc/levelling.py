"""Levelling an uneven background before it is gated. With no clear evidence nothing changes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from gpu_restore.markers.channel import Channel
from gpu_restore.positions import is_placed, some_cells
from gpu_restore.qc.gradient import find_gradients
from gpu_restore.qc.shading import Shading, find_shading

FEWEST_CELLS, _MOST_CELLS = 600, 20_000
_LEAST_FACTOR = 0.2  # a steep plane may dive below zero at the sample's edge


@dataclass(frozen=True)
class Tilt:
    """One channel's gradient: its background is `level * (1 + slope @ (xy - middle))`."""

    slope: list[float]
    level: float
    reach: float  # the factor goes from 1 - reach to 1 + reach
    is_gain: bool  # or else light was added

    @property
    def rise(self) -> float:
        """From the dim side to the bright one."""
        return (1 + self.reach) / (1 - self.reach)


@dataclass(frozen=True)
class Levelling:
    """How to bring every cell of a sample to the same background."""

    middle: list[float]
    shading: Shading | None
    tilts: dict[str, Tilt]

    def apply(self, names: Sequence[str], values: np.ndarray, xy: np.ndarray) -> None:
        """Level cells by those channels, in place. A cell with no position is put in the middle."""
        placed = is_placed(xy)
        # The rounding of a matrix product depends on the layout in memory, so fix that.
        xy = np.ascontiguousarray(np.where(placed[:, None], xy, self.middle))
        if self.shading:
            values /= np.where(placed, self.shading.at(xy), 1)[:, None]
        for column, name in zip(values.T, names, strict=True):
            if tilt := self.tilts.get(name):
                rise = (xy - self.middle) @ tilt.slope
                rise[np.abs(rise) > 3 * tilt.reach] = 0  # the plane says nothing far outside
                factor = (1 + rise).clip(_LEAST_FACTOR)
                if tilt.is_gain:
                    column /= factor
                else:  # added light is taken off, down to what the dimmest side has
                    column -= tilt.level * (factor - 1 + tilt.reach)

    def described(self, name: str | None = None) -> str:
        """What was taken out of one channel, or the most that was of any."""
        rises = [tilt.rise for own, tilt in self.tilts.items() if name in (own, None)]
        done = [f"a {max(rises):.1f}-fold gradient"] if rises else []
        if self.shading:
            done.append(f"shading, with field corners at {1 - sum(self.shading.depths):.0%}")
        return " and ".join(done)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Levelling":
        shading = stored["shading"] and Shading(**stored["shading"])
        tilts = {name: Tilt(**tilt) for name, tilt in stored["tilts"].items()}
        return cls(stored["middle"], shading, tilts)


def level_cells(
    levellings: Sequence[Levelling | None],
    index: np.ndarray,
    names: Sequence[str],
    values: np.ndarray,
    xy: np.ndarray,
) -> None:
    """As `Levelling.apply`, for cells of several samples: `index` is each one's, or -1."""
    for sample in np.flatnonzero(np.bincount(index + 1)[1:]).tolist():
        if not (found := levellings[sample]):
            continue
        if (is_own := index == sample).all():  # then the cells need no copy
            found.apply(names, values, xy)
        else:
            found.apply(names, own := values[is_own], xy[is_own])
            values[is_own] = own


def find_levelling(
    values: np.ndarray, channels: Sequence[Channel], judged: Sequence[int], xy: np.ndarray
) -> tuple[Levelling | None, list[str]]:
    """From the `judged` channels of one sample's cells; None if it is even.

    Also the markers that have a gradient of their own, which stays.
    """
    if len(rows := some_cells(xy, _MOST_CELLS)):
        # A few stray positions would stretch the box in which fields and slopes are sought.
        first, last = np.quantile(xy[rows], [0.01, 0.99], axis=0)
        rows = rows[(np.abs(xy[rows] - (first + last) / 2) <= 2 * (last - first)).all(axis=1)]
    if len(rows) < FEWEST_CELLS or not np.ptp(xy[rows], axis=0).all():
        return None, []
    xy, values, channels = xy[rows], values[rows][:, judged], [channels[c] for c in judged]
    usual = np.sort(values[:: 1 + len(rows) // 2000], axis=0)  # NaN comes last
    low, median = usual[len(usual) // 50], usual[len(usual) // 2]
    values = np.where(np.isfinite(values), values, median)
    corners = np.quantile(xy, [0.001, 0.999], axis=0)
    middle, size = xy.mean(axis=0), np.maximum(corners[1] - corners[0], np.ptp(xy, axis=0) / 100)

    shading, has_background = None, (low > 0) & np.isfinite(median)
    if has_background.any():
        ratios = (values[:, has_background] / median[has_background]).astype(np.float32)
        shading = find_shading(xy, np.log(ratios.clip(1e-3)), [*compress(channels, has_background)])
    if shading:
        values /= shading.at(xy)[:, None]
    places = (xy - middle) / size
    tilts, suspects = {}, []
    found = find_gradients(places, np.nan_to_num(values), channels)
    for channel, slope, level, is_gain, is_suspect in zip(channels, *found, strict=True):
        if slope.any():
            rise = float(np.ptp(np.quantile(places @ slope, [0.001, 0.999])))
            reach = min(rise / 2, 1 - _LEAST_FACTOR)
            tilts[channel.name] = Tilt((slope / size).tolist(), float(level), reach, bool(is_gain))
        if is_suspect and channel.marker:
            suspects.append(channel.name)
    return Levelling(middle.tolist(), shading, tilts) if shading or tilts else None, suspects
