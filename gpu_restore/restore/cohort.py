"""Fit each marker for the whole cohort, and let a sample depart from that by one gain.

A true gain moves a sample's background and its signal together; a cold sample, or another
background, moves only one. A network weighs those readings. A second one weighs several opinions of
each candidate threshold: the sample's own scores, those of the other samples, and plain readings.
Both only weigh what the cells show, which limits their errors on cohorts unlike the simulated.

Arrays are samples by markers, of type ESTIMATE or of logarithms.
"""

from typing import NamedTuple

import numpy as np

from gpu_restore.restore import network
from gpu_restore.restore.curves import interpolate, softmax
from gpu_restore.restore.evidence import CANDIDATES, ON_FLOOR

MIN_CELLS = 100  # a smaller sample takes its thresholds from the cohort
_DOUBTS = ("disputed", *network.Scores._fields[1:])  # the others are the kinds of false stain
DECIDED = ("threshold", "lower", "upper", "share", *_DOUBTS, "background")
_AXIS = np.sinh(np.linspace(-2.8, 2.8, 160))[None]  # on which scores are pooled; finest near 0
# Otsu's criterion gets this much weight beyond what was learned, for tissue unlike any simulated.
_OTSU = 0.5


class Readings(NamedTuple):
    values: np.ndarray  # along the last axis: what each sign says of the gain
    features: np.ndarray
    telling: np.ndarray  # from 0 to 1: whether a sample has both negative and positive cells


def is_sound(own: np.ndarray) -> np.ndarray:
    """Whether a sample can have a threshold of its own."""
    return (own["cells"] >= MIN_CELLS) & np.isfinite(own["threshold"])


def decide(own: np.ndarray, slides: np.ndarray, is_published: bool) -> np.ndarray:
    """Each sample's numbers of DECIDED; NaN where it can have no threshold."""
    found, sound = np.full(own.shape, np.nan, [(name, float) for name in DECIDED]), is_sound(own)
    if not sound.any():
        return found
    readings = read_gains(own, slides)
    gains = find_gains(readings)
    for marker in np.flatnonzero(sound.any(axis=0)).tolist():
        rows, opinions, features = opinions_of(own, readings, gains, marker)
        ours, column, is_own = own[:, marker], found[:, marker], sound[:, marker]
        weights = np.logaddexp(0, network.weigh("cohort", features))
        chosen = _choose(ours[rows], (opinions @ weights[..., None])[..., 0])
        for name, values in zip(DECIDED[:-1], chosen, strict=True):
            column[name][rows] = values[:, 0]
        gain, threshold = np.exp(gains[:, marker]), column["threshold"]
        threshold = ours["published"] if is_published else threshold
        usual = np.median((threshold / gain)[is_own])
        column["threshold"] = np.where(is_own, threshold, usual * gain)
        column["background"] = np.median((ours["background"] / gain)[is_own]) * gain
        column["lower"] = np.fmin(column["lower"], column["threshold"])
        column["upper"] = np.fmax(column["upper"], column["threshold"])
        # Where negative cells are zeros, zero in every cell is an ordinary negative sample.
        is_negative = (np.median(ours["shape"][rows, ON_FLOOR]) > 0.7) & (ours["highest"] == 0)
        is_told = (ours["cells"] > 0) & ((ours["cells"] < MIN_CELLS) | is_negative)
        column[~(is_own | is_told)] = np.nan
    return found


def _choose(own: np.ndarray, log_odds: np.ndarray) -> list[np.ndarray]:
    """One marker's numbers of DECIDED, but for its background."""
    candidates, called = own["candidates"], own["called"]
    of_best = network.chance(log_odds + _OTSU * (own["otsu"].mean(axis=-1) - 1))
    place = network.preference(of_best, candidates) @ np.arange(CANDIDATES)[:, None]
    plausible = network.preference(of_best, candidates, 3)
    below, places = plausible.cumsum(axis=1) - plausible / 2, np.arange(CANDIDATES)[None]
    ends = interpolate(np.array([[0.05, 0.95]]), below, places)
    ends = ends.clip((candidates <= 0).sum(axis=1, keepdims=True))
    found = np.hsplit(network.value_at(np.hstack([place, ends]), candidates), 3)
    # The F1 that is lost if another plausible threshold is the right one. A few cells do not count.
    share, few = network.value_at(place, called), 0.003 + 5 / own["cells"][:, None]
    doubts = np.abs(called - share) / (called + share + few), *own["scores"].transpose(2, 0, 1)[1:]
    return [*found, share, *((plausible * each).sum(axis=1, keepdims=True) for each in doubts)]


