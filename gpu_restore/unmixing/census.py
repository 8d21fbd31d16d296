"""What each sample holds of each object type."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from gpu_restore.unmixing.object_types import ObjectTypes

# An object's vote is its size to this power. With plain counts, a large connected structure, such
# as a mitochondrial network, would weigh no more than a speck. With a higher power, a few giant
# objects would decide the result.
_SIZE_POWER = 0.25
_CHUNK = 1 << 16


class Census(NamedTuple):
    """Tables of samples by types. Noise is judged on `counts`; shares come from `votes`.

    An object's vote is split among the types that it resembles, and grows slowly with its size,
    so a small change to an image makes a small change to its votes. The average vote is one.
    """

    counts: np.ndarray
    votes: np.ndarray
    light: np.ndarray

    def take(self, rows: np.ndarray) -> "Census":
        return Census(*(table[rows] for table in self))


def take_census(
    objects: pd.DataFrame, rows: np.ndarray, height: int, types: ObjectTypes | None
) -> Census:
    """Sum the objects, which have a `type`, into their `rows` of the tables."""
    shape = height, len(types.centres) if types else 1
    places = rows.astype(np.int64) * shape[1] + objects["type"].to_numpy()
    counts, light = (
        np.bincount(places, weights, shape[0] * shape[1]).reshape(shape)
        for weights in (None, objects["fluorescence"].to_numpy())
    )
    votes = np.zeros(shape)
    if types and len(objects):
        weights = objects["size"].to_numpy(np.float64) ** _SIZE_POWER
        weights /= weights.mean()
        for start in range(0, len(objects), _CHUNK):
            part = slice(start, start + _CHUNK)
            touched, owners = np.unique(rows[part], return_inverse=True)
            ballots = csr_array((weights[part], (owners, np.arange(len(owners)))))
            votes[touched] += ballots @ types.likeness(objects.iloc[part])
    return Census(counts, votes, light)
