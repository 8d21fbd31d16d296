"""Train the threshold networks from one seed, on simulated cohorts: `python -m training.gates`."""

import argparse
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from gpu_restore.restore import cohort, network
from gpu_restore.restore.estimate import no_estimates, own_numbers
from gpu_restore.restore.evidence import CANDIDATES, PLAIN_FEATURES
from training.chance import Random
from training.gates import examples
from training.gates.fit import fit_cohort, fit_gains, fit_scores

ALONE, COHORTS = 36_000, 14_000  # simulated studies of one sample, and of several
STEPS = 18_000
_SIZES = (1, 1, 2, 3, 4, 4, 6, 8, 10, 16)
_TOGETHER = 200  # studies from one seed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.gates", description=__doc__)
    parser.add_argument("--out", type=Path, default=network.WEIGHTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--length", type=float, default=1.0, help="times the usual work")
    options = parser.parse_args()
    seed, steps, trained = options.seed, max(1, round(STEPS * options.length)), {}
    network.WEIGHTS = options.out

    def keep(**networks: dict[str, np.ndarray]) -> None:
        """Each network is trained on what the ones before it make of the cohorts."""
        for name, weights in networks.items():
            trained.update({f"{name}.{key}": array for key, array in weights.items()})
        np.savez_compressed(options.out, **trained)
        network.weights.cache_clear()

    features, scores = _joined(_in_parts(_alone, ALONE * options.length, seed))
    own, plain = Parallel(-1)(
        delayed(fit_scores)(seen, scores, width, steps, seed)
        for seen, width in ((features, 40), (features[..., :PLAIN_FEATURES].copy(), 32))
    )
    keep(own=own, plain=plain)
    del features, scores

    studies = list(_in_parts(partial(_cohort, options.out), COHORTS * options.length, seed + 1))
    signs = _joined(_gain_examples(*study) for study in studies)
    keep(gain=fit_gains(*signs, steps // 2 + 1, seed))
    pooled = _joined(each for study in studies for each in _pooled_examples(*study))
    del studies
    keep(cohort=fit_cohort(*pooled, steps // 2 + 1, seed))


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


def _cohort(weights: Path, rng: Random) -> tuple:
    """A cohort's own estimates, the readings of its gains, its true gains and its true scores."""
    network.WEIGHTS = weights
    markers, samples = examples.cohort(rng, rng.choice(_SIZES))
    own, gains = no_estimates((len(samples), markers)), np.zeros((len(samples), markers))
    scores = np.zeros((*own.shape, CANDIDATES), np.float16)
    for i, each in enumerate(samples):
        at = i, each.places
        own[at] = own_numbers(
            each.curves, each.candidates, each.counts, each.features.astype(np.float32)
        )
        gains[at], scores[at] = each.log_gain, each.scores[..., 0]
        scores[i, each.places[~each.is_wanted]] = np.nan
    return own, cohort.read_gains(own, np.array([each.slide for each in samples])), gains, scores


def _gain_examples(
    own: np.ndarray, readings: cohort.Readings, gains: np.ndarray, _: np.ndarray
) -> tuple:
    has, weights = np.isfinite(own["threshold"]), readings.telling
    gains = gains - (gains * weights).sum(axis=0) / weights.sum(axis=0).clip(1e-9)
    return readings.features[has], readings.values[has], gains[has]


def _pooled_examples(
    own: np.ndarray, readings: cohort.Readings, _: np.ndarray, scores: np.ndarray
) -> Iterator[tuple]:
    gains = cohort.find_gains(readings)
    for marker in np.flatnonzero(np.isfinite(own["threshold"]).any(axis=0)):
        rows, opinions, features = cohort.opinions_of(own, readings, gains, marker)
        if np.isfinite(scores[rows, marker]).all():
            yield opinions.astype(np.float16), features, scores[rows, marker]


def _joined(parts: Iterator[tuple]) -> list[np.ndarray]:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


if __name__ == "__main__":
    main()
