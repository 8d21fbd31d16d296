"""Train the threshold networks from one seed, on simulated cohorts: `python -m training.gates`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from gpu_restore.restore import cohort, network
from gpu_restore.restore.estimate import no_estimates, own_numbers
from gpu_restore.restore.evidence import CANDIDATES, PLAIN_FEATURES
from training.chance import Random
from training.gates import examples
from training.gates.fit import fit_cohort, fit_gains, fit_scores

ALONE, COHORTS = 44_000, 14_000  # simulated studies of one sample, and of several
TIDY = 10_000  # further ones with tight populations, in which a gain can be read exactly
STEPS = 30_000  # of the networks that score; those that weigh need fewer
_SIZES = (1, 1, 2, 3, 4, 4, 6, 8, 10, 16)
_TOGETHER = 200  # studies from one seed


class Cohort(NamedTuple):
    own: np.ndarray
    readings: cohort.Readings
    gains: np.ndarray  # the true ones
    scores: np.ndarray  # the true ones; NaN for a marker that is not to be learned from


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.gates", description=__doc__)
    parser.add_argument("--out", type=Path, default=network.WEIGHTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--length", type=float, default=1.0, help="times the usual work")
    options = parser.parse_args()
    seed, steps, trained = options.seed, max(1, round(STEPS * options.length)), {}
    network.WEIGHTS = options.out

    def keep(name: str, weights: dict[str, np.ndarray]) -> None:
        """Each network is trained on what the ones before it make of the cohorts."""
        trained.update({f"{name}.{key}": array for key, array in weights.items()})
        np.savez_compressed(options.out, **trained)
        network.weights.cache_clear()

    features, scores = _joined(_in_parts(_alone, ALONE * options.length, seed))
    own, plain = Parallel(-1)(
        [
            delayed(fit_scores)(features, scores, 64, steps, seed + 1),
            delayed(fit_scores)(features[..., :PLAIN_FEATURES].copy(), scores, 40, steps, seed),
        ]
    )
    keep("own", own)
    keep("plain", plain)
    del features, scores

    studies = list(_in_parts(partial(_cohort, options.out), COHORTS * options.length, seed + 1))
    tidy = _in_parts(partial(_cohort, options.out, tidy=1), TIDY * options.length, seed + 2)
    gains = _joined(map(_gain_examples, chain(studies, tidy)))
    keep("gain", fit_gains(*gains, steps // 2 + 1, seed))
    opinions = _joined(each for study in studies for each in _opinion_examples(study))
    del studies, gains
    keep("cohort", fit_cohort(*opinions, steps // 3 + 1, seed))


def _in_parts(simulate: Callable[[Random], tuple], count: float, seed: int) -> Iterator[tuple]:
    """So many studies, which do not depend on the number of cores."""
    parts = range(0, total := max(1, round(count)), _TOGETHER)
    tasks = (delayed(_part)(simulate, [seed, i], min(_TOGETHER, total - i)) for i in parts)
    return (study for part in Parallel(-1, return_as="generator")(tasks) for study in part)


def _part(simulate: Callable[[Random], tuple], seed: list[int], count: int) -> list[tuple]:
    rng = np.random.default_rng(seed)
    with threadpool_limits(1):
        return [simulate(rng) for _ in range(count)]


def _alone(rng: Random) -> tuple:
    _, (sample,) = examples.cohort(rng, 1)
    return sample.features[sample.is_wanted], sample.scores[sample.is_wanted]


def _cohort(weights: Path, rng: Random, **kind: float) -> Cohort:
    network.WEIGHTS = weights
    markers, samples = examples.cohort(rng, rng.choice(_SIZES), **kind)
    own = no_estimates((len(samples), markers))
    gains, scores = np.zeros(own.shape), np.zeros((*own.shape, CANDIDATES), np.float16)
    for i, each in enumerate(samples):
        at = i, each.places
        own[at] = own_numbers(each.evidence, each.features.astype(np.float32))
        gains[at], scores[at] = each.log_gain, each.scores[..., 0]
        scores[i, each.places[~each.is_wanted]] = np.nan
    readings = cohort.read_gains(own, np.array([each.slide for each in samples]))
    return Cohort(own, readings, gains, scores)


def _gain_examples(study: Cohort) -> tuple:
    has, weights = np.isfinite(study.own["threshold"]), study.readings.telling
    gains = study.gains - (study.gains * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-9)
    return study.readings.features[has], study.readings.values[has], gains[has]


def _opinion_examples(study: Cohort) -> Iterator[tuple]:
    own, gains = study.own, cohort.find_gains(study.readings)
    for marker in np.flatnonzero(np.isfinite(own["threshold"]).any(axis=0)):
        rows, opinions, features = cohort.opinions_of(own, study.readings, gains, marker)
        if np.isfinite(study.scores[rows, marker]).all():
            yield opinions.astype(np.float16), features, study.scores[rows, marker]


def _joined(parts: Iterator[tuple]) -> list[np.ndarray]:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


if __name__ == "__main__":
    main()
