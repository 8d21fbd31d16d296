"""Positive controls: FOXP3 cells show what CD4 looks like where no gap in its histogram does."""

import numpy as np

from gpu_restore.restore.lineages import exclusive, implies
from gpu_restore.restore.profile import MIN_GROUP
from gpu_restore.restore.readings import Reading

_MOST_WRONG = 1 / 3  # of a control, the share that may lie on the wrong side of a cut


def read_subsets(markers: list[Reading]) -> None:
    """Cut one wide population in two, if its threshold misses cells that must be positive."""
    for marker in markers:
        if marker.own.valleys or not marker.own.background.ambiguous:
            continue
        present = [other for other in markers if other.own.present]
        subsets = [other for other in present if implies(other.name, marker.name)]
        if subsets:
            _cut(marker, subsets, [o for o in present if exclusive(marker.name, o.name)])


def _cut(marker: Reading, subsets: list[Reading], partners: list[Reading]) -> None:
    """Both controls must stand out from the other cells.

    Dim partners alone prove nothing, since cell types differ as much in background. Nor does a
    bright subset alone, since the cells with most autofluorescence are bright in everything.
    """
    positives, negatives = _controls(marker, subsets), _controls(marker, partners)
    others = np.isfinite(marker.column)
    for partner in partners:
        others[partner.own.bright] = False
    if not (positives and negatives and others.sum() >= MIN_GROUP):
        return
    name = max(positives, key=lambda name: np.median(positives[name]))
    positive, negative = positives[name], max(negatives.values(), key=np.median)
    level, usual = float(np.median(negative)), float(np.median(marker.column[others]))
    cut = (level + float(np.median(positive))) / 2
    wrong = negative >= min(cut, usual), positive <= cut, positive > marker.own.threshold
    # Many of the other cells are positive too, so the subset cannot stand far above them.
    stands_out = np.mean(positive > usual) - 0.5 > max(0.1, 1.5 / len(positive) ** 0.5)
    if cut > 0 and stands_out and max(map(np.mean, wrong)) <= _MOST_WRONG:
        marker.doubts[f"no gap; lowered to call the cells of {name}"] = marker.own.threshold
        marker.own = marker.own.cut_at(marker.column, level, cut)


def _controls(marker: Reading, others: list[Reading]) -> dict[str, np.ndarray]:
    """The marker in the brightest quarter of each one's cells: the rest may be neighbours."""
    found = {}
    for other in others:
        rows = other.own.bright[np.isfinite(marker.column[other.own.bright])]
        if len(rows) >= MIN_GROUP:
            values = other.column[rows]
            least = np.sort(values)[-max(MIN_GROUP, len(rows) // 4)]
            found[other.name] = marker.column[rows[values >= least]].astype(float)
    return found
