"""Fit each marker for the whole cohort, and let a sample depart from that by one gain.

A true gain moves a sample's background and its signal together; a cold sample, or another
background, moves only one. A network weighs those readings. The samples' scores are then pooled on
that common scale, and a second network sets each sample's own cells against the pool.

Arrays are samples by markers, of type ESTIMATE or of logarithms.
"""

from typing import NamedTuple

import numpy as np

from gpu_restore.restore import network
from gpu_restore.restore.curves import interpolate
from gpu_restore.restore.estimate import own_scores
from gpu_restore.restore.evidence import BACKGROUND_FEATURES, CANDIDATES, ON_FLOOR, OTSU

_LEEWAY = 0.5  # a candidate this far from the cohort's threshold, in logs, counts a quarter
MIN_CELLS = 100  # a smaller sample takes its thresholds from the cohort
DECIDED = ("threshold", "lower", "upper", "share", *network.Scores._fields, "background")
_AXIS = np.sinh(np.linspace(-2.8, 2.8, 160))[None]  # on which scores are pooled; finest near 0


class Readings(NamedTuple):
    values: np.ndarray  # along the last axis: what each sign says of the gain
    features: np.ndarray
    telling: np.ndarray  # from 0 to 1: whether a sample has both negative and positive cells
    usual: np.ndarray  # each marker's threshold, for a gain of 1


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
        rows, features, usual = pooled_features(own, readings, gains, marker)
        ours, column, is_own = own[:, marker], found[:, marker], sound[:, marker]
        gain = np.exp(gains[:, marker])
        chosen = _choose(ours[rows], features, usual * gain[rows, None])
        for name, values in zip(DECIDED[:-1], chosen, strict=True):
            column[name][rows] = values[:, 0]
        if is_published:
            column["threshold"] = ours["published"]
            usual = np.median((ours["published"] / gain)[is_own])
        column["threshold"] = np.where(is_own, column["threshold"], usual * gain)
        column["background"] = np.median((ours["background"] / gain)[is_own]) * gain
        column["lower"] = np.fmin(column["lower"], column["threshold"])
        column["upper"] = np.fmax(column["upper"], column["threshold"])
        # Where negative cells are zeros, zero in every cell is an ordinary negative sample.
        is_negative = (np.median(ours["shape"][rows, 0, ON_FLOOR]) > 0.7) & (ours["highest"] == 0)
        is_told = (ours["cells"] > 0) & ((ours["cells"] < MIN_CELLS) | is_negative)
        column[~(is_own | is_told)] = np.nan
    return found


def _choose(own: np.ndarray, features: np.ndarray, expected: np.ndarray) -> list[np.ndarray]:
    """One marker's thresholds and their intervals, and at each the called share and the scores."""
    candidates, scores, prior = own["candidates"], network.chance(own["scores"]), np.ones(1)
    scores[..., 0] = own_scores(own)
    if len(own) > 1:
        scores = network.chance(network.score("cohort", features))
        # Where a sample's own cells leave the threshold open, it stays near the cohort's.
        prior = (1 + (np.log((candidates / expected).clip(1e-300)) / _LEEWAY) ** 2) ** -2
    otsu = own["shape"][..., OTSU].astype(float)
    otsu = (otsu / otsu.max(axis=1, keepdims=True).clip(1e-9)) ** 3
    # Otsu's criterion does not share the simulation's faults. A sure network outweighs it.
    weight = 0.4 - 0.28 * scores[..., 0].max(axis=1, keepdims=True) ** 8
    of_best = (1 - weight) * scores[..., 0] + weight * otsu
    weights = network.preference(of_best, candidates) * prior
    place = weights @ np.arange(CANDIDATES)[:, None] / weights.sum(axis=1, keepdims=True)
    plausible = network.preference(of_best, candidates, 3) * prior
    ends = np.array([0.05, 0.95]) * plausible.sum(axis=1, keepdims=True)
    ends = interpolate(ends, plausible.cumsum(axis=1) - plausible / 2, np.arange(CANDIDATES)[None])
    ends = ends.clip((candidates <= 0).sum(axis=1, keepdims=True))
    found = np.hsplit(network.value_at(np.hstack([place, ends]), candidates), 3)
    return found + [network.value_at(place, x) for x in (own["called"], *scores.transpose(2, 0, 1))]


