"""What a study of many samples needs of its thresholds: true ranks, and no jumps."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.common import main
from benchmarks.labelled_cells import LabelledSet, read_sets
from benchmarks.platforms import Judged, by_set, ours, scored
from gpu_restore.markers.names import key
from gpu_restore.restore import Sample

_SEEDS = 3
DEBRIS = {
    "one cell, 100 times": (0, 100, False),
    "0.1% of cells, 5 times": (0.001, 5, False),
    "0.4% of cells, 10 times": (0.004, 10, False),
    "dust on 0.1%, 30 times": (0.001, 30, True),
    "dust on 2%, 3 times": (0.02, 3, True),
}
# Of the cells above this rank, three in ten are made so many times as bright.
OUTSHINING = {"3% of cells, 3 times": (0.9, 3), "1.5% of cells, 5 times": (0.95, 5)}
# The value at this rank is added to every cell, or taken from it.
SHIFTS = {"offset": (0.99, 1), "subtracted": (0.3, -1)}


def shares(each: LabelledSet, found: pd.DataFrame) -> pd.DataFrame:
    rows = [(c.marker, *c.shares(c.row(found)["threshold"])) for c in each.counted]
    return pd.DataFrame(rows, columns=["marker", "ours", "labelled"])


def ranks(table: pd.DataFrame) -> dict[str, float]:
    """Spearman's correlation, for the markers that differ among six samples or more."""
    return {
        marker: np.nan_to_num(own["ours"].corr(own["labelled"], method="spearman"))
        for marker, own in table.groupby("marker")
        if len(own) >= 6 and np.ptp(own["labelled"]) > 0.05
    }


def with_gains(samples: list[Sample], seed: int) -> pd.DataFrame:
    """Every marker of every sample gets a gain of its own, with a twofold standard deviation."""
    rng = np.random.default_rng(seed)
    gains = [2 ** rng.normal(size=len(sample.markers)) for sample in samples]
    found = ours([replace(s, values=s.values * g) for s, g in zip(samples, gains, strict=True)])
    return found.assign(threshold=found["threshold"] / np.concatenate(gains))


def with_debris(samples: list[Sample], share: float, times: float, is_dust: bool) -> list[Sample]:
    """That share of the cells, or one, gets about so many times the marker's 99.9th percentile.

    Dust lies on the same cells in every channel.
    """
    rng, found = np.random.default_rng(0), []
    for sample in samples:
        cells, markers = sample.values.shape
        ranks = rng.random((cells, 1 if is_dust else markers)).argsort(axis=0)
        light = (ranks < max(1, share * cells)) * rng.lognormal(0, 0.5, (cells, markers))
        light *= times * np.nanquantile(sample.values, 0.999, axis=0)
        found.append(replace(sample, values=sample.values + light))
    return found


def with_outshining(samples: list[Sample], rank: float, times: float) -> list[Sample]:
    rng, found = np.random.default_rng(0), []
    for sample in samples:
        is_bright = sample.values > np.nanquantile(sample.values, rank, axis=0)
        factors = np.where(is_bright & (rng.random(is_bright.shape) < 0.3), times, 1)
        found.append(replace(sample, values=sample.values * factors))
    return found


def shifted(samples: list[Sample], rank: float, sign: int) -> pd.DataFrame:
    """The thresholds of the shifted values, shifted back."""
    shifts = [sign * np.nanquantile(sample.values, rank, axis=0) for sample in samples]
    found = ours([replace(s, values=s.values + x) for s, x in zip(samples, shifts, strict=True)])
    return found.assign(threshold=found["threshold"] - np.concatenate(shifts))


def carried(each: LabelledSet, found: pd.DataFrame) -> pd.Series:
    """Agreement in the other samples, once a marker's richest sample has its best threshold."""
    rows = []
    for marker in {case.marker for case in each.cases}:
        own = (case for case in each.cases if case.marker == marker)
        source, *others = sorted(own, key=lambda case: -np.nansum(case.truth))
        multiple = source.best / source.row(found)["unit"]
        rows += [(c.f1(multiple * c.row(found)["unit"]), c.f1(source.best)) for c in others]
    return pd.DataFrame(rows, columns=["carried", "copied"]).mean()


