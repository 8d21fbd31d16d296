"""Thresholds against real labelled cells of every platform: agreement, doubt and ablations."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import gpu_restore
from benchmarks.common import main
from benchmarks.labelled_cells import PUT_ASIDE, LabelledSet, read_sets
from benchmarks.threshold_baselines import THRESHOLDS
from gpu_restore.backends import get_backend
from gpu_restore.markers.names import key
from gpu_restore.restore import (
    METHODS,
    RULES,
    Sample,
    Settings,
    estimate,
    evidence,
    find_thresholds,
)
from gpu_restore.restore.partners import Partners

Judged = list[tuple[LabelledSet, list[Sample]]]


def ours(samples: list[Sample], **settings: str) -> pd.DataFrame:
    return find_thresholds(samples, {}, Settings(**settings), get_backend("numpy"))[0]


def by_set(scores: dict[str, float]) -> dict[str, float]:
    means = {"mean": np.mean([*scores.values()])}
    if aside := [score for name, score in scores.items() if name in PUT_ASIDE]:
        means["put_aside"] = np.mean(aside)
    return {name: round(x, 3) for name, x in (means | scores).items()}


def scored(judged: Judged, find: Callable[[list[Sample]], pd.DataFrame] = ours) -> dict[str, float]:
    return by_set({each.name: each.agreement_of(find(samples)) for each, samples in judged})


def baselines(judged: Judged) -> dict:
    """The usual rules, on the same cells that we judge."""

    def find(
        rule: Callable[[np.ndarray], float], each: LabelledSet, samples: list[Sample]
    ) -> float:
        columns = {
            (s.name, key(m)): x for s in samples for m, x in zip(s.markers, s.values.T, strict=True)
        }
        return each.agreement(lambda case: case.f1(rule(columns[case.sample, key(case.marker)])))

    figures = {
        name: by_set({each.name: find(rule, each, samples) for each, samples in judged})
        for name, rule in THRESHOLDS.items()
    }
    return {
        **figures,
        "ceiling": by_set({s.name: s.agreement(lambda c: c.ceiling) for s, _ in judged}),
    }


def ablations(judged: Judged) -> dict:
    def nameless(samples: list[Sample]) -> pd.DataFrame:
        names = {
            m: f"m{i}" for i, m in enumerate(dict.fromkeys(m for s in samples for m in s.markers))
        }
        found = ours([replace(s, markers=[names[m] for m in s.markers]) for s in samples])
        return found.assign(marker=found["marker"].map({new: old for old, new in names.items()}))

    figures = {
        "names_hidden": scored(judged, nameless),
        "each_sample_alone": scored(
            judged, lambda samples: pd.concat([ours([s]) for s in samples])
        ),
        **{m: scored(judged, lambda samples, m=m: ours(samples, method=m)) for m in METHODS[1:]},
        **{r: scored(judged, lambda samples, r=r: ours(samples, rule=r)) for r in RULES[1:]},
    }
    figures["without_neighbours"] = scored(judged, lambda s: ours([replace(x, xy=None) for x in s]))
    with (
        mock.patch.object(
            estimate, "choose_partners", lambda s, *_: [Partners([], [], False)] * len(s.names)
        ),
        mock.patch.object(
            evidence, "relations", lambda names: np.zeros((3, len(names), len(names)), bool)
        ),
    ):
        figures["without_partners"] = scored(judged)
    # A split on the marker's own axis leaves all of a partner's cells in the control.
    with mock.patch.object(estimate, "find_splits", lambda pairs, *_: np.full(len(pairs), -1.0)):
        figures["without_ssc"] = scored(judged)
        figures["mean3sd_without_ssc"] = scored(
            judged, lambda samples: ours(samples, rule="mean3sd")
        )
    return figures


def flags(sets: list[LabelledSet], tables: list[pd.DataFrame]) -> dict:
    """A case is bad under half of its ceiling, and good within 0.8 of it."""
    rows, absent = [], []
    for each, table in zip(sets, tables, strict=True):
        for case in each.cases:
            row = case.row(table)
            rows.append((each.name, case.f1(row["threshold"]) / case.ceiling, row["uncertain"]))
        absent += [np.mean(c.values > c.row(table)["threshold"]) for c in each.absent]
    names, quality, flagged = map(np.array, zip(*rows, strict=True))
    bad = pd.Series(quality < 0.5).groupby(names).mean().drop("gated-cycif")
    return {
        "share_bad": round(bad.mean(), 3),
        "bad_flagged": [int(flagged[quality < 0.5].sum()), int((quality < 0.5).sum())],
        "good_flagged": [int(flagged[quality >= 0.8].sum()), int((quality >= 0.8).sum())],
        "absent_over_1_percent": [int(np.sum(np.array(absent) > 0.01)), len(absent)],
        "absent_most_called": round(max(absent), 3),
        "share_of_all_thresholds_flagged": round(pd.concat(tables)["uncertain"].mean(), 3),
    }


def rings(data: Path) -> dict[str, list[float]]:
    """Positive shares in dense lymphoid tissue, with rings of 2, 3 and 4 px."""
    folder = data / "codex-lymphoid"
    runs = (
        gpu_restore.run(folder / "image.tiff", markers=folder / "markers.csv", expand=px)
        for px in (2, 3, 4)
    )
    shares = pd.DataFrame([run.thresholds.set_index("marker")["positive_fraction"] for run in runs])
    return shares.round(3).to_dict("list")


def measure(data: Path | None) -> dict:
    if data is None:
        return {"skipped": "GPU_RESTORE_DATA is not set"}
    sets = read_sets(data)
    tables = [each.normalize().thresholds for each in sets]
    judged = [(each, each.samples()) for each in sets]
    return {
        "ours": by_set({s.name: s.agreement_of(t) for s, t in zip(sets, tables, strict=True)}),
        **baselines(judged),
        "flags": flags(sets, tables),
        "rings": rings(data),
        **ablations(judged),
    }


if __name__ == "__main__":
    main(measure)
