"""How steady thresholds and scales are as the mix of cells changes, and on simulated tables."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import main
from benchmarks.gated_slides import GatedSlide, drift_cases, read_slides
from benchmarks.threshold_baselines import NORMALIZATIONS, THRESHOLDS
from benchmarks.threshold_models import MARKERS, READOUTS, random_model
from gpu_restore.backends import get_backend
from gpu_restore.restore import RULES, Sample, Settings
from gpu_restore.restore import find_thresholds as find

SEEDS = 10
MODELS = 300
DEFAULT = Settings()
VARIANTS = {rule: Settings(rule=rule) for rule in RULES[1:]}


def ours(
    markers: list[str], values: np.ndarray, pairs: dict, settings: Settings = DEFAULT
) -> pd.DataFrame:
    table = find([Sample("", markers, values)], pairs, settings, get_backend("numpy"))[0]
    return table.set_index("marker")


def clipped_agreement(slide: GatedSlide, zeros: float) -> float:
    """Subtract so much that a share of the negative cells falls to zero, and clip there."""
    offsets = [
        np.quantile(column[column <= slide.gates.get(marker, np.inf)], zeros)
        for marker, column in zip(slide.markers, slide.usable.T, strict=True)
    ]
    found = ours(slide.markers, (slide.usable - offsets).clip(0), slide.pairs)
    return slide.agreement(found["threshold"] + offsets)


def composition_drift(slides: list[GatedSlide]) -> dict:
    ratios = defaultdict(list)
    for slide, marker, draws in drift_cases(slides, SEEDS):
        column, gate = slide.markers.index(marker), slide.gates[marker]
        for name, pairs in (("given_pairs", slide.pairs), ("no_pairs", {})):
            few, many = (ours(slide.markers, draw, pairs).loc[marker] for draw in draws)
            for number in ("background", "threshold"):
                ratios[f"{number}, {name}"].append(many[number] / few[number])
        for name, settings in VARIANTS.items():
            few, many = (ours(slide.markers, draw, slide.pairs, settings) for draw in draws)
            ratios[name].append(many["threshold"][marker] / few["threshold"][marker])
        for name, rule in THRESHOLDS.items():
            ratios[name].append(rule(draws[1][:, column]) / rule(draws[0][:, column]))
        for name, carry in NORMALIZATIONS.items():
            ratios[name].append(carry(*draws, column, gate) / gate)
    return {name: _drift_figures(each) for name, each in ratios.items()}


def _drift_figures(ratios: list[float]) -> dict:
    figures = np.quantile(np.abs(np.log2(ratios)), [0.5, 0.9, 1]).round(3).tolist()
    return dict(zip(("median", "p90", "most"), figures, strict=True))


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
            marked.append(found["uncertain"])
        draws = [replace(model, share=share).draw(seed)[0] for share in (0.05, 0.7)]
        pairs.append(pd.concat([ours(MARKERS, draw, {}).iloc[:1] for draw in draws]))
    missed = np.array(errors) > 0.03
    return {
        "separable_models": len(errors),
        "error_over_0.03": int(missed.sum()),
        "of_those_marked": int(np.sum(missed & marked)),
        "absent_models": len(absent),
        "absent_with_1_percent_called": int(np.sum(np.array(absent) >= 0.01)),
        "scale_drift": _drift_figures([np.divide(*pair["background"]) for pair in pairs]),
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
            "clipped_agreement": {
                f"{zeros:.0%}": round(np.mean([clipped_agreement(s, zeros) for s in slides]), 3)
                for zeros in (0.1, 0.3, 0.6)
            },
            "composition_drift": composition_drift(slides),
        }
    return figures


if __name__ == "__main__":
    main(measure)
