"""How much each threshold deserves a look, and what to look at. Doubt never changes a threshold.

Each reason has a doubt from 0 to 1: roughly, the share of the calls that it puts in question.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gpu_restore.restore.cohort import Shared, cells_above, is_sound
from gpu_restore.restore.curves import FEW, TINY, ramp
from gpu_restore.restore.estimate import LADDER, Names

UNCERTAIN = 0.35  # from this doubt on, a threshold is listed
_USUAL_ERROR = 1.5  # the threshold's height above the background may be off by this factor
_REASONS = {
    "gap": "many cells lie near the threshold: check that those just above it have their own stain",
    "hump": "one wide hump was taken for background: check whether its bright half is stained",
    "dim": "a separate group of dim cells lies below the threshold: check whether they have "
    "their own stain, or are spill-over or a brighter part of the sample",
    "dimmer": "many cells are far dimmer than the background: check for debris, or for parts "
    "of the sample that differ in brightness and should be samples of their own",
    "missed": "many {missed} cells are not called, though they should be positive: check "
    "whether the threshold is too high or the stain failed",
    "shared": "many of its cells are {shared} cells too, which should exclude it: check for "
    "bleed-through or a brighter part of the sample",
    "flat": "hardly a cell stands out, and no partner shows the background: check whether the "
    "marker is absent or on nearly every cell",
    "borrowed": "nearly all cells look positive, so the threshold comes from the other samples: "
    "check that they are stained",
}


class Doubts(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray
    share: np.ndarray  # about how many of the cells are called
    reasons: dict[str, np.ndarray]


def find_doubts(own: np.ndarray, found: Shared, pooled: np.ndarray) -> Doubts:
    sound, threshold, cells = is_sound(own), found.threshold, own["cells"].clip(1)
    level = np.where(own["level"] < threshold, own["level"], 0)

    def at_stake(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """One minus the F1 between two thresholds' calls. A handful of cells counts for little."""
        more, fewer = cells_above(own, low), cells_above(own, high)
        return (more - fewer).clip(0) / (more + fewer + 3 + 0.01 * cells)

    # Where negative cells are mostly zero, even a small value may be signal. The lower bound then
    # moves down towards `clean`, the value that nine in ten negative control cells stay below.
    span = threshold - level
    clean = np.nan_to_num((own["clean"] - level) / span, nan=1).clip(0.05, 1)
    lower = level + span / _USUAL_ERROR * clean ** (0.4 * np.nan_to_num(own["at_floor"]))
    upper = level + span * _USUAL_ERROR
    share = cells_above(own, threshold) / cells
    in_cohort = cells_above(pooled, pooled["threshold"]) / pooled["cells"].clip(1)
    kept = 1 - found.borrowed
    as_noise = ramp(own["if_noise"] / own["if_signal"], 1, 1.5)
    reasons = {
        "gap": at_stake(lower, upper),
        "hump": 0.5 * kept * as_noise * at_stake(own["if_signal"], threshold),
        "dim": kept * _dim_group(own),
        "dimmer": 0.5 * kept * ramp(own["dimmer"], 0.03, 0.15) * ramp(own["at_floor"], 0.2, 0),
        "missed": kept * own["missed"],
        "shared": kept * own["shared"],
        "flat": 0.4 * own["unconfirmed"] * ramp(np.fmax(share, in_cohort), 0.02, 0.01),
        "borrowed": 0.5 * found.borrowed * sound,
    }
    reasons = {name: np.nan_to_num(doubt) for name, doubt in reasons.items()}
    lower = np.where(reasons["hump"] >= UNCERTAIN, np.fmin(lower, own["if_signal"]), lower)
    return Doubts(np.where(lower > 0, lower, threshold / _USUAL_ERROR), upper, share, reasons)


def _dim_group(own: np.ndarray) -> np.ndarray:
    """The share of the calls that a threshold in a clear valley further down would add."""
    steps = len(LADDER) // 2 + 1
    above = own["above"][..., :steps]
    counts = -np.diff(above, prepend=own["cells"][..., None])
    # The first step also holds the background's dim side.
    start = -2 * own["spread"] / (own["threshold"] - own["level"])
    widths = np.diff(np.broadcast_to(np.exp(LADDER[:steps]), above.shape), prepend=start[..., None])
    dimmer = np.maximum.accumulate(counts / widths, axis=-1)
    brighter = np.maximum.accumulate((counts / widths)[..., ::-1], axis=-1)[..., ::-1]
    valley = ramp((counts + FEW / 2) / widths / np.minimum(dimmer, brighter).clip(TINY), 0.6, 0.3)
    added = (above - above[..., -1:]) / (above + FEW)
    return (valley * added).max(axis=-1) * (1 - own["at_floor"])


def note(reasons: Mapping[str, float], share: float, names: Names) -> str:
    """What to look at, the gravest reason first; or else what is worth knowing."""
    listed = sorted(
        (name for name in reasons if reasons[name] >= UNCERTAIN), key=lambda name: -reasons[name]
    )
    notes = [_REASONS[name].format_map(names._asdict()) for name in listed]
    if not notes and share < 0.01:
        notes.append("marker absent or rare")
    if not notes and share > 0.95:
        notes.append("nearly all cells are positive")
    if names.absent:
        notes.append(f"partner absent: {', '.join(names.absent)}")
    elif not names.partners:
        notes.append("no exclusive partner")
    return "; ".join(notes)