def read_gains(own: np.ndarray, slides: np.ndarray) -> Readings:
    """`slides` numbers each sample's."""
    has = np.isfinite(own["threshold"])
    of_best = np.nan_to_num(own["scores"][..., 0])
    weights = network.preference(of_best, np.nan_to_num(own["candidates"], nan=1))
    share, sure = ((weights * np.nan_to_num(x)).sum(axis=-1) for x in (own["called"], of_best))
    fewer = np.minimum(share, 1 - share).clip(0) * own["cells"]
    telling = has * (fewer / (fewer + 10 + 0.003 * own["cells"]) * sure**2 + 1e-3)
    logs = [np.log(np.where(has, own[name], 1)) for name in ("background", "threshold", "signal")]
    signs = [has * (each - _mean(each, telling, 0)) for each in logs]
    # The same signs in the sample's other markers, and in its slide's other samples.
    in_panel = _of_other_markers(signs[0], has), _of_other_markers(signs[1], telling)
    same = slides[:, None] == np.unique(slides)
    totals = [same @ (same.T @ x) - x for x in (telling * signs[1], telling)]
    values = [np.zeros(own.shape), *signs, *in_panel, totals[0] / (totals[1] + 0.3)]
    spreads = [np.sqrt(_mean(sign**2, telling, 0)) for sign in signs]
    together = _mean(signs[0] * signs[2], telling, 0) / (spreads[0] * spreads[2] + 0.02)
    of_marker = [*np.log(np.add(spreads, 0.05)), 2 * together]
    about = [*of_marker, np.log1p(telling.sum(axis=0, keepdims=True) - telling)]
    about += [_mean(each, telling, None) for each in of_marker]
    # How far below the cohort's brightest cells a sample's are: in a cold one, very far.
    brightest = np.log(_mean(np.exp(signs[2]), telling, 0).clip(1e-9))
    about += [np.arcsinh(signs[2] - brightest), np.arcsinh(signs[1] - brightest), brightest]
    shape, narrowness = np.nan_to_num(own["shape"]), np.arcsinh(np.nan_to_num(own["narrowness"]))
    features = [
        *np.arcsinh(values[1:]),
        *(np.arcsinh(3 * np.abs(signs[a] - signs[b])) for a, b in ((0, 1), (0, 2), (1, 2))),
        np.arcsinh(10 * np.abs(signs[0] - in_panel[0])),
        *(narrowness, _mean(narrowness, telling, 0), _mean(narrowness, telling, None)),
        *(has, 2 * telling, 2 * share, sure, np.log1p(own["cells"]) / 3 - 2, *about),
        *(np.log1p(totals[1].clip(0)), np.log1p(has.sum(axis=1, keepdims=True))),
        np.log(max(1, has.any(axis=1).sum())),
        *(has * (logs[1] - logs[0]) / 2, _mean(logs[1] - logs[0], telling, 0) / 2),
        *(*np.moveaxis(shape, -1, 0), *(_mean(x, telling, 0) for x in np.moveaxis(shape, -1, 0))),
    ]
    stacked = np.stack(np.broadcast_arrays(*features), axis=-1).clip(-5, 5).astype(np.float32)
    return Readings(np.stack(values, axis=-1), stacked, telling)


def find_gains(readings: Readings) -> np.ndarray:
    return (softmax(network.weigh("gain", readings.features)) * readings.values).sum(axis=-1)


def opinions_of(
    own: np.ndarray, readings: Readings, gains: np.ndarray, marker: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The samples with estimates of a marker; opinions of each candidate; and how to weigh those.

    The opinions are log odds, along the last axis. The last array is the network's features.
    """
    (rows,) = np.nonzero(np.isfinite(own["threshold"][:, marker]))
    own, telling = own[rows, marker], readings.telling[rows, marker, None]
    usual, of_best = _mean(np.log(own["threshold"][:, None]), telling, 0), own["scores"][..., 0]
    logs = np.log((own["candidates"] / np.exp(usual)).clip(1e-9))
    scores, distances = [of_best.clip(1e-3, 1 - 1e-3)], []
    # The other samples' scores: as measured, by each sample's background, and by its gain.
    for shift in (0, readings.values[rows, marker, 1:2], gains[rows, marker, None]):
        weighed = telling * interpolate(_AXIS, logs - shift, of_best)
        others = (weighed.sum(axis=0) - weighed + 0.05) / (telling.sum() - telling + 0.1)
        scores.append(0.05 + 0.9 * interpolate(logs - shift, _AXIS, others))
        distance = np.arcsinh(3 * (logs - shift)).clip(-4, 4) * (len(rows) > 1)
        distances += [distance.clip(max=0), -distance.clip(0)]
    # A candidate far below the cohort's brightest cells may only cut a cold sample's noise.
    dimness = np.arcsinh(logs + usual - np.log(_mean(own["signal"][:, None], telling, 0)))
    distances += [(dimness + 1).clip(-3, 0), (dimness + 0.5).clip(-3, 0), (-dimness).clip(-3, 0)]
    found = [np.log(each / (1 - each)) for each in scores] + distances
    found += [*own["otsu"].transpose(2, 0, 1) - 1, np.ones(logs.shape), -np.ones(logs.shape)]
    opinions = np.stack(found, axis=-1, dtype=np.float32)
    # What they all say where the sample's own scores peak, where the pool's do, and at the top.
    views = [network.preference(each, own["candidates"]) for each in (scores[0], scores[-1])]
    said = [*((view[..., None] * opinions).sum(axis=1) for view in views), opinions[:, -1]]
    features = [readings.features[rows, marker], *(each[:, :-2] / 2 for each in said)]
    return rows, opinions, np.concatenate(features, axis=-1, dtype=np.float32)


def _mean(values: np.ndarray, weights: np.ndarray, axis: int | None) -> np.ndarray:
    total = weights.sum(axis=axis, keepdims=True)
    return (weights * values).sum(axis=axis, keepdims=True) / total.clip(1e-9)


def _of_other_markers(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = [x.sum(axis=1, keepdims=True) - x for x in (weights * values, 1.0 * weights)]
    return sums[0] / (sums[1] + 0.05)
