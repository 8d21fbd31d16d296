"""Thresholds against real labelled cells of four platforms: agreement, doubt and steadiness."""

from collections.abc import Callable
from dataclasses import replace
from itertools import permutations, product
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd

import gpu_restore
from benchmarks.common import main
from benchmarks.labelled_cells import PLATFORMS, Case, LabelledSet, read_sets
from benchmarks.threshold_baselines import THRESHOLDS
from gpu_restore.backends import get_backend
from gpu_restore.lineages import recognize
from gpu_restore.names import key
from gpu_restore.restore import METHODS, RULES, Sample, Settings, estimate, find_thresholds, gate
from gpu_restore.restore.partners import Partners

Judged = list[tuple[LabelledSet, list[Sample]]]


def ours(samples: list[Sample], **settings: str) -> pd.DataFrame:
    return find_thresholds(samples, {}, Settings(**settings), get_backend("numpy"))[0]


def by_set(scores: dict[str, float]) -> dict[str, float]:
    return {
        name: round(x, 3) for name, x in {"mean": np.mean([*scores.values()]), **scores}.items()
    }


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
    with mock.patch.object(
        estimate, "choose_partners", lambda seen, _: [Partners([], [], [], [])] * len(seen.markers)
    ):
        figures["without_partners"] = scored(judged)
    # A split on the marker's own axis leaves all of a partner's cells in the control.
    with mock.patch.object(estimate, "find_splits", lambda pairs, *_: np.full(len(pairs), -1.0)):
        figures["without_ssc"] = scored(judged)
        figures["mean3sd_without_ssc"] = scored(
            judged, lambda samples: ours(samples, rule="mean3sd")
        )
    return figures


def leave_one_platform_out(judged: Judged) -> dict:
    """Fit the three fitted constants on three platforms, and score the fourth."""
    grid = list(
        product([0.0, 0.06, 0.12, 0.24], [4.0, 5.0, 6.0, 7.0, 8.0], [0.2, 0.24, 0.28, 0.32, 0.36])
    )
    rows = []
    for fold, spreads, spill in grid:
        with mock.patch.multiple(gate, FOLD=fold, SPREADS=spreads, SPILL=spill):
            rows.append(scored(judged))
    table, scores, constants = pd.DataFrame(rows).drop(columns="mean"), {}, {}
    for platform, names in PLATFORMS.items():
        best = table.drop(columns=names).mean(axis=1).idxmax()
        scores |= table.loc[best, names].to_dict()
        constants[platform] = grid[best]
    return {**by_set(scores), "fold_spreads_spill": constants}


def flags(sets: list[LabelledSet], tables: list[pd.DataFrame]) -> dict:
    """A case is bad under half of its ceiling, and good within 0.8 of it."""
    rows, absent = [], []
    for each, table in zip(sets, tables, strict=True):
        for case in each.cases:
            row = case.row(table)
            rows.append((case.f1(row["threshold"]) / case.ceiling, row["uncertain"]))
        absent += [np.mean(c.values > c.row(table)["threshold"]) for c in each.absent]
    quality, flagged = map(np.array, zip(*rows, strict=True))
    return {
        "bad_flagged": [int(flagged[quality < 0.5].sum()), int((quality < 0.5).sum())],
        "good_flagged": [int(flagged[quality >= 0.8].sum()), int((quality >= 0.8).sum())],
        "absent_over_1_percent": [int(np.sum(np.array(absent) > 0.01)), len(absent)],
        "share_of_all_thresholds_flagged": round(pd.concat(tables)["uncertain"].mean(), 3),
    }


def planted_gains(judged: Judged) -> dict:
    """Every marker of every sample gets a gain of its own, with a twofold standard deviation."""
    rng = np.random.default_rng(0)

    def find(samples: list[Sample]) -> pd.DataFrame:
        gains = [2 ** rng.normal(size=len(sample.markers)) for sample in samples]
        found = ours([replace(s, values=s.values * g) for s, g in zip(samples, gains, strict=True)])
        return found.assign(threshold=found["threshold"] / np.concatenate(gains))

    return scored(judged, find)


def carried(judged: Judged) -> dict:
    """One sample's best threshold is carried to each of the others."""
    figures = {}
    for each, samples in judged:
        found, scores = ours(samples), []
        rows = [(case, case.row(found), _best(case)) for case in each.cases]
        for (source, here, best), (target, there, _) in permutations(rows, 2):
            if source.marker == target.marker:
                tried = there["threshold"], best * there["unit"] / here["unit"], best
                scores.append([target.f1(threshold) for threshold in tried])
        if scores:
            figures[each.name] = dict(
                zip(
                    ("automatic", "carried", "copied"),
                    np.mean(scores, axis=0).round(3),
                    strict=True,
                )
            )
    return figures


def _best(case: Case) -> float:
    tried = np.unique(case.values[case.values > 0])
    ranks = np.unique(len(tried) - np.geomspace(1, len(tried), 400).astype(int))
    return max(tried[ranks], key=case.f1)


def quadrants(lymphoid: LabelledSet) -> dict[str, float]:
    """The share of each lineage marker's calls that change when the core is cut into four."""
    (cells,) = lymphoid.tables.values()
    centroids = cells[["X_centroid", "Y_centroid"]]
    quadrant = (centroids > centroids.median()).to_numpy() @ [1, 2]
    cut = replace(lymphoid, tables={"cut": cells.assign(Sample=[f"q{i}" for i in quadrant])})
    whole, parts = lymphoid.normalize(), cut.normalize()
    markers = [m for m in whole.markers if (known := recognize(m)) and known.defines_control]
    changed = (whole.normalized()[markers] > 1) != (parts.normalized()[markers] > 1)
    return changed.mean().round(3).to_dict()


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
        "quadrants": quadrants(next(each for each in sets if each.name == "cycif-lymphoid")),
        "rings": rings(data),
        **ablations(judged),
        "planted_gains": planted_gains(judged),
        "carried": carried(judged),
        "each_platform_left_out": leave_one_platform_out(judged),
    }


if __name__ == "__main__":
    main(measure)
