"""From samples to thresholds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.restore.background import fit_background
from gpu_restore.restore.inputs import Sample, Settings
from gpu_restore.restore.lineages import exclusive
from gpu_restore.restore.profile import Profile, compare_pairs, profile
from gpu_restore.restore.ssc import split_angles

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = [
    "sample",
    "marker",
    "threshold",
    "status",
    "partners",
    "note",
    "lower",
    "upper",
    "uncertain",
]


def _control(x: np.ndarray, y: np.ndarray, p: Profile, q: Profile, backend: Backend) -> np.ndarray:
    sides = [np.arctan2(q.signal(y[r]), p.signal(x[r])) for r in (p.brightest, q.bright)]
    marks = np.sort(np.r_[tuple(np.nanquantile(s, (np.arange(16) + 0.5) / 16) for s in sides)])
    return q.bright[sides[1] > split_angles(marks[None], backend)[0]]


def negative_control(
    marker: np.ndarray, partner: np.ndarray, settings: Settings, backend: Backend
) -> np.ndarray:
    p, q = profile(marker), profile(partner)
    mask = np.zeros(len(marker), bool)
    if isinstance(p, Profile) and isinstance(q, Profile) and len(q.bright):
        mask[_control(marker, partner, p, q, backend)] = True
    return mask


def find_thresholds(
    samples: Sequence[Sample],
    pairs: Mapping[str, Sequence[str]],
    settings: Settings,
    backend: Backend,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    import pandas as pd

    rows, scores = [], []
    for sample in samples:
        columns = dict(zip(sample.markers, np.ascontiguousarray(sample.values.T), strict=True))
        seen = {name: profile(column) for name, column in columns.items()}
        good = {name: p for name, p in seen.items() if isinstance(p, Profile)}
        names = list(good)
        if good:
            ratios, both = compare_pairs(np.array([columns[n] for n in good]), list(good.values()))
        for name, p in seen.items():
            if isinstance(p, str):
                rows.append((sample.name, name, np.nan, "failed", "", p, np.nan, np.nan, False))
                continue
            i, found = names.index(name), {}
            for j in np.argsort(-ratios[i]):
                other = names[j]
                known = other in pairs[name] if name in pairs else exclusive(name, other)
                if known is None:
                    known = both[i, j] < 0.3 * both[i, i] * both[j, j] / p.cells
                if j != i and known and both[j, j] >= 30 and len(found) < 5:
                    control = _control(columns[name], columns[other], p, good[other], backend)
                    if len(control) >= 30:
                        found[other] = fit_background(np.sort(columns[name][control])).threshold
                if j != i:
                    scores.append((sample.name, name, other, ratios[i, j], other in found))
            all_ = list(found.values()) or [p.own.threshold]
            status = "paired" if found else "unpaired"
            rows.append(
                (
                    sample.name,
                    name,
                    float(np.median(all_)),
                    status,
                    ";".join(found),
                    "",
                    min(all_),
                    max(all_),
                    False,
                )
            )
    return pd.DataFrame(rows, columns=COLUMNS), pd.DataFrame(
        scores, columns=["sample", "marker", "partner", "svd_ratio", "used"]
    )
