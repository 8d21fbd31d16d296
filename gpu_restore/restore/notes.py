"""How much each threshold deserves a look, and what to look at. Doubt never changes a threshold."""

from collections import defaultdict

import numpy as np

from gpu_restore.calls import IMPOSSIBLE
from gpu_restore.restore.curves import FEW
from gpu_restore.restore.partners import relations

UNCERTAIN = 0.35  # from this doubt on, a threshold is listed
_FALSE_STAIN = {
    "glow": "many of its cells glow without an antibody: check for autofluorescence or red cells",
    "leak": "it follows another marker's light: check for bleed-through",
    "rim": "many of its cells lie on the tissue's rim: check whether the edge took up the antibody",
}
# Tissue has true stain at its edge too, so the network puts a rim's share low.
_WEIGHTS = {"glow": 2.5, "leak": 2.5, "rim": 6}
_NEAR = "many cells lie near the threshold: check that those just above it have their own stain"
_FLAT = "hardly a cell stands out: check whether the marker is absent, weak or on nearly every cell"


def impossible(markers: list[str], found: np.ndarray, cells: np.ndarray) -> dict[str, list[str]]:
    """Results that no tissue has, for both markers of each pair. `cells` are some of a sample's."""
    (excludes, _, subsets), notes = relations(tuple(markers)), defaultdict(list)
    calls = (cells > found["threshold"]).astype(np.float32)
    both, each = calls.T @ calls, calls.sum(axis=0)
    share = found["share"]
    beyond = share > 2 * share[:, None] + 0.03
    for i, j in zip(*np.nonzero(subsets & beyond), strict=True):
        shares = f"{markers[j]} is on {share[j]:.0%} of cells and {markers[i]} on {share[i]:.0%}"
        for marker in markers[i], markers[j]:
            notes[marker].append(f"{IMPOSSIBLE}{shares}, though its cells have both")
    many = (both > 0.75 * np.minimum(each, each[:, None])) & (both > 0.05 * len(cells) + FEW / 2)
    for i, j in zip(*np.nonzero(np.triu(many & (excludes | excludes.T))), strict=True):
        words = f"{both[i, j] / len(cells):.0%} of cells have both {markers[i]} and {markers[j]}"
        for marker in markers[i], markers[j]:
            notes[marker].append(f"{IMPOSSIBLE}{words}, which exclude each other")
    return notes


def doubt_and_note(found: np.ndarray, impossibilities: list[str]) -> tuple[float, str]:
    """Each reason's doubt is about the share of the calls that it puts in question."""
    is_mixed = 0.01 <= found["share"] <= 0.95
    reasons = {note: _WEIGHTS[name] * found[name] for name, note in _FALSE_STAIN.items()}
    reasons[_NEAR if is_mixed else _FLAT] = 2.4 * found["disputed"]
    reasons |= dict.fromkeys(impossibilities[:1], 9)
    doubts = [note for note in reasons if reasons[note] >= UNCERTAIN]
    note = "; ".join(sorted(doubts, key=lambda each: -reasons[each]))
    if not note and not is_mixed:
        note = "marker absent or rare" if found["share"] < 0.01 else "nearly all cells are positive"
    return min(1, float(np.nanmax([0, *reasons.values()]))), note


def of_partners(partners: str, absent: list[str]) -> str:
    if absent:
        return f"partner absent: {', '.join(absent)}"
    return "" if partners else "no exclusive partner"
