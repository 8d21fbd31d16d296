"""Plotly figures for notebooks. Plotly reads text as markup, so users' names are escaped."""

from collections.abc import Sequence
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd
from plotly import graph_objects as go
from plotly.colors import hex_to_rgb
from skimage.segmentation import find_boundaries

from gpu_restore.calls import calls, is_positive
from gpu_restore.errors import InputError
from gpu_restore.io.results.called import nuclear_channel, type_names
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import CENTROID, column_names
from gpu_restore.markers.names import lookup
from gpu_restore.phenotype.clusters import NO_CLUSTER
from gpu_restore.positions import most_central
from gpu_restore.report.composition import colours_of
from gpu_restore.report.page import COLOURS
from gpu_restore.window import Window

_MOST_POINTS = 20_000
_USUAL_SIDE, _MOST_PIXELS = 512, 4096**2
_GREY = "#9aa3ad"
_LIGHTS = ("#2050ff", "#00c000", "#e00000", "#00b0b0", "#c000c0", "#b0b000")  # of the stains
_as_text = partial(escape, quote=False)


def gate(results: ResultsFolder, sample: str, marker: str, partner: str | None) -> go.Figure:
    sample = lookup(sample, list(results.samples), str(results.path), "sample")
    marker, slide = lookup(marker, results.markers, str(results.path)), results.samples[sample]
    thresholds = results.used_thresholds.set_index(["sample", "marker"])["threshold"].xs(sample)
    partner = partner or _first_partner(results, sample, marker)
    partner = lookup(partner, results.markers, "`partner`")
    cells = results.normalized(slide, ["Sample", "Excluded", marker])
    rows = np.flatnonzero((cells["Sample"] == sample) & (cells["Excluded"] == ""))
    rows = rows[:: 1 + len(rows) // _MOST_POINTS]
    values = pd.DataFrame(results.judged(slide, rows), columns=results.markers)
    positive = is_positive(cells[marker].to_numpy()[rows])
    figure = _figure(f"{marker} in {sample}", marker, partner)
    for name, chosen, colour in ("negative", ~positive, _GREY), ("positive", positive, COLOURS[5]):
        x, y = values.loc[chosen, marker], values.loc[chosen, partner]
        look = {"size": 3, "color": colour}
        figure.add_scattergl(x=x, y=y, name=name, mode="markers", marker=look)
    if np.isfinite(thresholds[marker]):
        figure.add_vline(thresholds[marker], line_dash="solid", line_width=1)
    if np.isfinite(thresholds[partner]):
        figure.add_hline(thresholds[partner], line_dash="dot", line_width=1)
    # A logarithmic axis would hide the cells at zero and below.
    figure.update_xaxes(type="linear" if (values[marker] <= 0).any() else "log")
    return figure.update_yaxes(type="linear" if (values[partner] <= 0).any() else "log")


def cells(
    results: ResultsFolder,
    slide: str,
    window: Any,
    stains: Sequence[str | int] | None,
    by: str | None,
) -> go.Figure:
    image, labels = results.open_image(slide), results.open_labels(slide)
    if image is None or labels is None:
        raise InputError(f"{slide} came as a cell table, so it has no image to draw on.")
    names = [each.name for each in results.channels(slide)]
    chosen = [
        names.index(lookup(stain, names, slide, "channel")) if isinstance(stain, str) else stain
        for stain in stains or [nuclear_channel(results, slide)]
    ]
    if any(index not in range(len(names)) for index in chosen):
        raise InputError(f"{slide} has channels 0 to {len(names) - 1}; give one, or its name.")
    if len(chosen) > len(_LIGHTS):
        raise InputError(f"Up to {len(_LIGHTS)} stains can be told apart; choose fewer.")
    if window and all(isinstance(part, slice) for part in window):
        (y0, y1, _), (x0, x1, _) = map(slice.indices, window, image.shape)
        window = y0, y1, x0, x1
    window = Window(*(window or _amid_tissue(results, slide))).clip(Window.whole(image.shape))
    if not 0 < window.size <= _MOST_PIXELS:
        raise InputError(f"`window` must hold from 1 to {_MOST_PIXELS:,} pixels of the slide.")
    picture, lights = np.zeros((*window.shape, 3)), _LIGHTS if len(chosen) > 1 else ["#ffffff"]
    for pixels, light in zip(image.read(chosen, window), lights, strict=False):
        pixels = np.nan_to_num(pixels.astype(float), posinf=0, neginf=0)
        black, white = np.quantile(pixels, [0.01, 0.997])
        brightness = ((pixels - black) / (white - black or 1)).clip(0, 1)
        picture += brightness[..., None] * hex_to_rgb(light)
    shown, owners = [names[index] for index in chosen], labels.read([0], window)[0]
    is_edge = find_boundaries(owners, mode="inner")
    kinds = {} if by is None else _kinds(results, slide, by)
    if by is None:
        picture[is_edge] = hex_to_rgb("#ff9900")
    for colour, ids in kinds.values():
        picture[is_edge & np.isin(owners, ids)] = hex_to_rgb(colour)
    figure = _figure(f"{', '.join(shown)} in {slide}", "x", "y")
    figure.add_image(z=picture.clip(0, 255).astype(np.uint8), x0=window.x0, y0=window.y0)
    key = [(name, colour, "circle-open") for name, (colour, _) in kinds.items()]
    if len(shown) > 1:
        key += [(name, light, "square") for name, light in zip(shown, lights, strict=False)]
    for name, colour, symbol in key:
        look = {"color": colour, "symbol": symbol, "size": 11, "line_width": 2}
        figure.add_scatter(x=[None], y=[None], mode="markers", name=_as_text(name), marker=look)
    return figure


def _kinds(results: ResultsFolder, slide: str, by: str) -> dict[str, tuple[str, pd.Series]]:
    """The colour and the ids of each kind of cell. Excluded cells are of none."""
    table = results.normalized(slide, ["CellID", "Excluded", by]).query("Excluded == ''")
    ids, kind = table["CellID"], table.iloc[:, -1]
    if kind.name in results.markers:
        negative, positive = (ids[calls(kind.to_numpy()) == call] for call in (0, 1))
        return {f"{by} negative": ("#555555", negative), f"{by} positive": ("#ffd600", positive)}
    names = type_names(results) if kind.name == "CellType" else sorted(kind.dropna().unique())
    colours = zip(names, colours_of(names), strict=True)
    return {str(name): (colour, ids[kind == name]) for name, colour in colours}


def composition(results: ResultsFolder, of: str, by: str) -> go.Figure:
    parts, kinds = [], ["Cluster", "CellType"] if results.normalization.clusters else ["CellType"]
    for slide in results.slides:
        stored = column_names(results.table_path("normalized", slide))
        wanted = lookup(of, [name for name in kinds if name in stored], "`of`", "column")
        parts.append(results.normalized(slide, ["Sample", wanted]).value_counts())
    counts = pd.concat(parts).unstack(fill_value=0).drop(columns=NO_CLUSTER, errors="ignore")
    groups = results.metadata.set_index("sample", drop=False).rename(columns={"sample": "Sample"})
    by = lookup(by, list(groups), "`by`", "column")
    counts = counts.reindex(groups.index, fill_value=0).groupby(groups[by], sort=False).sum()
    figure = _figure("Composition", by, "Share of usable cells")
    for name, shares in counts.div(counts.sum(axis=1), axis=0).items():
        bars = [_as_text(group) for group in shares.index]
        figure.add_bar(x=bars, y=shares.to_numpy(), name=_as_text(str(name)))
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
        x, y = map(int, places[most_central(places)])
    return Window(y, y, x, x).widen(_USUAL_SIDE // 2)
