"""The differences between groups, with a point for each patient or sample."""

import pandas as pd

from gpu_restore.phenotype.comparison import ABOUT
from gpu_restore.report.page import COLOURS, Html, figure, section, short, side_by_side, tag

_TITLE, _MOST_PLOTS = "Comparison", 12
_AXES = {"fraction": "Share of cells", "per_mm2": "Cells per mm\u00b2"}


def comparison_section(
    values: pd.DataFrame, table: pd.DataFrame, notes: list[str], by: str, unit: str
) -> Html:
    """The tables are what `compare_groups` takes and gives."""
    plots = []
    best = table.sort_values("p", kind="stable").drop_duplicates(ABOUT).head(_MOST_PLOTS)
    for row in best.to_dict("records"):
        traces = [
            {"type": "box", "name": str(group), "y": own.to_numpy(), "boxpoints": "all"}
            | {"hovertext": list(own.index.get_level_values(1)), "hoverinfo": "y+text"}
            | {"pointpos": 0, "jitter": 0.6, "fillcolor": "white", "line": {"width": 1}}
            | {"hoveron": "points", "marker": {"color": COLOURS[i]}}
            for i, (group, own) in enumerate(values[tuple(map(row.get, ABOUT))].groupby(level=0))
        ]
        where = "" if row["zone"] == "all" else f" in {row['zone']}"
        of_marker = f"{short(row['marker'], 16)} on " if row["marker"] else ""
        tested = f"p = {row['p']:.2g}, q = {row['q']:.2g}" if row["p"] >= 0 else "not tested"
        below = f"{short(row['group_a'], 16)} and {short(row['group_b'], 16)}: {tested}"
        side = _AXES.get(row["measure"], "Positive share")
        axes = {"xaxis": {"title": {"text": below}, "type": "category"}}
        axes["yaxis"] = {"title": {"text": side}, "rangemode": "tozero"}
        title = {"text": of_marker + short(row["cell_type"]) + where}
        plots.append(figure(traces, 280, title=title, showlegend=False, **axes))
    guide = (
        f"Groups by {by}, with a point for each {unit}. These have the lowest p of the "
        f"{table['p'].count():,} tests in comparison.csv; judge them by q, which allows for that."
    )
    return section(_TITLE, guide, *(tag("p", note) for note in notes), side_by_side(*plots))


def with_comparison(page: str, part: Html) -> str:
    """A report with that section as its last, in place of any earlier one.

    Users' text cannot be taken for these tags, since the page escapes every "<" in it.
    """
    start, end, rest = page.partition("</main>")
    return start.partition(f"<section><h2>{_TITLE}</h2>")[0] + part + end + rest
