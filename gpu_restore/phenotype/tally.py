"""What a study reports of one sample: its types, their markers, and how clean its calls are."""

from functools import lru_cache
from itertools import product

import numpy as np

from gpu_restore.backends.protocol import Map
from gpu_restore.markers.lineages import exclusive, recognize
from gpu_restore.window import blocks

_VALUES = 2_000_000  # sorted at a time


def positivity(
    normalized: np.ndarray, is_own: np.ndarray, members: list[np.ndarray], each: Map = map
) -> np.ndarray:
    """By group of rows and marker: the share that `is_own`, and the median. NaN with no value."""
    found = np.full((len(members), normalized.shape[1], 2), np.nan)

    def tally(part: tuple[int, slice]) -> None:
        group, markers = part
        values = normalized.T[markers].take(members[group], axis=1)
        known = np.isfinite(values).sum(axis=1, dtype=np.int32)
        positive = is_own.T[markers].take(members[group], axis=1)
        share = positive.sum(axis=1, dtype=np.int32) / np.maximum(known, 1)
        both = np.stack([share, _medians(values, known)], axis=1)
        found[group, markers] = np.where(known[:, None] > 0, both, np.nan)

    columns = blocks(normalized.shape[1], max(1, _VALUES // max(1, len(normalized))))
    list(each(tally, product([g for g, rows in enumerate(members) if len(rows)], columns)))
    return found


def _medians(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Of each row's `known` values. The rows are left in another order."""
    count = values.shape[1]
    if (known == count).all():  # one middle for all, which is found faster than a sort
        values.partition(count // 2, axis=1)
        return (values[:, : (count + 1) // 2].max(axis=1) + values[:, count // 2]) / 2
    values.sort(axis=1)  # NaN comes last
    return np.take_along_axis(values, np.c_[(known - 1) // 2, known // 2], axis=1).mean(axis=1)


@lru_cache(maxsize=16)
def impossible_pairs(markers: tuple[str, ...]) -> np.ndarray:
    """Markers by markers: 1 where no cell is known to have both."""
    known = [i for i, marker in enumerate(markers) if recognize(marker)]
    pairs = np.zeros((len(markers),) * 2, np.float32)
    pairs[np.ix_(known, known)] = [
        [bool(exclusive(markers[i], markers[j])) for j in known] for i in known
    ]
    return pairs * pairs.T


def count_impossible(positive: np.ndarray, pairs: np.ndarray) -> int:
    """The cells that are positive for both markers of such a pair."""
    paired = np.flatnonzero(pairs.any(axis=0))
    positive = positive[:, paired]
    is_ruled_out = positive.astype(np.float32) @ pairs[np.ix_(paired, paired)] > 0
    return int((is_ruled_out & positive).any(axis=1).sum())
