"""What each sample, and each group of samples, is made of."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.phenotype.rules import AMBIGUOUS, UNKNOWN
from gpu_restore.report.page import COLOURS, Html, figure, section, short, table, tag

_GREYS = {AMBIGUOUS: "#7b8794", UNKNOWN: "#c4cad1"}
_MOST_GROUPS, _MOST_COMPARISONS = 8, 4
_ROW = 16  # pixels for a sample


def colours_of(names: Sequence[str], colours: Sequence[str] = COLOURS) -> list[str]:
    return [_GREYS.get(name, colours[i % len(colours)]) for i, name in enumerate(names)]


def legend(names: Sequence[str], colours: Sequence[str] = COLOURS) -> list[tuple[str, str]]:
    return list(zip(names, colours_of(names, colours), strict=True))


def composition_section(
    types: pd.DataFrame, clusters: pd.DataFrame, metadata: pd.DataFrame, quality: pd.DataFrame
) -> Html:
    """All have a row per sample. The first two count cells; a type that cannot be shown is NaN."""
    parts = []
    if len(types.columns):
        parts += [tag("h3", "Cell types"), _stacked(types)]
        for column in list(_groupings(metadata))[:_MOST_COMPARISONS]:
            parts += [tag("h3", f"Cell types by {column}"), _compared(types, metadata[column])]
    if len(clusters.columns):
        parts += [tag("h3", "Clusters"), _stacked(clusters)]
    if len(quality := quality.dropna(subset="double_positive_fraction")):
        parts += _quality(quality)
    return section(
        "Composition",
        "The share of each sample's usable cells. Replicates should look alike; a colour that "
        "only one sample has is either biology or a wrong threshold. Between groups, a bar is all "
        "of a group's cells and a dot is one sample.",
        *parts,
    )


def _groupings(metadata: pd.DataFrame) -> Iterator[str]:
    """The columns that sort the samples into a few groups."""
    for column, values in metadata.items():
        groups = values[values != ""]
        if 2 <= groups.nunique() <= min(_MOST_GROUPS, max(2, len(groups) - 1)):
            yield str(column)


def _shares(counts: pd.DataFrame) -> pd.DataFrame:
    return counts.div(counts.sum(axis=1), axis=0).astype(float).round(4)


def _stacked(counts: pd.DataFrame) -> Html:
    """A row for each sample, so that every one has room for its name."""
    shares, rows = _shares(counts), np.arange(len(counts))
    traces: list[dict[str, Any]] = [
        {
            "type": "bar",
            "orientation": "h",
            "name": short(name),
            "x": shares[name].to_numpy(),
            "y": rows,
            "hovertext": list(shares.index),
            "marker": {"color": colour},
            "hovertemplate": "%{hovertext}<br>%{fullData.name}: %{x:.1%}<extra></extra>",
        }
        for name, colour in legend(list(shares.columns))
    ]
    names = {"tickvals": rows, "ticktext": [short(name) for name in shares.index]}
    drawn = figure(
        traces,
        height=max(60 + _ROW * len(rows), min(60 + 20 * len(traces), 400), 200),
        barmode="stack",
        bargap=0.15,
        showlegend=True,
        legend={"traceorder": "normal"},
        xaxis={"tickformat": ".0%", "range": [0, 1], "side": "top"},
        yaxis={**names, "range": [len(rows) - 0.5, -0.5], "showgrid": False},
    )
    return tag("div", drawn, class_="scroll tall")


def _compared(counts: pd.DataFrame, groups: pd.Series) -> Html:
    traces: list[dict[str, Any]] = []
    names = list(counts.columns)
    for i, (group, own) in enumerate(counts[groups != ""].groupby(groups)):
        pooled = own.sum() / own.notna().mul(own.sum(axis=1), axis=0).sum()
        both = {"name": short(f"{group} (n = {len(own)})"), "offsetgroup": i, "legendgroup": i}
        bars = {"type": "bar", "x": names, "y": pooled.to_numpy(float).round(4)}
        bars |= {"marker": {"color": COLOURS[i], "opacity": 0.55}}
        dots = {"x": names * len(own), "y": _shares(own).to_numpy().ravel(), "mode": "markers"}
        dots |= {"hovertext": np.repeat(own.index, len(names)).tolist(), "showlegend": False}
        dots |= {"marker": {"color": COLOURS[i], "size": 5}}
        traces += [
            both | bars | {"hovertemplate": "%{fullData.name}<br>%{x}: %{y:.1%}<extra></extra>"},
            both | dots | {"hovertemplate": "%{hovertext}<br>%{x}: %{y:.1%}<extra></extra>"},
        ]
    axis = {"tickformat": ".0%", "rangemode": "tozero"}
    layout = {"xaxis": {"tickvals": names, "ticktext": [*map(short, names)]}, "yaxis": axis}
    return figure(traces, 340, barmode="group", scattermode="group", scattergap=0.2, **layout)


def _quality(quality: pd.DataFrame) -> list[Html]:
    worst = quality.sort_values("double_positive_fraction", ascending=False, kind="stable")
    rows = (
        [
            short(row.sample, 80),
            f"{row.double_positive_fraction:.1%}",
            f"{row.ambiguous_fraction:.1%}",
        ]
        for row in worst.itertuples()
    )
    guide = (
        "Cells that are positive for two markers of exclusive lineages, from spill-over or a low "
        "threshold. Their types are settled by the evidence; the rest stay Ambiguous."
    )
    return [
        tag("h3", "Impossible double positives"),
        tag("p", guide, class_="guide"),
        table(["Sample", "Double positive", "Ambiguous"], rows),
    ]
