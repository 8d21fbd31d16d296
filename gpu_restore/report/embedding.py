"""A t-SNE of the same cells before and after normalization."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.report.page import COLOURS, Html, figure, section, short, side_by_side
from gpu_restore.report.tsne import tsne

FEWEST_CELLS = 30
_CELLS = (750, 1000)  # few, because the time grows with their square


def cells_per_sample(samples: int) -> int:
    return max(1, int(np.clip(20 * samples, *_CELLS)) // max(samples, 1))


def shared_markers(normalized: np.ndarray) -> np.ndarray:
    """The markers that nearly all cells have: any other would set its samples apart."""
    cells = np.isfinite(normalized).sum(axis=0)
    return cells >= 0.8 * cells.max()


def embed(values: np.ndarray) -> np.ndarray:
    """Two coordinates for each cell, from its markers on a common linear scale."""
    levels = np.log1p(np.where(np.isfinite(values), values, np.nan).clip(0))
    levels = np.where(np.isnan(levels), np.nanmedian(levels, axis=0), levels)
    # Faint noise in two more columns keeps one marker, or equal cells, from being a special case.
    noise = np.random.default_rng(0).normal(0, 1e-3, (len(levels), 2))
    return tsne(np.hstack([levels, noise]), perplexity=min(20, len(levels) // 4))


def embedding_section(
    before: np.ndarray,
    after: np.ndarray,
    sample_of: np.ndarray,
    samples: Sequence[str],
    markers: int,
) -> Html:
    def draw(points: np.ndarray, title: str) -> Html:
        traces = [
            {
                "type": "scatter",
                "mode": "markers",
                "name": short(name, 24),
                "meta": name,
                "x": points[sample_of == i, 0].astype(float).round(2),
                "y": points[sample_of == i, 1].astype(float).round(2),
                "marker": {"color": COLOURS[i % len(COLOURS)], "size": 5, "opacity": 0.75},
                "hovertemplate": "%{meta}<extra></extra>",
            }
            for i, name in enumerate(samples)
        ]
        return figure(
            traces,
            height=460,
            title={"text": title},
            xaxis={"visible": False},
            yaxis={"visible": False, "scaleanchor": "x"},
            showlegend=len(samples) <= len(COLOURS),
            legend={"orientation": "h", "itemsizing": "constant", "y": 0},
        )

    return section(
        "Mixing of samples",
        f"A t-SNE of {len(sample_of):,} cells, coloured by sample, on the markers that nearly all "
        f"have ({markers}). Islands of one colour before normalization are differences in "
        "staining; after it, alike cells should mix.",
        side_by_side(draw(before, "Before normalization"), draw(after, "After normalization")),
    )
