"""Plotly figures for notebooks. Plotly reads text as markup, so users' names are escaped."""

from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from plotly import graph_objects as go
from skimage.segmentation import mark_boundaries

from gpu_restore.calls import is_positive
from gpu_restore.errors import InputError
from gpu_restore.io.results.called import nuclear_channel
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import CENTROID, column_names
from gpu_restore.markers.names import lookup
from gpu_restore.phenotype.clusters import NO_CLUSTER
from gpu_restore.report.page import COLOURS
from gpu_restore.window import Window

_MOST_POINTS = 20_000
_USUAL_SIDE, _MOST_PIXELS = 512, 4096**2
_GREY = "#9aa3ad"
_as_text = partial(escape, quote=False)


def gate(results: ResultsFolder, sample: str, marker: str, partner: str | None) -> go.Figure:
    sample = lookup(sample, list(results.samples), str(results.path), "sample")
    marker, slide = lookup(marker, results.markers, str(results.path)), results.samples[sample]
    found = results.thresholds[results.thresholds["sample"] == sample].set_index("marker")
    partner = lookup(
        partner or _first_partner(results, sample, marker), results.markers, "`partner`"
    )
    cells = results.normalized(slide, ["Sample", "Excluded", marker])
    rows = np.flatnonzero((cells["Sample"] == sample) & (cells["Excluded"] == ""))
    rows = rows[:: 1 + len(rows) // _MOST_POINTS]
    values = pd.DataFrame(results.judged(slide, rows), columns=results.markers)
    positive = is_positive(cells[marker].to_numpy()[rows])
    figure = _figure(f"{marker} in {sample}", marker, partner)
    for name, chosen, colour in (
        ("negative", ~positive, _GREY),
        ("positive", positive, COLOURS[5]),
    ):
        x, y = values.loc[chosen, marker], values.loc[chosen, partner]
        figure.add_scattergl(
            x=x, y=y, name=name, mode="markers", marker={"size": 3, "color": colour}
        )
    for name, add_line, dash in (
        (marker, figure.add_vline, "solid"),
        (partner, figure.add_hline, "dot"),
    ):
        if np.isfinite(threshold := found.loc[name, "threshold"]):
            add_line(threshold, line_dash=dash, line_width=1)
    # A logarithmic axis would hide the cells at zero and below.
    figure.update_xaxes(type="linear" if (values[marker] <= 0).any() else "log")
    return figure.update_yaxes(type="linear" if (values[partner] <= 0).any() else "log")


def outlines(
    results: ResultsFolder, slide: str, window: Any, channel: str | int | None
) -> go.Figure:
    image, labels = results.open_image(slide), results.open_labels(slide)
    if image is None or labels is None:
        raise InputError(f"{slide} came as a cell table, so it has no image to draw on.")
    names = [each.name for each in results.channels(slide)]
    index = nuclear_channel(results, slide) if channel is None else channel
    if isinstance(index, str):
        index = names.index(lookup(index, names, slide, "channel"))
    if window and all(isinstance(part, slice) for part in window):
        (y0, y1, _), (x0, x1, _) = map(slice.indices, window, image.shape)
        window = y0, y1, x0, x1
    window = Window(*(window or _amid_tissue(results, slide))).clip(Window.whole(image.shape))
    if not 0 < window.size <= _MOST_PIXELS:
        raise InputError(f"`window` must hold from 1 to {_MOST_PIXELS:,} pixels of the slide.")
    pixels = np.nan_to_num(image.read([index], window)[0].astype(float), posinf=0, neginf=0)
    black, white = np.quantile(pixels, [0.01, 0.997])
    grey = ((pixels - black) / (white - black or 1)).clip(0, 1)
    picture = mark_boundaries(grey, labels.read([0], window)[0], color=(1, 0.6, 0), mode="inner")
    figure = _figure(f"{names[index]} in {slide}", "x", "y")
    return figure.add_image(z=(255 * picture).astype(np.uint8), x0=window.x0, y0=window.y0)


def composition(results: ResultsFolder, of: str, by: str) -> go.Figure:
    parts, clusters = [], results.normalization.clusters
    for slide in results.slides:
        stored = set(column_names(results.table_path("normalized", slide)))
        stored -= set() if clusters else {"Cluster"}
        wanted = lookup(
            of, [name for name in ("Cluster", "CellType") if name in stored], "`of`", "column"
        )
        parts.append(results.normalized(slide, ["Sample", wanted]).value_counts())
    counts = pd.concat(parts).unstack(fill_value=0).drop(columns=NO_CLUSTER, errors="ignore")
    groups = results.metadata.set_index("sample", drop=False).rename(columns={"sample": "Sample"})
    by = lookup(by, list(groups), "`by`", "column")
    counts = counts.reindex(groups.index, fill_value=0).groupby(groups[by], sort=False).sum()
    figure = _figure("Composition", by, "Share of usable cells")
    for name, shares in counts.div(counts.sum(axis=1), axis=0).items():
        figure.add_bar(
            x=list(map(_as_text, shares.index)), y=shares.to_numpy(), name=_as_text(str(name))
        )
    return figure.update_layout(barmode="stack", xaxis_type="category", yaxis_tickformat=".0%")


def _figure(title: str, x: str, y: str) -> go.Figure:
    layout = {"title": _as_text(title), "xaxis_title": _as_text(x), "yaxis_title": _as_text(y)}
    return go.Figure().update_layout(template="simple_white", colorway=COLOURS, **layout)


def _first_partner(results: ResultsFolder, sample: str, marker: str) -> str:
    """One that was used, if any was; among those, the one that is the most exclusive."""
    scores = results.pair_scores
    scores = scores[(scores["sample"] == sample) & (scores["marker"] == marker)]
    if scores.empty:
        raise InputError(f"{marker} has no partner in {sample}; name one with `partner`.")
    return scores.sort_values(["used", "svd_ratio"])["partner"].iloc[-1]


def _amid_tissue(results: ResultsFolder, slide: str) -> Window:
    """Round the cell that lies nearest to the middle of all cells."""
    places = results.cells(slide, CENTROID).to_numpy()
    x = y = 0
    if len(places):
        x, y = (
            places[np.abs(places - np.median(places, axis=0)).sum(axis=1).argmin()]
            .astype(int)
            .tolist()
        )
    return Window(y, y, x, x).widen(_USUAL_SIDE // 2)
