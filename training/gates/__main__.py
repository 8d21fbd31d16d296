"""Train the threshold networks from one seed, on simulated cohorts: `python -m training.gates`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from gpu_restore.restore import cohort, network
from gpu_restore.restore.estimate import no_estimates, own_numbers
from gpu_restore.restore.evidence import SHAPE_FEATURES
from training.gates import examples
from training.gates.fit import fit_gains, fit_scores

ALONE, COHORTS = 40_000, 12_000  # simulated studies of one sample, and of several
STEPS = 24_000
_SIZES = (2, 3, 4, 4, 6, 8, 10, 16)
_TOGETHER = 200  # studies from one seed


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m training.gates", description=__doc__)
    parser.add_argument("--out", type=Path, default=network.WEIGHTS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--length", type=float, default=1.0, help="times the usual work")
    options = parser.parse_args()
    torch.set_num_threads(1)  # always, since the order of sums depends on it
    torch.set_flush_denormal(True)
    torch.manual_seed(options.seed)
    steps, trained = max(1, round(STEPS * options.length)), {}
    network.WEIGHTS = options.out

    def keep(name: str, weights: dict[str, np.ndarray]) -> None:
        """Each network is trained on what the ones before it make of the cohorts."""
        trained.update({f"{name}.{key}": array for key, array in weights.items()})
        np.savez_compressed(options.out, **trained)
        network.weights.cache_clear()

    alone = [s for _, (s,) in _simulated(options.seed, ALONE * options.length, (1,))]
    features, scores = (
        np.concatenate([getattr(s, n)[s.is_wanted] for s in alone]) for n in ("features", "scores")
    )
    del alone
    keep("own", fit_scores(features, scores, 40, steps))
    keep("plain", fit_scores(features[..., :SHAPE_FEATURES], scores, 32, steps))
    del features, scores

    torch.manual_seed(options.seed)
    studies = [
        _estimated(*study) for study in _simulated(options.seed, COHORTS * options.length, _SIZES)
    ]
    keep("gain", fit_gains(*_joined(_gain_examples(*study) for study in studies), steps // 3 + 1))
    pooled = _joined(each for study in studies for each in _pooled_examples(*study))
    del studies
    keep("cohort", fit_scores(*pooled, 32, steps))


def _simulated(seed: int, count: float, sizes: tuple[int, ...]) -> Iterator:
    parts = range(0, total := max(1, round(count)), _TOGETHER)
    tasks = (
        delayed(_simulate)([seed, len(sizes), i], min(_TOGETHER, total - i), sizes) for i in parts
    )
    return (study for part in Parallel(-1, return_as="generator")(tasks) for study in part)


def _simulate(seed: list[int], count: int, sizes: tuple[int, ...]) -> list:
    rng = np.random.default_rng(seed)
    with threadpool_limits(1):
        return [examples.cohort(rng, rng.choice(sizes)) for _ in range(count)]


def _estimated(markers: int, samples: list[examples.Example]) -> tuple:
    """A cohort's own estimates, the readings of its gains, its true gains and its true scores."""
    own, gains = no_estimates((len(samples), markers)), np.zeros((len(samples), markers))
    scores = np.zeros((*own.shape, *samples[0].scores.shape[1:]), np.float16)
    for i, each in enumerate(samples):
        at = i, each.places
        own[at] = own_numbers(
            each.curves, each.candidates, each.counts, each.features.astype(np.float32)
        )
        gains[at], scores[at] = each.log_gain, each.scores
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
    for marker in np.flatnonzero(np.isfinite(own["threshold"]).sum(axis=0) > 1):
        rows, features, _ = cohort.pooled_features(own, readings, gains, marker)
        if np.isfinite(scores[rows, marker]).all():
            yield features.astype(np.float16), scores[rows, marker]


def _joined(parts: Iterator[tuple]) -> list[np.ndarray]:
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


if __name__ == "__main__":
    main()
