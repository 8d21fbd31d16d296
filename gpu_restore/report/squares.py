"""One row of the sample-by-marker map: all that the page knows of a sample's thresholds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.report.distributions import Distribution, density, kept_ranks
from gpu_restore.report.packing import number, pack

_MOST_CELLS = 100_000  # more would not change the look of a density plot
_PLOT_BYTES, _BYTES_PER_BIN = 5e6, 0.15  # for a whole cohort's density plots

# From markers, their values and (marker, partner) pairs to the rows of each negative control.
Controls = Callable[[list[str], np.ndarray, list[tuple[str, str]]], list[np.ndarray]]


@dataclass(frozen=True)
class Detail:
    """How many partners to plot for each square (one sample and marker), and with how many bins.

    Both shrink as the cohort grows, to bound the page's size and the time to make it.
    """

    partners: int
    bins: int

    @classmethod
    def fit(cls, squares: int) -> "Detail":
        partners = int(np.clip(8000 // max(squares, 1), 1, 5))
        bins = np.sqrt(_PLOT_BYTES / _BYTES_PER_BIN / max(squares, 1) / partners)
        return cls(partners, int(np.clip(bins, 32, 128)))


def choose_partners(scores: pd.DataFrame, most: int) -> pd.DataFrame:
    """The pairs to plot, best first: those that were used, else the marker's usual partner."""
    usual = scores.groupby(["marker", "partner"])["used"].transform("sum")
    ranked = scores.assign(usual=usual).sort_values(
        ["used", "usual", "svd_ratio"], ascending=False, kind="stable"
    )
    place = ranked.groupby(["sample", "marker"]).cumcount()
    return ranked[(place == 0) | (ranked["used"] & (place < most))]


def sample_row(
    values: Mapping[str, np.ndarray],
    thresholds: pd.DataFrame,
    pairs: pd.DataFrame,
    scores: pd.DataFrame,
    controls: Controls,
    detail: Detail,
) -> dict[str, str]:
    """The row's `squares`, which the page unpacks at once, and its `pairs`, unpacked on demand.

    `values` has the usable cells of every marker of the cohort, and the tables this sample's rows.
    """
    rows = {row["marker"]: row for row in thresholds.to_dict("records")}
    found = {m: Distribution.of(column, rows[m]["threshold"]) for m, column in values.items()}
    known = {marker: d for marker, d in found.items() if d is not None}
    ranks = {d.cells: np.diff(kept_ranks(d.cells), prepend=0).tolist() for d in known.values()}
    squares = [_square(rows[marker], found[marker]) for marker in values]
    plots = _plots(values, known, pairs, controls, detail)
    return {
        "squares": pack({"ranks": ranks, "squares": squares}),
        "pairs": pack({"plots": plots, **_scores(scores, list(values))}),
    }


def _square(row: Mapping[Any, Any], distribution: Distribution | None) -> dict[str, Any]:
    return {
        **{name: row[name] for name in ("status", "compartment", "note")},
        "threshold": number(row["threshold"]),
        "share": number(row["positive_fraction"], 6),
        "range": [number(row["lower"], 4), number(row["upper"], 4)],
        **(distribution.content() if distribution else {}),
    }


def _plots(
    values: Mapping[str, np.ndarray],
    known: Mapping[str, Distribution],
    pairs: pd.DataFrame,
    controls: Controls,
    detail: Detail,
) -> list[list[dict[str, Any]]]:
    markers = list(values)
    cells = len(values[markers[0]])
    rows = np.linspace(0, cells - 1, min(cells, _MOST_CELLS)).astype(np.intp)
    side = int(min(detail.bins, max(48, 1.5 * np.sqrt(cells))))
    shown = {marker: values[marker][rows] for marker in known}
    bins = {marker: known[marker].axis.bins(shown[marker], side) for marker in known}
    plots: dict[str, list[dict[str, Any]]] = {marker: [] for marker in markers}
    listed = zip(pairs["marker"], pairs["partner"], pairs["used"], strict=True)
    is_used = {(m, p): used for m, p, used in listed if m in known and p in known}
    used = [pair for pair in is_used if is_used[pair]]
    found = controls(list(shown), np.array(list(shown.values())).T, used) if used else []
    control = dict(zip(used, found, strict=True))
    for pair in is_used:
        marker, partner = pair
        grid = density(bins[marker], bins[partner], control.get(pair, rows[:0]), side)
        plots[marker].append({"partner": markers.index(partner), "used": is_used[pair], **grid})
    return list(plots.values())


def _scores(scores: pd.DataFrame, markers: Sequence[str]) -> dict[str, Any]:
    """Every pair's score in hundredths, by marker then partner; and the pairs that were used."""
    index = pd.Index(markers)
    places = np.array([index.get_indexer(scores[column]) for column in ("marker", "partner")])
    grid = np.full((len(markers), len(markers)), -1)
    grid[tuple(places)] = np.rint(scores["svd_ratio"].to_numpy(float, na_value=-0.01) * 100)
    return {"scores": grid.tolist(), "used": places.T[scores["used"].to_numpy(bool)].tolist()}
