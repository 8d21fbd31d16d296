"""Pictures for benchmarks/paper.py."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from gpu_restore.tma.replicates import AGREEMENT

COLOURS = {"with": "#0072B2", "without": "#D55E00"}


def _figure(title: str, width: float, height: float) -> Figure:
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.suptitle(f"{title} (simulated data)")
    return figure


def _strips(axes: Axes, table: pd.DataFrame, by: str, value: str, title: str) -> None:
    """A column of dots for each value of `by`, with and without normalization side by side."""
    places, names = pd.factorize(table[by])
    jitter = np.random.default_rng(0).uniform(-0.12, 0.12, len(table))
    for (normalization, colour), shift in zip(COLOURS.items(), (-0.2, 0.2), strict=True):
        own = (table["normalization"] == normalization).to_numpy()
        label = f"{normalization} normalization"
        x = (places + jitter + shift)[own]
        axes.scatter(x, table[value][own], s=10, color=colour, alpha=0.6, linewidths=0, label=label)
    axes.set_xticks(range(len(names)), names, rotation=90 if len(names) > 6 else 0)
    axes.set(title=title, ylabel=value)


def adjacent_sections(tables: dict[str, pd.DataFrame], path: Path) -> None:
    figure = _figure("Agreement between three adjacent sections of an array", 12, 8)
    (a, b), (c, d) = figure.subplots(2, 2, width_ratios=[1, 1.7])
    cores = tables["core_correlation"]
    first, second = (cores[column].str.split("_").str[0] for column in ("sample_a", "sample_b"))
    cores = cores.assign(sections=first + "\n" + second)
    _strips(a, cores, "sections", "r", "Positive counts, a dot per core")
    a.axhline(AGREEMENT, color="grey", linestyle=":")
    _strips(
        b, tables["marker_correlation"], "marker", "r", "Positive counts, a dot per section pair"
    )
    _strips(c, tables["cluster_correlation"], "clusters", "r", "k-means composition")
    c.set_xlabel("clusters")
    _strips(d, tables["variation"], "marker", "cv", "Variation of positive counts, a dot per core")
    figure.legend(
        *a.get_legend_handles_labels(), loc="outside lower center", ncols=2, markerscale=2
    )
    figure.savefig(path, dpi=100)


def two_biopsies(
    methods: dict[str, list[pd.DataFrame]], positive: list[pd.DataFrame], path: Path
) -> None:
    markers = ("CD45", "ECAD", "CK17", "HER2")
    figure = _figure("Two biopsies of different make-up: negative cells should line up", 12, 8)
    grid = figure.subplots(len(methods), len(markers), sharey=True)
    for row, (method, tables) in zip(grid, methods.items(), strict=True):
        row[0].set_ylabel(f"{method}\ncells")
        for axes, marker in zip(row, markers, strict=True):
            values = np.concatenate([table[marker] for table in tables])
            bins = np.geomspace(np.quantile(values, 0.002), values.max(), 60)
            biopsies = zip(("before", "after"), tables, positive, COLOURS.values(), strict=True)
            for name, table, truth, colour in biopsies:
                cells, style = table[marker], {"bins": bins, "color": colour}
                axes.hist(cells[~truth[marker]], alpha=0.4, label=f"{name}, negative", **style)
                axes.hist(cells[truth[marker]], histtype="step", label=f"{name}, positive", **style)
            axes.set(xscale="log", yscale="log")
            axes.tick_params(which="minor", labelbottom=False)
    for top, bottom, marker in zip(grid[0], grid[-1], markers, strict=True):
        top.set_title(marker)
        bottom.axvline(1, color="grey", linestyle=":")
        bottom.set_xlabel("intensity")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)


def signal_ratios(table: pd.DataFrame, path: Path) -> None:
    figure = _figure("The ratio of two samples' signals", 9, 4)
    ratios = table.groupby("true")
    for axes, (true, rows) in zip(figure.subplots(1, len(ratios)), ratios, strict=True):
        x = rows["signal_to_background"]
        axes.axhline(true, color="grey", linestyle=":", label="truth")
        axes.plot(x, rows["equation_13"], color="black", label="the paper's equation 13")
        axes.plot(x, rows["scaled"], "o", color=COLOURS["with"], label="scaled")
        axes.plot(x, rows["scaled_with_spill"], "x", color="#009E73", label="with spill-over")
        axes.plot(x, rows["raw"], "s", color=COLOURS["without"], label="raw")
        axes.set(xscale="log", xlabel="signal to background", ylabel="ratio", ylim=0)
        axes.set_title(f"True ratio {true}")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(path, dpi=100)
