"""How right the thresholds are: against a lab's gates, as the mix of cells changes, and on
simulated tables of many kinds."""

from collections import defaultdict
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

from benchmarks.common import main
from benchmarks.gated_slides import GatedSlide, drift_cases, read_slides
from benchmarks.threshold_baselines import NORMALIZATIONS, THRESHOLDS
from benchmarks.threshold_models import MARKERS, READOUTS, random_model
from gpu_restore.backends import get_backend
from gpu_restore.restore import METHODS, RULES, Sample, Settings, background, estimate
from gpu_restore.restore import find_thresholds as find

SEEDS = 10
MODELS = 300
DEFAULT = Settings()
VARIANTS = {
    **{method: Settings(method=method) for method in METHODS[1:]},
    **{rule: Settings(rule=rule) for rule in RULES[1:]},
}


def ours(
    markers: list[str], values: np.ndarray, pairs: dict, settings: Settings = DEFAULT
) -> pd.DataFrame:
    table = find([Sample("", markers, values)], pairs, settings, get_backend("numpy"))[0]
    return table.set_index("marker")


def agreement(slide: GatedSlide, pairs: dict, settings: Settings = DEFAULT) -> float:
    return slide.agreement(ours(slide.markers, slide.usable, pairs, settings)["threshold"])


def gate_agreement(slides: list[GatedSlide]) -> dict:
    scores = defaultdict(list)
    for slide in slides:
        scores["given_pairs"].append(agreement(slide, slide.pairs))
        scores["no_pairs"].append(agreement(slide, {}))
        nameless = ours([f"m{i}" for i in range(len(slide.markers))], slide.usable, {})
        found = dict(zip(slide.markers, nameless["threshold"], strict=True))
        scores["no_pairs_or_names"].append(slide.agreement(found))
        for zeros in (0.1, 0.3, 0.6):
            scores[f"clipped_at_{zeros:.0%}"].append(clipped_agreement(slide, zeros))
        for name, settings in VARIANTS.items():
            scores[name].append(agreement(slide, slide.pairs, settings))
        columns = dict(zip(slide.markers, slide.usable.T, strict=True))
        for name, rule in THRESHOLDS.items():
            scores[name].append(slide.agreement({m: rule(columns[m]) for m in slide.gates}))
    return {
        name: {"mean": round(np.mean(each), 3), "slides": np.round(each, 3).tolist()}
        for name, each in scores.items()
    }


def clipped_agreement(slide: GatedSlide, zeros: float) -> float:
    """Subtract so much that a share of the negative cells falls to zero, and clip there."""
    offsets = [
        np.quantile(column[column <= slide.gates.get(marker, np.inf)], zeros)
        for marker, column in zip(slide.markers, slide.usable.T, strict=True)
    ]
    found = ours(slide.markers, (slide.usable - offsets).clip(0), slide.pairs)
    return slide.agreement(found["threshold"] + offsets)


def leave_one_slide_out(slides: list[GatedSlide]) -> dict:
    """Refit the three fitted constants on two slides, and score the third."""
    grid = list(product([1.1, 1.2, 1.3, 1.4, 1.5], [4.0, 5.0, 6.0, 7.0, 8.0], [1.2, 1.4, 2.0]))
    scores = []
    for fold, spreads, reach in grid:
        with (
            mock.patch.multiple(background, FOLD=fold, SPREADS=spreads),
            mock.patch.object(estimate, "REACH", reach),
        ):
            scores.append([[agreement(s, s.pairs), agreement(s, {})] for s in slides])
    given = np.array(scores)[:, :, 0]
    best = [int(np.delete(given, i, axis=1).mean(axis=1).argmax()) for i in range(len(slides))]
    held_out = np.mean([scores[row][i] for i, row in enumerate(best)], axis=0)
    return {
        "given_pairs": round(held_out[0], 3),
        "no_pairs": round(held_out[1], 3),
        "fold_spreads_reach": {s.name: grid[row] for s, row in zip(slides, best, strict=True)},
    }


def gate_transfer(slides: list[GatedSlide]) -> dict:
    """A normalization sets no threshold, but can carry a gate to a slide with the same panel."""
    scores = defaultdict(list)
    for source, target in permutations(slides, 2):
        if source.markers != target.markers:
            continue
        first, second = (ours(s.markers, s.usable, s.pairs)["threshold"] for s in (source, target))
        for marker, gate in source.gates.items():
            scores["ours"].append(target.f1(marker, gate * second[marker] / first[marker]))
            for name, carry in NORMALIZATIONS.items():
                moved = carry(source.usable, target.usable, source.markers.index(marker), gate)
                scores[name].append(target.f1(marker, moved))
    return {name: round(np.mean(each), 3) for name, each in scores.items()}


