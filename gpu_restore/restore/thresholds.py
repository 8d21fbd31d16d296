"""From samples to thresholds: the order of the steps, and the tables that they give."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.restore.controls import control_rows, landmarks, split_angles
from gpu_restore.restore.inputs import Sample, Settings
from gpu_restore.restore.partners import choose_partners
from gpu_restore.restore.survey import Survey, survey
from gpu_restore.restore.verdict import Verdict, failure, judge

if TYPE_CHECKING:
    import pandas as pd

_BATCH_VALUES = 20_000_000  # samples share a launch until their working copies hold this many
_THRESHOLDS = {
    "sample": object,
    "marker": object,
    "threshold": float,
    "status": object,
    "partners": object,
    "note": object,
    "lower": float,
    "upper": float,
    "uncertain": bool,
}
_SCORES = {"sample": object, "marker": object, "partner": object, "svd_ratio": float, "used": bool}


def find_thresholds(
    samples: Iterable[Sample],
    pairs: Mapping[str, Sequence[str]],
    settings: Settings,
    backend: Backend,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A threshold for each sample and marker, and the scores of all pairs.

    `pairs` gives the partners of some markers; the others get theirs automatically.
    """
    rows, scores = [], []
    for batch in _batches(samples):
        for sample, (seen, verdicts) in zip(
            batch, _judge_batch(batch, pairs, settings, backend), strict=True
        ):
            for marker in sample.markers:
                v = verdicts[marker]
                row = v.threshold, v.status, ";".join(v.partners), v.note, v.lower, v.upper
                rows.append((sample.name, marker, *row, v.uncertain))
            names = [marker.name for marker in seen.markers]
            for marker, ratios in zip(names, seen.ratios.tolist(), strict=True):
                used = verdicts[marker].partners
                scores += [
                    (sample.name, marker, partner, ratio, partner in used)
                    for partner, ratio in zip(names, ratios, strict=True)
                    if partner != marker
                ]
    return _frame(rows, _THRESHOLDS), _frame(scores, _SCORES)


def negative_controls(
    sample: Sample, pairs: Sequence[tuple[str, str]], settings: Settings, backend: Backend
) -> list[np.ndarray]:
    """The rows of each (marker, partner)'s control; none if the pair is not usable."""
    seen = survey(sample.markers, sample.values)
    index = {marker.name: i for i, marker in enumerate(seen.markers)}
    usable = {
        (marker, partner): (index[marker], index[partner])
        for marker, partner in pairs
        if marker in index and partner in index and seen.markers[index[partner]].own.present
    }
    splits = _splits([(seen, *pair) for pair in usable.values()], settings, backend)
    rows = {names: control_rows(seen, *pair, next(splits)) for names, pair in usable.items()}
    return [rows.get(names, np.empty(0, np.uint32)) for names in pairs]


def _frame(rows: list[tuple], types: Mapping[str, type]) -> pd.DataFrame:
    import pandas as pd

    table = np.array(rows, list(types.items()))
    return pd.DataFrame({name: table[name] for name in types})


def _splits(
    pairs: list[tuple[Survey, int, int]], settings: Settings, backend: Backend
) -> Iterator[float]:
    angles = np.array([landmarks(*pair, settings.method) for pair in pairs])
    return iter(split_angles(angles, settings.method, backend) if pairs else [])


def _batches(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    batch: list[Sample] = []
    size = 0
    for sample in samples:
        if batch and size + sample.values.size > _BATCH_VALUES:
            yield batch
            batch, size = [], 0
        batch.append(sample)
        size += sample.values.size
    if batch:
        yield batch


def _judge_batch(
    batch: list[Sample], pairs: Mapping[str, Sequence[str]], settings: Settings, backend: Backend
) -> Iterator[tuple[Survey, dict[str, Verdict]]]:
    surveys = [survey(sample.markers, sample.values) for sample in batch]
    choices = [choose_partners(seen, pairs) for seen in surveys]
    every_pair = [
        (seen, marker, partner)
        for seen, chosen in zip(surveys, choices, strict=True)
        for marker, choice in enumerate(chosen)
        for partner in choice.partners
    ]
    splits = _splits(every_pair, settings, backend)
    for seen, chosen in zip(surveys, choices, strict=True):
        verdicts = {name: failure(reason) for name, reason in seen.failures.items()}
        for marker, choice in enumerate(chosen):
            controls = {
                partner: seen.markers[marker].column[
                    control_rows(seen, marker, partner, next(splits))
                ]
                for partner in choice.partners
            }
            verdicts[seen.markers[marker].name] = judge(
                seen, marker, controls, choice.absent, settings.rule
            )
        yield seen, verdicts