def cut(each: LabelledSet, sample: Sample) -> dict[str, float]:
    """One sample in six strips, for its worst scored marker."""
    strips = np.array_split(np.argsort(sample.xy[:, 0]), 6)
    whole, parts = (
        ours([sample]),
        ours([_some(sample, rows, str(i)) for i, rows in enumerate(strips)]),
    )
    spreads, changed = [], []
    for m, marker in enumerate(sample.markers):
        if key(marker) in {key(case.marker) for case in each.cases}:
            own, values = parts[parts["marker"] == marker], sample.values[np.concatenate(strips), m]
            levels = np.repeat(own["threshold"], [len(rows) for rows in strips]).to_numpy()
            spreads.append(np.log2(own["background"]).std())
            changed.append(np.mean((values > levels) != (values > whole["threshold"][m])))
    return {"background_sd": round(max(spreads), 3), "calls_changed": round(max(changed), 3)}


def jump(each: LabelledSet, samples: list[Sample], seed: int) -> dict[str, float]:
    """The largest change of a share when 5% of the cells are dropped."""
    rng = np.random.default_rng(seed)
    fewer = [_some(s, np.flatnonzero(rng.random(len(s.values)) > 0.05), s.name) for s in samples]

    def called(found: pd.DataFrame) -> pd.Series:
        levels = found["threshold"].to_numpy().reshape(len(samples), -1)
        by_sample = [(s.values > own).mean(axis=0) for s, own in zip(samples, levels, strict=True)]
        return pd.Series(np.ravel(by_sample), found["marker"])

    change = (called(ours(samples)) - called(ours(fewer))).abs()
    is_scored = change.index.isin([case.marker for case in each.cases])
    return {"scored_markers": change[is_scored].max(), "all_markers": change.max()}


def _some(sample: Sample, rows: np.ndarray, name: str) -> Sample:
    xy = None if sample.xy is None else sample.xy[rows]
    return replace(sample, name=name, values=sample.values[rows], xy=xy, blanks=sample.blanks[rows])


def figures(judged: Judged) -> dict:
    cohorts = [(each, samples) for each, samples in judged if len(samples) >= 4]
    found = [(each, ours(samples)) for each, samples in cohorts]
    tables = {each.name: shares(each, table) for each, table in found}
    by_marker = {f"{n} {m}": round(r, 2) for n, t in tables.items() for m, r in ranks(t).items()}
    gained = [scored(cohorts, lambda s, i=i: with_gains(s, i)) for i in range(_SEEDS)]
    carry = pd.DataFrame({each.name: carried(each, table) for each, table in found})
    mibi = next(pair for pair in cohorts if pair[0].name == "mibi-tnbc")
    return {
        "rank": {"mean": round(np.mean([*by_marker.values()]), 3), **by_marker},
        "gross": by_set(
            {n: ((t["ours"] - t["labelled"]).abs() > 0.2).mean() for n, t in tables.items()}
        ),
        "agreement": by_set({each.name: each.agreement_of(table) for each, table in found}),
        "with_planted_gains": pd.DataFrame(gained).mean().round(3).to_dict(),
        **{how: by_set(row.to_dict()) for how, row in carry.iterrows()},
        "debris": {
            n: scored(judged, lambda s, d=d: ours(with_debris(s, *d))) for n, d in DEBRIS.items()
        },
        "outshining": {
            n: scored(judged, lambda s, o=o: ours(with_outshining(s, *o)))
            for n, o in OUTSHINING.items()
        },
        "shifted": {n: scored(judged, lambda s, x=x: shifted(s, *x)) for n, x in SHIFTS.items()},
        "cut": {e.name: cut(e, s[0]) for e, s in judged if len(s) == 1 and s[0].xy is not None},
        "jump": pd.DataFrame([jump(*mibi, i) for i in range(_SEEDS)]).max().round(3).to_dict(),
    }


def measure(data: Path | None) -> dict:
    if data is None:
        return {"skipped": "GPU_RESTORE_DATA is not set"}
    return figures([(each, each.samples()) for each in read_sets(data)])


if __name__ == "__main__":
    main(measure)
