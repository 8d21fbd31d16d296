"""The unmixing page: an example of each pattern, and every sample's shares."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from gpu_restore.report.packing import picture
from gpu_restore.report.page import Html, figure, page, section, side_by_side, table, tag
from gpu_restore.window import Window

_CROP, _MARGIN = 384, 24
_ROW_HEIGHT, _TALLEST = 16, 1400


def example_window(centres: np.ndarray, shape: tuple[int, int]) -> Window:
    """A crop round the objects, given their y and x; where they are densest, if they spread far."""
    _, square, sizes = np.unique(centres // _CROP, axis=0, return_inverse=True, return_counts=True)
    if np.ptp(centres, axis=0).max() > _CROP:
        centres = centres[square == sizes.argmax()]
    (y0, x0), (y1, x1) = centres.min(axis=0).astype(int), centres.max(axis=0).astype(int) + 1
    return Window(int(y0), int(y1), int(x0), int(x1)).grow(_MARGIN, shape)


def unmixing_page(
    headline: str,
    notes: Sequence[str],
    examples: Mapping[str, tuple[str, np.ndarray]],
    tables: Mapping[str, pd.DataFrame],
) -> str:
    """`examples` holds a caption and pixels for each pattern; without any, only notes remain."""
    sections = []
    if notes:
        items = tag("ul", *(tag("li", note) for note in notes))
        sections.append(section("Needs a look", "Check these before you use the shares.", items))
    if examples:
        profiles = tables["patterns.csv"].set_index("pattern").filter(regex=r"^type_")
        objects, light = tables["fractions.csv"], tables["fluorescence_fractions.csv"]
        fits = tables["samples.csv"].sort_values("residual", ascending=False, kind="stable")
        sections += [
            section(
                "Patterns",
                "The purest sample of each pattern. If it still looks mixed, add a purer one.",
                side_by_side(*(_example(name, *shown) for name, shown in examples.items())),
            ),
            section(
                "Shares",
                "A row is a sample and sums to one; a blank row had no objects. Large, bright "
                "objects count for more in the shares of the fluorescence.",
                side_by_side(
                    _heat_map(objects.set_index("sample"), "Share of the objects", 1),
                    _heat_map(light.set_index("sample"), "Share of the fluorescence", 1),
                ),
            ),
            section(
                "Fit",
                "The residual is the share of a sample's objects that no mixture of the patterns "
                "explains, beyond counting noise. The worst fits come first.",
                _table(fits),
            ),
            section(
                "Object types",
                "Each pattern's make-up, and each type's median features. Types run from small "
                "objects to large.",
                _heat_map(profiles.rename(columns=_spaced), "Share of the pattern's objects", None),
                _table(tables["object_types.csv"]),
            ),
        ]
    return page("Subcellular patterns", headline, sections)


def _spaced(name: str) -> str:
    return name.replace("_", " ")


def _table(frame: pd.DataFrame) -> Html:
    return table([_spaced(name) for name in frame.columns], frame.itertuples(index=False))


def _example(pattern: str, caption: str, pixels: np.ndarray) -> Html:
    low, high = np.quantile(pixels[np.isfinite(pixels)], [0.05, 0.999])
    source = picture((pixels - low) / ((high - low) or 1))
    style = f"width:{_CROP}px;max-width:100%;height:{_CROP}px;object-fit:contain;background:#000"
    return tag(
        "figure",
        tag("img", src=source, alt=f"An example of {pattern}", style=style),
        tag("figcaption", tag("b", pattern), f": {caption}"),
    )


def _heat_map(shares: pd.DataFrame, title: str, top: float | None) -> Html:
    trace = {
        "type": "heatmap",
        "x": list(shares.columns),
        "y": list(shares.index),
        "z": shares.to_numpy().round(3).tolist(),
        "zmin": 0,
        "zmax": top or float(shares.max(axis=None)),
        "colorscale": "Viridis",
        "hoverongaps": False,
        "hovertemplate": "%{y}<br>%{x}: %{z}<extra></extra>",
    }
    axis = {"type": "category", "automargin": True, "showgrid": False}
    height = min(200 + _ROW_HEIGHT * len(shares), _TALLEST)
    rows = {**axis, "autorange": "reversed"}
    return figure([trace], height, title={"text": title}, xaxis=axis, yaxis=rows)
