"""What the cells are: the clusters' profiles and names."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.calls import is_positive
from gpu_restore.report.page import Html, figure, section, short

_RANGE = 3  # doublings shown either side of the threshold
_NAMED_BY = 4  # markers at most


def profile_sums(normalized: np.ndarray, clusters: np.ndarray, count: int) -> np.ndarray:
    """By marker and cluster: cells with a value, positive cells and summed log2 values."""
    known, members = np.isfinite(normalized), np.equal.outer(clusters, np.arange(count))
    within_range = np.where(known, normalized, 1).clip(2.0**-_RANGE, 2.0**_RANGE)
    summed = known, is_positive(normalized), np.log2(within_range, dtype=np.float32)
    return np.stack([each.T.astype(np.float32) @ members for each in summed], axis=1)


def cluster_names(
    sums: np.ndarray, markers: Sequence[str], sizes: np.ndarray, lacking: np.ndarray
) -> list[str]:
    """Each cluster's number, and the markers that most of its cells are positive for.

    `lacking` is clusters by markers. A name holds for all of a cluster's cells, so it has no marker
    that the panel of some of them lacks.
    """
    names = []
    for cluster, levels in enumerate(_means(sums)[1]):
        is_usual = (sums[:, 1, cluster] > sizes[cluster] / 2) & ~lacking[cluster]
        positive = [i for i in np.argsort(-levels) if is_usual[i]]
        shown = [markers[i] + "+" for i in sorted(positive[:_NAMED_BY])]
        shown += ["\u2026"] * (len(positive) > _NAMED_BY)
        names.append(f"{cluster} \u00b7 {' '.join(shown) or 'no marker'}")
    return names


def clusters_section(
    sums: np.ndarray, markers: Sequence[str], sizes: np.ndarray, names: list[str]
) -> Html:
    """`sums` are the `profile_sums`, added over the samples."""
    shares, levels = _means(sums)
    ticks = np.arange(-_RANGE, _RANGE + 1)
    heat = {
        "type": "heatmap",
        "x": list(markers),
        "y": [
            f"{short(name, 48)}  ({size / sizes.sum():.1%})"
            for name, size in zip(names, sizes, strict=True)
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


def _means(sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Positive shares and mean levels, clusters by markers."""
    cells, positive, levels = sums.transpose(1, 2, 0)
    cells = np.where(cells > 0, cells, np.nan)
    return positive / cells, levels / cells
