"""The small networks that score candidate thresholds and weigh gains; see `training/gates`."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpu_restore.restore.curves import interpolate, softmax

WEIGHTS = Path(__file__).with_name("weights.npz")
STRIDES = (1, 2, 4, 8)  # each layer looks this many candidates to either side, and at all of them
SHARPNESS, PERFECT = 6, 1.03  # a candidate's weight is this power of its distance from that score
_AT_ONCE = 32  # rows, whose layers then fit in the cache


class Scores(NamedTuple):
    """What a network expects of each candidate, from 0 to 1."""

    of_best: Any  # its F1, over that of the best threshold
    # The shares of its calls that are false stain:
    glow: Any
    leak: Any
    rim: Any


@cache
def weights(name: str) -> dict[str, np.ndarray]:
    with np.load(WEIGHTS) as stored:
        own = (key for key in stored if key.startswith(f"{name}."))
        return {key.partition(".")[2]: stored[key].astype(np.float32) for key in own}


def score(name: str, features: np.ndarray) -> np.ndarray:
    """The log odds of the `Scores`, along the last axis. `features` go by row and candidate."""
    w, found = weights(name), np.empty((*features.shape[:2], len(Scores._fields)), np.float32)
    for start in range(0, len(features), _AT_ONCE):
        state = _times(features[start : start + _AT_ONCE], w["first"]) + w["place"]
        for layer, stride in enumerate(STRIDES):
            active = np.maximum(state, 0)
            before, mixed, after = (_times(active, matrix) for matrix in w["near"][layer])
            mixed[:, stride:] += before[:, :-stride]
            mixed[:, :-stride] += after[:, stride:]
            overall = np.hstack([active.mean(axis=1), active.max(axis=1)]) @ w["overall"][layer]
            mixed += (overall + w["bias"][layer])[:, None]
            state += _times(np.maximum(mixed, 0, out=mixed), w["back"][layer])
        found[start : start + _AT_ONCE] = _times(np.maximum(state, 0), w["last"]) + w["offset"]
    return found


def weigh(name: str, features: np.ndarray) -> np.ndarray:
    """How much each reading of a gain, or each opinion of a threshold, counts, as a logarithm.

    It is the mean of several networks, which err in different ways on what they never saw.
    """
    w, rows = weights(name), features.reshape(-1, features.shape[-1])
    hidden = np.maximum(rows @ w["first"] + w["bias"][0], 0)
    found = np.maximum(hidden @ w["second"] + w["bias"][1], 0) @ w["last"] + w["offset"]
    return found.mean(axis=0).reshape(*features.shape[:-1], -1)


def chance(log_odds: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(log_odds.astype(float) / 2)) / 2


def preference(
    of_best: np.ndarray, candidates: np.ndarray, sharpness: float = SHARPNESS
) -> np.ndarray:
    """A weight for each candidate, mostly on the best. Only those above zero can be thresholds."""
    return softmax(np.where(candidates > 0, -sharpness * np.log(PERFECT - of_best), -np.inf))


def value_at(places: np.ndarray, by_candidate: np.ndarray) -> np.ndarray:
    """At a place between two candidates."""
    return interpolate(places, np.arange(by_candidate.shape[1])[None], by_candidate)


def _times(rows: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    return (rows.reshape(-1, len(matrix)) @ matrix).reshape(*rows.shape[:2], -1)
