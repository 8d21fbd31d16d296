"""Simulated cohorts, seen as the product sees them, with each candidate threshold's true scores."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpu_restore.backends import get_backend
from gpu_restore.restore import Sample, Settings
from gpu_restore.restore.estimate import gather_evidence
from gpu_restore.restore.evidence import Evidence, sums_by_bin
from training.chance import Random, spread
from training.gates.biology import Study
from training.gates.export import Export
from training.gates.staining import READOUTS, Measured, Staining

_TIE_BREAK = 0.04  # of a candidate's score
_VISIBLE = 0.55  # the best F1 under which nobody would try to call the true cells


class Example(NamedTuple):
    """One sample. Each array has a row for each marker that can be judged."""

    places: np.ndarray
    evidence: Evidence
    features: np.ndarray
    scores: np.ndarray
    log_gain: np.ndarray
    slide: int
    is_wanted: np.ndarray  # whether to learn from it


def cohort(rng: Random, size: int, tidy: float = 0.27) -> tuple[int, list[Example]]:
    """The number of its markers, and its samples. `tidy` is the chance of textbook populations."""
    markers = int(rng.choice([1, 2, 3, 3, 4, 5, 6, 7, 10, 14, 22, 36][: 12 if size < 4 else 9]))
    is_tidy, has_places = rng.random() < tidy, rng.random() < 0.85
    has_places &= not is_tidy or rng.random() < 0.5
    study = Study.draw(rng, markers, is_tidy)
    evenly = is_tidy and rng.random() < 0.55  # so that the rare readouts are learned too
    readout = rng.choice(list(READOUTS), p=None if evenly else list(READOUTS.values()))
    staining = Staining.draw(rng, study, readout)
    # Where the stain itself differs severalfold, a person gates each sample by itself.
    if is_apart := rng.random() < (0.35 if is_tidy or readout == "raw" else 0.15):
        staining = replace(staining, follows=1)
        staining.variety[4] = rng.uniform(0.4, 1.8 if is_tidy else 1.3) if size > 1 else 0.3
    is_gated = (rng.random() < 0.55 and not is_tidy) | study.is_graded
    export = Export.draw(rng, markers, readout, is_tidy)
    imaged = list(_image(rng, study, staining, export, size, is_apart))
    samples = [sample if has_places else replace(sample, xy=None) for sample, *_ in imaged]
    found = gather_evidence(samples, {}, Settings(), get_backend("numpy"))
    examples, is_kept = [], is_tidy | (rng.random(markers) < 0.3)
    for (looked, _, evidence, features), (_, truth, rows, slide) in zip(found, imaged, strict=True):
        places = looked.seen.places
        scores = _scores(evidence, truth, is_gated, study.is_graded, rows[looked.rows])
        learned = features.astype(np.float16), scores.astype(np.float16), truth.log_gain[places]
        examples.append(Example(places, evidence, *learned, slide, is_kept[places]))
    # Few people stain for a marker that none of their samples has, so most such are dropped.
    is_wanted = np.zeros(markers, bool)
    for each in examples:
        is_wanted[each.places] |= each.is_wanted | (each.scores[:, -1, 0] < 0.9)
    return markers, [each._replace(is_wanted=is_wanted[each.places]) for each in examples]


def _image(
    rng: Random, study: Study, staining: Staining, export: Export, size: int, is_apart: bool
) -> Iterator[tuple[Sample, Measured, np.ndarray, int]]:
    """Each sample's table; the truth, and its rows that are in the table; and its slide."""
    markers, is_tidy = len(study.names), study.is_tidy
    most = 16_000 if size < 3 or rng.random() < 0.15 else 4000
    counts = spread(rng, 80 if is_tidy else 150, most) * rng.lognormal(0, 0.5, size)
    counts[rng.random(size) < 0.04 * (size > 1)] *= 0.05
    slides = rng.choice([1, 2, size])
    scatter = 0 if slides == size else rng.choice([0.15, 0.4, 1])  # of the gains on one slide
    usual, unlike = np.zeros(1), 1.0
    if is_one_section := size > 1 and rng.random() < 0.2:  # whose fields are much alike
        usual, unlike, slides, scatter = study.make_up(rng), rng.uniform(0.1, 0.6), 1, 0.0
        staining.variety[2:] *= rng.uniform(0.1, 0.8)
    gains = [staining.gain(rng) for _ in range(slides)]
    failing = rng.random(markers) < np.where(study.is_graded, 0.01, 0.15 if is_tidy else 0.035)
    tissues = [
        study.cells(rng, int(np.clip(count**0.5, 5, 150)), usual + study.make_up(rng, unlike))
        for count in counts
    ]
    heights, mishaps = staining.heights(rng, study, tissues), not is_one_section
    # Some studies pool the work of two microscopes, or of two laboratories.
    is_other = rng.random(size) < 0.5 * (mishaps and not is_tidy and rng.random() < 0.15)
    other = Staining.draw(rng, study, staining.readout)
    other = replace(other, variety=staining.variety)
    strengths = _strengths(rng, staining, size) if size > 1 else np.ones((1, markers))
    for number, cells in enumerate(tissues):
        works = np.where(rng.random(markers) < 0.03 * mishaps, spread(rng, 0.08, 0.5), 1)
        works *= ~(failing | (rng.random(markers) < (0.1 if is_tidy else 0.025) * mishaps))
        gain = gains[number % slides] + scatter * staining.gain(rng)
        heights = staining.heights(rng, study, [cells]) if is_apart else heights
        own = other if is_other[number] else staining
        truth = own.of_sample(rng).measure(rng, cells, gain, works * strengths[number], heights)
        # In a table that holds only some of the cells, the nearest ones are not the neighbours.
        shaken = rng.choice([0.01, 1.5, 4], p=[0.8, 0.1, 0.1])
        xy = cells.xy + rng.normal(0, shaken, cells.xy.shape)
        rows = np.flatnonzero(cells.is_seen | (np.arange(len(xy)) < 10))
        sample = Sample(
            "", study.names, export.apply(truth.values[rows]), xy[rows], truth.blanks[rows]
        )
        truth = truth._replace(log_gain=export.power * truth.log_gain)
        yield sample, truth, rows, number % slides if scatter < 1 else 0


