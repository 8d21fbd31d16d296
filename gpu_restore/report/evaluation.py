"""The replicate measures of `evaluate`, with and without normalization."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gpu_restore.markers.names import some
from gpu_restore.report.page import COLOURS, Html, figure, section, side_by_side, table, tag
from gpu_restore.tma.replicates import disagreeing

# For each table: its title, the column across and the column up.
_FIGURES = {
    "core_correlation": ("Positive counts of replicates, across markers", None, "r"),
    "marker_correlation": ("Positive counts of sections, across groups", "marker", "r"),
    "variation": ("Variation of positive counts among replicates", "marker", "cv"),
    "cluster_correlation": ("Composition of replicates, by k", "clusters", "r"),
    "type_correlation": ("Cell types of replicates", None, "r"),
}
_AXES = {"r": "Correlation (higher is better)", "cv": "Coefficient of variation (lower is better)"}
_MOST_POINTS = 1500  # in one plot; beyond that the boxes stand alone
TABLES = ("summary", *_FIGURES)
TEXT = ("normalization", "measure", "marker", "clusters", "group", "sample_a", "sample_b")


def evaluation_section(tables: Mapping[str, pd.DataFrame], samples: Iterable[str]) -> Html:
    summary = tables["summary"][["measure", "without", "with"]]
    header = ["Measure", "Without normalization", "With normalization"]
    figures = [
        _boxes(tables[name].dropna(subset=up), title, across, up)
        for name, (title, across, up) in _FIGURES.items()
        if name in tables and tables[name][up].notna().any()
    ]
    return section(
        "Replicates",
        "Replicates hold much the same cells, so they should agree better with normalization "
        "(blue) than with one threshold for them all (orange).",
        table(header, summary.itertuples(index=False)),
        *_disagreeing(tables["core_correlation"], samples),
        *(side_by_side(*figures[i : i + 2]) for i in range(0, len(figures), 2)),
    )


def _disagreeing(cores: pd.DataFrame, samples: Iterable[str]) -> list[Html]:
    known = cores[cores["normalization"] == "with"].dropna(subset=["share_a", "share_b"])
    compared = {*known["sample_a"], *known["sample_b"]}
    others = [sample for sample in samples if sample not in compared]
    rest = [tag("p", f"Not compared with a replicate: {some(others)}.")] * bool(others)
    rows = [
        [r.group, r.sample_a, r.sample_b, r.r, f"{r.marker}: {r.share_a:.0%} and {r.share_b:.0%}"]
        for r in disagreeing(cores).itertuples()
    ]
    if not compared:
        return [tag("h3", "No replicates could be compared")]
    if not rows:
        return [tag("h3", f"With normalization, the {len(compared)} compared samples agree"), *rest]
    header = ["Group", "Sample", "Its replicate", "r", "Positive shares that differ most"]
    return [tag("h3", "Replicates that disagree, with normalization"), table(header, rows), *rest]


def _boxes(rows: pd.DataFrame, title: str, across: str | None, up: str) -> Html:
    """Quartiles and range. They are worked out here, as pairs of samples can be very many."""
    rows = rows.assign(x=rows[across] if across else "all pairs")
    traces = []
    for name, colour in (("without", COLOURS[1]), ("with", COLOURS[0])):
        own = rows[rows["normalization"] == name]
        groups = {x: values.to_numpy(float) for x, values in own.groupby("x", sort=False)[up]}
        marks = np.array([np.percentile(v, [0, 25, 50, 75, 100]) for v in groups.values()])
        parts = ("lowerfence", "q1", "median", "q3", "upperfence")
        trace: dict[str, Any] = {
            "type": "box",
            "name": f"{name} normalization",
            "x": list(groups),
            **dict(zip(parts, marks.reshape(-1, len(parts)).T.round(4), strict=True)),
            "marker": {"color": colour, "size": 3},
            "line": {"width": 1.5},
        }
        if len(rows) <= _MOST_POINTS:
            points = [values.round(4) for values in groups.values()]
            trace |= {"y": points, "boxpoints": "all", "pointpos": 0, "hoveron": "boxes"}
        traces.append(trace)
    return figure(
        traces,
        title={"text": title},
        boxmode="group",
        yaxis={"title": {"text": _AXES[up]}},
        legend={"orientation": "h", "yref": "container", "y": 0},
    )