def composition_drift(slides: list[GatedSlide]) -> dict:
    ratios = defaultdict(list)
    for slide, marker, draws in drift_cases(slides, SEEDS):
        column, gate = slide.markers.index(marker), slide.gates[marker]
        runs = {"given_pairs": (slide.pairs, DEFAULT), "no_pairs": ({}, DEFAULT)}
        runs |= {name: (slide.pairs, settings) for name, settings in VARIANTS.items()}
        for name, run in runs.items():
            few, many = (ours(slide.markers, draw, *run)["threshold"][marker] for draw in draws)
            ratios[name].append(many / few)
        for name, rule in THRESHOLDS.items():
            ratios[name].append(rule(draws[1][:, column]) / rule(draws[0][:, column]))
        for name, carry in NORMALIZATIONS.items():
            ratios[name].append(carry(*draws, column, gate) / gate)
    return {name: _drift_figures(each) for name, each in ratios.items()}


def _drift_figures(ratios: list[float]) -> dict:
    figures = np.quantile(np.abs(np.log2(ratios)), [0.5, 0.9, 1]).round(3).tolist()
    return dict(zip(("median", "p90", "most"), figures, strict=True))


def flagged(pairs: list[pd.DataFrame]) -> dict:
    """Of pairs of thresholds that should be equal, how many have one marked uncertain."""
    large = np.array([pair["threshold"].max() >= 2 * pair["threshold"].min() for pair in pairs])
    marked = np.array([pair["uncertain"].any() for pair in pairs])
    return {
        "twofold_drifts": int(large.sum()),
        "twofold_marked": int(marked[large].sum()),
        "smaller_drifts": int((~large).sum()),
        "smaller_marked": int(marked[~large].sum()),
    }


def uncertainty(slides: list[GatedSlide]) -> dict:
    """The standard draws seldom drift far, so these are smaller and more lopsided."""
    return {
        f"5_against_{share:.0%}": flagged(
            [
                pd.concat([ours(slide.markers, draw, slide.pairs).loc[[marker]] for draw in draws])
                for cells in (300, 1000, 4000)
                for slide, marker, draws in drift_cases(slides, SEEDS // 2, cells, (0.05, share))
            ]
        )
        for share in (0.7, 0.9, 0.98)
    }


def simulated(readout: str) -> dict:
    """Errors are in shares of all cells, beyond those of the best possible threshold."""
    rng = np.random.default_rng(1)
    absent, errors, marked, pairs = [], [], [], []
    for seed in range(MODELS):
        model = random_model(rng, readout)
        values, positive = model.draw(seed)
        found = ours(MARKERS, values, {}).iloc[0]
        column, truth = values[:, 0], positive[:, 0]
        wrong = np.mean((column > found["threshold"]) != truth)
        if model.share == 0:
            absent.append(wrong)
        elif (least := _least_error(column, truth)) < 0.03:
            errors.append(wrong - least)
            marked.append(found["uncertain"] or "no gap" in found["note"])
        draws = [replace(model, share=share).draw(seed)[0] for share in (0.05, 0.7)]
        pairs.append(pd.concat([ours(MARKERS, draw, {}).iloc[:1] for draw in draws]))
    missed = np.array(errors) > 0.03
    return {
        "separable_models": len(errors),
        "error_over_0.03": int(missed.sum()),
        "of_those_marked_or_noted": int(np.sum(missed & marked)),
        "absent_models": len(absent),
        "absent_with_1_percent_called": int(np.sum(np.array(absent) >= 0.01)),
        "drift": _drift_figures([np.divide(*pair["threshold"]) for pair in pairs]),
        **flagged(pairs),
    }


def _least_error(column: np.ndarray, truth: np.ndarray) -> float:
    order = np.argsort(column)
    wrong = (~truth).sum() + np.cumsum(np.where(truth[order], 1, -1))
    return wrong[np.append(np.diff(column[order]) > 0, True)].min() / len(column)


def measure(data: Path | None) -> dict:
    figures: dict = {"simulated": {readout: simulated(readout) for readout in READOUTS}}
    if data is not None:
        slides = read_slides(data)
        figures |= {
            "gate_agreement": gate_agreement(slides),
            "leave_one_slide_out": leave_one_slide_out(slides),
            "gate_transfer": gate_transfer(slides),
            "composition_drift": composition_drift(slides),
            "uncertainty": uncertainty(slides),
        }
    return figures


if __name__ == "__main__":
    main(measure)
