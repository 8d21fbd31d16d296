"""One row of the sample-by-marker map: all that the page knows of a sample's thresholds."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.backends.protocol import Map
from gpu_restore.report.distributions import Distribution, density, rank_steps
from gpu_restore.report.packing import number, pack
from gpu_restore.restore import Border

_MOST_CELLS = 100_000  # more would not change the look of a density plot
_PLOT_BYTES, _BYTES_PER_BIN = 7.5e6, 0.3  # for a cohort's density plots, where they pack worst


class Detail(NamedTuple):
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
    thresholds: Sequence[Mapping],
    pairs: Sequence[Mapping],
    scores: Mapping[str, Any],
    detail: Detail,
    each: Map = map,
) -> dict[str, str]:
    """The row's `squares`, which the page unpacks at once, and its `pairs`, unpacked on demand.

    `values` has the usable cells of the markers to show, and the others are this sample's.
    """
    rows = {row["marker"]: row for row in thresholds}
    made = each(lambda m: Distribution.of(values[m], rows[m]["threshold"]), values)
    known = {marker: found for marker, found in zip(values, made, strict=True) if found}
    ranks = rank_steps(known.values())
    squares = [square_facts(rows[m]) | (known[m].content() if m in known else {}) for m in values]
    plots = _plots(values, known, pairs, detail, each)
    return {
        "squares": pack({"ranks": ranks, "squares": squares}),
        "pairs": pack({"plots": plots, **scores}),
    }


def square_facts(row: Mapping[Any, Any]) -> dict[str, Any]:
    """From a row of the thresholds."""
    return {
        **{name: row[name] for name in ("status", "compartment", "note")},
        **{name: number(row[name]) for name in ("threshold", "automatic")},
        "unit": number(row["unit"], 7),
        "share": number(row["positive_fraction"], 6),
        "range": [number(row["lower"], 4), number(row["upper"], 4)],
    }


def _plots(
    values: Mapping[str, np.ndarray],
    known: Mapping[str, Distribution],
    pairs: Sequence[Mapping],
    detail: Detail,
    each: Map,
) -> list[list[dict[str, Any]]]:
    markers = list(values)
    cells = len(values[markers[0]])
    rows = np.linspace(0, cells - 1, min(cells, _MOST_CELLS)).astype(np.intp)
    side = int(min(detail.bins, max(48, 1.5 * np.sqrt(cells))))
    shown = {marker: values[marker][rows] for marker in known}
    binned = each(lambda marker: known[marker].bins(shown[marker], side), known)
    bins, places = dict(zip(known, binned, strict=True)), {m: i for i, m in enumerate(markers)}

    def plot(pair: Mapping) -> dict[str, Any]:
        marker, partner = pair["marker"], pair["partner"]
        border = Border(*(pair.get(name, np.nan) for name in Border._fields))
        control = np.flatnonzero(border.holds(shown[marker], shown[partner]))
        grid = density(bins[marker], bins[partner], control, side)
        return {"partner": places[partner], "used": pair["used"], **grid}

    pairs = [pair for pair in pairs if pair["marker"] in known and pair["partner"] in known]
    plots: dict[str, list[dict[str, Any]]] = {marker: [] for marker in markers}
    for pair, drawn in zip(pairs, each(plot, pairs), strict=True):
        plots[pair["marker"]].append(drawn)
    return list(plots.values())


def score_grids(
    scores: pd.DataFrame, samples: Sequence[str], markers: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """For each sample: all pairs' scores in hundredths, by marker then partner; and those used."""
    index, rows_of = pd.Index(markers), scores.groupby("sample").indices
    places = np.array([index.get_indexer(scores[column]) for column in ("marker", "partner")])
    ratios = np.rint(scores["svd_ratio"].to_numpy(float, na_value=-0.01) * 100)
    used = scores["used"].to_numpy(bool)
    for sample in samples:
        rows, grid = rows_of.get(sample, []), np.full((len(markers), len(markers)), -1)
        grid[tuple(places[:, rows])] = ratios[rows]
        yield {"scores": grid.tolist(), "used": places.T[rows][used[rows]].tolist()}