def _strengths(rng: Random, staining: Staining, size: int) -> np.ndarray:
    """Factors on each sample's signal that leave its background alone.

    Fixation and retrieval act on all of a section's antigens together. In a designed experiment,
    one marker or one sample may also be expressed far more or less than the others.
    """
    markers = len(staining.background)
    logs = rng.normal(0, staining.variety[4] * rng.uniform(0, 1), (size, 1)) + np.zeros(markers)
    if staining.is_tidy:
        logs += rng.normal(0.7, 1.4, logs.shape) * (rng.random(markers) < 0.15)
        logs += rng.normal(1, 1.5, (size, 1)) * (rng.random((size, 1)) < 0.12)
    return np.exp(logs)


def _scores(
    evidence: Evidence,
    truth: Measured,
    is_gated: np.ndarray,
    is_graded: np.ndarray,
    rows: np.ndarray,
) -> np.ndarray:
    """The true `Scores` of each candidate."""
    places, cells = evidence.seen.places, len(rows)

    def above(is_counted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = np.ascontiguousarray(is_counted[rows][:, places].T, np.float32)
        by_bin = sums_by_bin(evidence.bins, own).cumsum(axis=1) if len(own) else evidence.counts
        return by_bin[:, -1:] - by_bin, by_bin[:, -1:]

    called, on_rim = cells - evidence.counts.cumsum(axis=1), truth.false_stain[2]
    # Tissue has true stain at its edge too, so a rim is only flagged, and does not move the best.
    counted = called - above(on_rim)[0]

    def f1(is_positive: np.ndarray) -> np.ndarray:
        """With hardly a positive cell, calling none is right."""
        hits, positives = above(is_positive)
        few, is_absent = counted / (2 + 0.008 * cells), np.exp(-positives / 4)
        found = 2 * hits / (counted + positives + 1e-9)
        return found + is_absent * (1 / (1 + 0.4 * few + few**2) - found)

    # A person gates what they see, but not the noise of a marker that no cell has. Where signal
    # and background make one hump, they cut it at about the share that they know of.
    by_type, stained = f1(truth.is_stained), truth.is_stained.sum(axis=0)
    by_share = np.sort(truth.values, axis=0)[
        -np.minimum(0.8 * stained, 0.75 * len(truth.values)).astype(int) - 1, range(len(stained))
    ]
    is_visible = np.zeros(len(stained), bool)
    is_visible[places] = by_type.max(axis=1) > np.maximum(
        _VISIBLE, np.minimum(by_type[:, 0] + 0.07, 0.95)
    )
    is_hump = (by_share < truth.reach) & (is_visible | is_graded)
    gate = np.where(is_hump & (stained > 0.03 * len(truth.values)), by_share, truth.gate)
    by_eye = (truth.values > gate) & ~truth.false_stain.any(axis=0) & ~truth.is_debris
    by_eye &= truth.is_stained | (stained > 0.2 * by_eye.sum(axis=0))
    is_visible = is_visible[places, None]
    wanted = np.where(is_visible & ~is_gated[places, None], by_type, f1(by_eye))
    false = [above(kind)[0] / (called + 3 + 0.005 * cells) for kind in truth.false_stain]
    wanted *= 1 - _TIE_BREAK * _off_centre(evidence, truth.is_stained[rows])
    return np.stack([wanted / wanted.max(axis=1, keepdims=True), *false], axis=-1)


def _off_centre(evidence: Evidence, stained: np.ndarray) -> np.ndarray:
    """From 0 to 1: how far a candidate is from 30% of the way from negative to positive cells.

    All thresholds in an empty gap call the same cells, so chance would choose among them. This one
    also holds for a cell that takes up a neighbour's light.
    """
    found = np.zeros(evidence.candidates.shape)
    for row, marker in enumerate(evidence.seen.places):
        values, is_stained = evidence.seen.columns[row], stained[:, marker]
        if 0 < is_stained.sum() < len(values):
            low, high = np.median(values[~is_stained]), np.median(values[is_stained])
            way = (evidence.candidates[row] - low) / max(high - low, 1e-12)
            found[row] = np.abs(np.log(way.clip(1e-3) / 0.3)).clip(0, 1)
    return found
