"""Each sample's own estimates, from its cells alone: the order of the steps, and their record."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import Backend
from gpu_restore.restore.background import scale_of
from gpu_restore.restore.controls import Border, Pair, find_splits, gather_controls
from gpu_restore.restore.curves import FEW, Controls, Curves, share_of
from gpu_restore.restore.gate import find_gate
from gpu_restore.restore.inputs import Sample, Settings
from gpu_restore.restore.pair_scores import FirstLook, first_look
from gpu_restore.restore.partners import Partners, choose_partners
from gpu_restore.threads import each

# Cells are also counted above 31 other thresholds: level + (threshold - level) * exp(LADDER).
# `level` is the background's peak, and the middle entry is the threshold itself.
LADDER = np.linspace(-3, 3, 31)
ESTIMATE = np.dtype(
    [
        ("cells", float),
        # As in `Background` and `Gate`; NaN where the marker's values allow no estimate.
        *((name, float) for name in ("level", "spread", "at_floor", "near_floor", "signal")),
        *((name, float) for name in ("threshold", "if_signal", "if_noise")),
        ("unconfirmed", float),  # near 1 with no negative control cells, near 0 with many
        ("background", float),  # RESTORE's scale
        ("dim", float),  # the value of the dimmest cells above zero, or else of the only value
        ("above", float, len(LADDER)),  # how many cells other thresholds would call
        ("dimmer", float),  # the share of the cells that lie below the background
        ("clean", float),  # nine in ten of the negative controls' cells are below this
        ("missed", float),  # the largest share of a subset's cells that is not called
        ("shared", float),  # the largest share of the calls that are also a partner's cells
    ]
)
_BATCH_VALUES = 20_000_000  # samples share a launch until their working copies hold this many
_PUBLISHED_RULES: dict[str, Callable[[np.ndarray], float]] = {
    "max": np.max,
    "mean3sd": lambda values: values.mean() + 3 * values.std(),
    "p99": lambda values: np.quantile(values, 0.99),
}


class Names(NamedTuple):
    """The other markers that a marker's notes may speak of."""

    partners: Sequence[str] = ()
    absent: Sequence[str] = ()  # partners with no bright cells in this sample
    missed: str = ""
    shared: str = ""


class Estimates(NamedTuple):
    """One sample's, in the order of its markers."""

    sample: str
    markers: list[str]
    numbers: np.ndarray  # of type ESTIMATE
    names: list[Names]
    ratios: np.ndarray  # the pair scores; NaN for a marker with no estimate
    borders: list[list]  # for each marker and partner: their names, then the `Border`

    def to_plain(self) -> list:
        """As lists, which JSON can hold."""
        return [
            *self[:2],
            self.numbers.view(float).tolist(),
            self.names,
            self.ratios.tolist(),
            self.borders,
        ]

    @staticmethod
    def from_plain(plain: list) -> "Estimates":
        sample, markers, numbers, names, ratios, borders = plain
        square = np.reshape(ratios, (len(markers), len(markers)))
        return Estimates(
            sample,
            markers,
            np.array(numbers).view(ESTIMATE),
            [Names(*own) for own in names],
            square,
            borders,
        )


def estimate_samples(
    samples: Iterable[Sample],
    pairs: Mapping[str, Sequence[str]],
    settings: Settings,
    backend: Backend,
) -> Iterator[Estimates]:
    """`pairs` gives the partners of some markers; the others get theirs automatically."""
    for batch in _batches(samples):
        yield from _estimate_batch(batch, pairs, settings, backend)


def _estimate_batch(
    batch: list[Sample], pairs: Mapping[str, Sequence[str]], settings: Settings, backend: Backend
) -> list[Estimates]:
    size = batch[0].values.size
    looks = each(lambda sample: first_look(sample.markers, sample.values), batch, size)
    choices = each(lambda seen: choose_partners(seen, pairs), looks, size)
    wanted = [[(i, j) for i, own in enumerate(chosen) for j in own.exclusive] for chosen in choices]
    every_pair = [
        Pair(seen, *pair) for seen, own in zip(looks, wanted, strict=True) for pair in own
    ]
    found = iter(find_splits(every_pair, settings.method, backend))
    splits = [{pair: next(found) for pair in own} for own in wanted]
    steps = zip(batch, looks, choices, splits, strict=True)
    return each(lambda step: _estimate(*step, settings.rule), steps, size)


def no_estimates(shape: int | tuple[int, ...]) -> np.ndarray:
    numbers = np.full(shape, np.nan, ESTIMATE)
    numbers["cells"] = 0
    return numbers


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


