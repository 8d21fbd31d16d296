"""The public sets of labelled cells, and how well thresholds agree with their labels."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_restore
from gpu_restore.api.table_steps import _load
from gpu_restore.markers.names import key
from gpu_restore.restore import Sample
from gpu_restore.steps.screen import Cleaning, Screen

# One of each platform. They were first scored when the design was final.
PUT_ASIDE = ("cycif-lymphoid", "vectra-phenoptr-a", "imc-pancreas", "mibi-tb")
_ABSENT = 0.002  # in the HALO cores, a marker on a smaller share of the cells is absent


@dataclass(frozen=True)
class Case:
    sample: str
    marker: str
    values: np.ndarray
    truth: np.ndarray  # 1, 0, or NaN for a cell without a label
    ceiling: float  # the F1 of the best single threshold
    best: float  # that threshold

    def row(self, thresholds: pd.DataFrame) -> pd.Series:
        """A cohort spells a marker one way, so FoxP3 may have become FOXP3."""
        own = thresholds[thresholds["sample"] == self.sample]
        return own[own["marker"].map(key) == key(self.marker)].iloc[0]

    def shares(self, threshold: float) -> tuple[float, float]:
        """Of the labelled cells: those above a threshold, and the positive ones."""
        labelled = ~np.isnan(self.truth)
        return np.mean(self.values[labelled] > threshold), self.truth[labelled].mean()

    def f1(self, threshold: float) -> float:
        labelled = ~np.isnan(self.truth)
        ours, theirs = self.values[labelled] > threshold, self.truth[labelled] > 0
        return float(2 * (ours & theirs).sum() / (ours.sum() + theirs.sum()))


@dataclass(frozen=True)
class LabelledSet:
    name: str
    tables: dict[str, pd.DataFrame]  # as a user would give them, by slide
    cases: list[Case]
    absent: list[Case]
    counted: list[Case]  # all with over 50 labelled cells, of the markers that are scored

    def normalize(self, **options: object) -> gpu_restore.Results:
        with warnings.catch_warnings(action="ignore", category=gpu_restore.InputWarning):
            return gpu_restore.normalize(self.tables, **options)

    def samples(self) -> list[Sample]:
        """The cells and markers that a run judges, for trying the estimator without the run."""
        slides = _load(self.tables, None, None, ())
        return [sample for slide in slides for sample in Screen(slide, Cleaning()).usable()]

    def agreement(self, score: Callable[[Case], float]) -> float:
        """The mean over cases; of the gated slides, which differ much in their number, by slide."""
        scores = pd.Series([score(case) for case in self.cases], [c.sample for c in self.cases])
        return float((scores.groupby(level=0).mean() if len(self.tables) > 1 else scores).mean())

    def agreement_of(self, thresholds: pd.DataFrame) -> float:
        return self.agreement(lambda case: case.f1(case.row(thresholds)["threshold"]))


def read_sets(data: Path, pattern: str = "labelled-*") -> list[LabelledSet]:
    folders = sorted(path for path in data.glob(f"{pattern}/*") if path.is_dir())
    return [_gated(data / "gated-cycif"), *map(read_set, folders)]


def read_set(folder: Path) -> LabelledSet:
    cells, truth = (pd.read_csv(folder / f"{name}.csv.gz") for name in ("cells", "truth"))
    cases, absent, counted, rows = [], [], [], pd.read_csv(folder / "cases.csv")
    for row in rows.itertuples():
        own = cells["Sample"] == row.sample
        labels = truth.reindex(columns=[row.marker])[row.marker][own].to_numpy(float)
        values = cells[row.marker][own].to_numpy()
        case = Case(row.sample, row.marker, values, labels, row.ceiling, row.best_threshold)
        if row.labelled > 50 and rows["scored"][rows["marker"] == row.marker].any():
            counted.append(case)
        if row.scored:
            cases.append(case)
        elif folder.name.startswith("halo") and row.positives < _ABSENT * row.labelled:
            absent.append(case)
    return LabelledSet(folder.name, {folder.name: cells}, cases, absent, counted)


def _gated(folder: Path) -> LabelledSet:
    gates = pd.read_csv(folder / "gates.csv").query("scored")
    tables = {s: pd.read_csv(next(folder.glob(f"{s}.csv*"))) for s in gates["sample"].unique()}
    cases = []
    for row in gates.itertuples():
        values = tables[row.sample][row.marker].to_numpy()
        cases.append(
            Case(row.sample, row.marker, values, 1.0 * (values > row.threshold), 1.0, row.threshold)
        )
    return LabelledSet(folder.name, tables, cases, [], [])
