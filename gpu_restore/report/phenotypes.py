"""What the cells are: cluster profiles and names, and each sample's composition."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.calls import is_positive
from gpu_restore.report.page import COLOURS, Html, figure, section, tag

_RANGE = 3  # doublings shown either side of the threshold
_NAMED_BY = 4  # markers at most
_GREY = "#c4cad1"


def profile_sums(normalized: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """For one marker, by cluster: cells with a value, positive cells and summed log2 values."""
    known = np.isfinite(normalized) & (clusters >= 0)
    values, clusters = normalized[known], clusters[known]
    levels = np.log2(values.clip(2.0**-_RANGE, 2.0**_RANGE))
    return np.array([np.bincount(clusters, w, count) for w in (None, is_positive(values), levels)])


def cluster_names(sums: np.ndarray, markers: Sequence[str], sizes: np.ndarray) -> list[str]:
    """Each cluster's number, and the markers that most of its cells are positive for."""
    names = []
    for cluster, levels in enumerate(_means(sums)[1]):
        positive = [i for i in np.argsort(-levels) if sums[i, 1, cluster] > sizes[cluster] / 2]
        shown = [markers[i] + "+" for i in sorted(positive[:_NAMED_BY])]
        shown += ["\u2026"] * (len(positive) > _NAMED_BY)
        names.append(f"{cluster} \u00b7 {' '.join(shown) or 'no marker'}")
    return names


def clusters_section(sums: np.ndarray, markers: Sequence[str], sizes: np.ndarray) -> Html:
    """`sums` stacks each marker's `profile_sums`, added over the samples."""
    shares, levels = _means(sums)
    names = cluster_names(sums, markers, sizes)
    ticks = np.arange(-_RANGE, _RANGE + 1)
    heat = {
        "type": "heatmap",
        "x": list(markers),
        "y": [
            f"{name}  ({size / sizes.sum():.1%})" for name, size in zip(names, sizes, strict=True)
        ],
        "z": levels.round(2),
        "customdata": np.dstack([2**levels, shares]).round(3),
        "hovertemplate": "%{y}<br>%{x}: %{customdata[0]:.2f} times the threshold, "
        "%{customdata[1]:.0%} positive<extra></extra>",
        "colorscale": [[0, "#7fb2d6"], [0.5, "#ffffff"], [1, "#b84a00"]],
        "colorbar": {
            "tickvals": ticks,
            "ticktext": [f"{2.0**tick:g}\u00d7" for tick in ticks],
            "thickness": 12,
            "outlinewidth": 0,
        },
        **{"zmin": -_RANGE, "zmax": _RANGE, "xgap": 2, "ygap": 2, "hoverongaps": False},
    }
    return section(
        "Clusters",
        "Each row is a k-means cluster, named by the markers that most of its cells are positive "
        "for, with its share of all cells. Orange is above the threshold and blue is below.",
        figure(
            [heat],
            height=min(120 + 26 * len(names), 1600),
            xaxis={"showgrid": False, "dtick": 1},
            yaxis={"showgrid": False, "autorange": "reversed"},
        ),
    )


def composition_section(clusters: pd.DataFrame, types: pd.DataFrame) -> Html:
    """Both tables count cells, with a row per sample and a column per name."""
    parts = [_stacked(clusters, COLOURS)]
    if len(types.columns):
        named = types.drop(columns="Unknown", errors="ignore").sum().sort_values(ascending=False)
        order = [*named.index, *types.columns.difference(named.index)]
        colours = [*(COLOURS[i % len(COLOURS)] for i in range(len(named))), _GREY]
        by_type = _stacked(types[order], colours)
        parts = [tag("h3", "Cell types"), by_type, tag("h3", "Clusters"), *parts]
    return section(
        "Composition",
        "The share of each sample's usable cells. Replicates should look alike; a colour that "
        "only one sample has is either biology or a wrong threshold.",
        *parts,
    )


def _stacked(counts: pd.DataFrame, colours: Sequence[str]) -> Html:
    shares = counts.div(counts.sum(axis=1), axis=0).round(4)
    traces: list[dict[str, Any]] = [
        {
            "type": "bar",
            "name": name,
            "x": list(shares.index),
            "y": shares[name].to_numpy(float),
            "marker": {"color": colours[i % len(colours)]},
            "hovertemplate": "%{x}<br>%{fullData.name}: %{y:.1%}<extra></extra>",
        }
        for i, name in enumerate(shares.columns)
    ]
    return figure(
        traces,
        barmode="stack",
        bargap=0.1 if len(shares) > 20 else 0.3,
        showlegend=True,
        yaxis={"tickformat": ".0%", "range": [0, 1]},
    )


def _means(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positive shares and mean levels, clusters by markers."""
    cells, positive, levels = sums.transpose(1, 2, 0)
    cells = np.where(cells > 0, cells, np.nan)
    return positive / cells, levels / cells
