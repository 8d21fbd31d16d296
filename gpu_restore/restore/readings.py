"""What a marker's own values leave open, and the sample's other markers settle."""

from dataclasses import dataclass, field

import numpy as np

from gpu_restore.restore.lineages import exclusive
from gpu_restore.restore.profile import MIN_GROUP, Profile, profile


@dataclass
class Reading:
    """One marker in one sample."""

    name: str
    column: np.ndarray
    own: Profile
    doubts: dict[str, float] = field(default_factory=dict)  # another reading -> its threshold


def shunned(in_group: tuple[int, int], in_all: tuple[int, int]) -> bool:
    """Given counts of two kinds of cell: are the odds of the first clearly lower in the group?

    Clearly means under a quarter of those in the other cells, beyond chance. A group that holds
    most cells of the first kind does not shun them, whatever the odds in the few that are left.
    """
    (hits, misses), (all_hits, all_misses) = in_group, in_all
    elsewhere = (all_hits - hits) / (all_misses - misses + 1)
    rarer = hits + 2 * hits**0.5 + 2 < misses * elsewhere / 4
    return rarer and misses >= MIN_GROUP / 2 and hits < all_hits / 2


def _avoids(rows: np.ndarray, cells: np.ndarray, others: np.ndarray) -> bool:
    in_group = int(cells[rows].sum()), int(others[rows].sum())
    return shunned(in_group, (int(np.count_nonzero(cells)), int(np.count_nonzero(others))))


def read_floors(markers: list[Reading]) -> None:
    """Decide, where many cells are at zero and the rest well above, which are the background.

    The lowest mode may be positive cells, or single counts. Only positive cells are shunned by
    the cells of another marker.
    """
    as_signal = {}
    for marker in markers:
        if marker.own.detached and marker.own.on_floor >= MIN_GROUP:
            other = profile(marker.column, floor_is_background=True)
            if isinstance(other, Profile):
                as_signal[marker.name] = other
    every = [*((marker.name, marker.own) for marker in markers), *as_signal.items()]
    groups = [(name, found.bright) for name, found in every if found.present]
    unsettled = []
    for marker in markers:
        if marker.name not in as_signal:
            continue
        on_floor = marker.column == marker.own.grain.floor
        in_mode = ~on_floor & (marker.column <= np.float64(marker.own.threshold))
        others = [(name, rows) for name, rows in groups if name != marker.name]
        if any(_avoids(r, in_mode, on_floor) and on_floor[r].mean() > 0.8 for _, r in others):
            marker.own = as_signal[marker.name]
        elif not marker.own.present and marker.own.on_floor > marker.own.cells / 2:
            in_partners = [in_mode[r].mean() for name, r in others if exclusive(marker.name, name)]
            unsettled.append((marker, min(in_partners, default=0) > in_mode.mean() / 3))
    # Zeros, a background and positive cells in one marker show that this sample has noise.
    noisy = any(
        m.own.grain.grounded and m.own.present and not m.own.floor_is_background for m in markers
    )
    for marker, in_partners_too in unsettled:
        other = as_signal[marker.name]
        if not (noisy or in_partners_too):
            marker.own, other = other, marker.own
        marker.doubts["the cells above zero may be positive or may be noise"] = other.threshold


def ignore_debris(markers: list[Reading]) -> None:
    """Blank out a minority that is dim in several markers and stands out in none.

    Such cells are debris or were lost in a cycle. Taken for the background, they would make
    nearly every cell positive. True negative cells are positive for something else.
    """
    suspects = [marker for marker in markers if len(marker.own.bright) > 0.65 * marker.own.cells]
    # Two exclusive lineages cannot both be that common, so they need no third.
    clash = any(exclusive(one.name, other.name) for one in suspects for other in suspects)
    needed = 2 if clash else max(2, min(3, len(markers)))
    if len(suspects) < needed:
        return
    lows = [marker.column <= np.float64(marker.own.threshold) for marker in suspects]
    shared = np.sum(lows, axis=0, dtype=np.int16) >= needed
    groups = [marker.own.bright for marker in markers if marker.own.present]
    for marker, low in zip(suspects, lows, strict=True):
        debris = low & shared
        if debris.sum() < 0.7 * low.sum() or any(_avoids(r, ~debris, debris) for r in groups):
            continue
        column = np.where(debris, np.nan, marker.column)
        if isinstance(found := profile(column), Profile):
            if not found.present:
                reason = "cells that are dim in several markers were taken for debris"
                marker.doubts[reason] = marker.own.threshold
            marker.column, marker.own = column, found


def doubt_double_positives(markers: list[Reading], bright: np.ndarray) -> None:
    """Exclusive lineages that are common and mostly coincide are two levels of background.

    So it is with slides pooled in one sample, or a bright part of a mosaic.
    """
    own, cells = np.diag(bright), max((marker.own.cells for marker in markers), default=1)
    least = np.maximum(2 / 3 * np.maximum.outer(own, own), np.outer(own, own) / cells)
    for marker, coincide in zip(markers, bright > least.clip(0.1 * cells), strict=True):
        others = (markers[j].name for j in np.flatnonzero(coincide))
        if other := next((name for name in others if exclusive(marker.name, name)), None):
            reason = f"most of its cells are {other} cells too, as with two backgrounds"
            marker.doubts[reason] = 2 * float(np.median(marker.column[marker.own.bright]))