def _estimate(
    sample: Sample,
    seen: FirstLook,
    chosen: list[Partners],
    splits: dict[tuple[int, int], float],
    rule: str,
) -> Estimates:
    markers = list(sample.markers)
    numbers, names = no_estimates(len(markers)), [Names()] * len(markers)
    for marker, curve in seen.unusable.items():
        numbers[["cells", "dim"]][markers.index(marker)] = curve.cells[0, 0], curve.values[0, -1]
    places = [markers.index(marker) for marker in seen.markers]
    ratios = np.full((len(markers), len(markers)), np.nan)
    ratios[np.ix_(places, places)] = seen.ratios

    curves, controls = seen.curves, gather_controls(seen, chosen, splits)
    gate = find_gate(curves, controls)
    level, spread = gate.background[:2]
    found = {**gate.background._asdict(), **gate._asdict(), "cells": curves.cells}
    found["background"] = scale_of(curves, gate.background, gate.threshold)
    if rule != "background":
        found["threshold"] = _published(seen, chosen, splits, gate.threshold, rule)
    found["above"] = curves.above(level + (found["threshold"] - level) * np.exp(LADDER))
    # `dim` is the 2nd percentile of the values above zero. Debris can pull that down, and a lack
    # of negative cells can push it up, so where the level is well above zero it is held between
    # 1 and 2.5 spreads below the level.
    dim = curves.value_with(0.98 * curves.above(np.zeros_like(level)))
    found["dim"] = np.where(
        level > 2.5 * spread, dim.clip(level - 2.5 * spread, level - spread), dim
    )
    found["dimmer"] = 1 - curves.above(level - 2.5 * spread) / curves.cells
    found["unconfirmed"] = FEW / (FEW + controls.negative[:, :, -1].sum(axis=1))
    negative = Curves(curves.values, share_of(controls.negative, controls.negative, 0))
    found["clean"] = np.where(negative.cells > 0, negative.value_with(0.1 * negative.cells), np.nan)
    missed, shared = _contradictions(curves, controls, found["threshold"])
    found["missed"], found["shared"] = missed.max(axis=1), shared.max(axis=1)
    for name in ESTIMATE.names or ():
        numbers[name][places] = found[name].reshape(len(places), *ESTIMATE[name].shape)
    for i, own in enumerate(chosen):
        partners, subsets = ([seen.markers[j] for j in group] for group in own[:2])
        worst = [*subsets, ""][missed[i].argmax()], [*partners, ""][shared[i].argmax()]
        names[places[i]] = Names(partners, own.absent, *worst)
    borders = [
        [seen.markers[i], seen.markers[j], *Border.of(Pair(seen, i, j), split)]
        for (i, j), split in splits.items()
    ]
    return Estimates(sample.name, markers, numbers, names, ratios, borders)


def _contradictions(
    curves: Curves, controls: Controls, threshold: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Two signs of a wrong threshold, for each marker.

    First, the share of each subset's cells (CD8's, for CD3) that is not called positive. Second,
    the share of the positive cells that are also bright in each exclusive partner.
    """
    sizes = controls.positive[:, :, -1]
    missed = (sizes - curves.in_groups(controls.positive, threshold)[:, :, 0]) / (sizes + FEW)
    return missed, curves.in_groups(controls.partners, threshold)[:, :, 0] / (
        curves.above(threshold) + FEW
    )


def _published(
    seen: FirstLook,
    chosen: list[Partners],
    splits: dict[tuple[int, int], float],
    ours: np.ndarray,
    rule: str,
) -> np.ndarray:
    """Thresholds by a published rule, such as the maximum of the negative control.

    The rule is applied to each partner's control, and the median is taken. A marker keeps its
    threshold in `ours` if that median is not above the background's level.
    """
    thresholds = ours.copy()
    for i, (column, own) in enumerate(zip(seen.columns, chosen, strict=True)):
        borders = {j: Border.of(Pair(seen, i, j), splits[i, j]) for j in own.exclusive}
        controls = [column[border.holds(column, seen.columns[j])] for j, border in borders.items()]
        controls = [values for values in controls if len(values) >= FEW]
        controls = controls or [column[(column <= ours[i]) & (column > -np.inf)]]
        value = median(_PUBLISHED_RULES[rule](values.astype(float)) for values in controls)
        # The margin is for rounding, where the whole control has one value.
        if value > max(seen.levels[i], 0) * (1 + 1e-9):
            thresholds[i] = value
    return thresholds