def read_gains(own: np.ndarray, slides: np.ndarray) -> Readings:
    """`slides` numbers each sample's."""
    has = np.isfinite(own["threshold"])
    of_best = np.nan_to_num(own_scores(own))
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
    shape = np.nan_to_num(own["shape"][..., 0, BACKGROUND_FEATURES].astype(float))
    features = [
        *np.arcsinh(values[1:]),
        *(np.arcsinh(3 * np.abs(signs[a] - signs[b])) for a, b in ((0, 1), (0, 2), (1, 2))),
        np.arcsinh(10 * np.abs(signs[0] - in_panel[0])),
        # The background's width against its level:
        np.log(np.sinh(2 * shape[..., 0].clip(0.01))) - 3 * shape[..., 1],
        *(has, 2 * telling, 2 * share, sure, np.log1p(own["cells"]) / 3 - 2, *about),
        *(np.log1p(totals[1].clip(0)), np.log1p(has.sum(axis=1, keepdims=True))),
        np.log(max(1, has.any(axis=1).sum())),
        *(has * (logs[1] - logs[0]) / 2, _mean(logs[1] - logs[0], telling, 0) / 2),
        *(*np.moveaxis(shape, -1, 0), *(_mean(x, telling, 0) for x in np.moveaxis(shape, -1, 0))),
    ]
    stacked = np.stack(np.broadcast_arrays(*features), axis=-1).clip(-5, 5).astype(np.float32)
    return Readings(np.stack(values, axis=-1), stacked, telling, _mean(logs[1], telling, 0)[0])


def find_gains(readings: Readings) -> np.ndarray:
    return (network.gain_weights(readings.features) * readings.values).sum(axis=-1)


def pooled_features(
    own: np.ndarray, readings: Readings, gains: np.ndarray, marker: int
) -> tuple[np.ndarray, np.ndarray, float]:
    """The samples with estimates of a marker, the network's features, and the usual threshold."""
    (rows,) = np.nonzero(np.isfinite(own["threshold"][:, marker]))
    own, gains = own[rows, marker], gains[rows, marker, None]
    telling = readings.telling[rows, marker, None]
    logs = np.log((own["candidates"] / np.exp(readings.usual[marker])).clip(1e-9))
    curves = own_scores(own), own["called"]
    others, found = telling.sum() - telling, []
    # As measured, by each sample's background, and last by its gain.
    for shift in (0 * gains, readings.values[rows, marker, 1:2], gains):
        of_best, called = (interpolate(_AXIS, logs - shift, curve) for curve in curves)
        pooled = (telling * of_best).sum(axis=0, keepdims=True)
        called = (called.sum(axis=0) - called) / max(1, len(rows) - 1)
        of_others = (pooled - telling * of_best) / (others + 0.1)
        for curve in of_others, np.log((called + 1e-4) / (1.0001 - called)) / 12:
            found.append(3 * interpolate(logs - shift, _AXIS, curve))
        middle = network.preference(pooled / telling.sum(), np.ones(1)) @ _AXIS.T
        found.append(np.arcsinh(3 * (logs - shift - middle)) / 2)
    bright = np.log(_mean(own["signal"][:, None], telling, 0)) - readings.usual[marker]
    found.append(np.arcsinh(logs - bright))
    of_gain = readings.features[rows, marker, None].repeat(CANDIDATES, axis=1)
    features = [own["shape"], own["scores"] / 3, own["plain"][..., None] / 3]
    features += [np.stack(found, axis=-1), of_gain]
    threshold = float(np.exp(readings.usual[marker] + middle.item()))
    return rows, np.concatenate(features, axis=-1, dtype=np.float32).clip(-5, 5), threshold


def _mean(values: np.ndarray, weights: np.ndarray, axis: int | None) -> np.ndarray:
    total = weights.sum(axis=axis, keepdims=True)
    return (weights * values).sum(axis=axis, keepdims=True) / total.clip(1e-9)


def _of_other_markers(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    sums = [x.sum(axis=1, keepdims=True) - x for x in (weights * values, 1.0 * weights)]
    return sums[0] / (sums[1] + 0.05)
