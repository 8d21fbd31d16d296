"""A t-SNE of the same cells before and after normalization."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.report.page import COLOURS, Html, figure, section, short, side_by_side

FEWEST_CELLS = 30
_CELLS = (750, 1000)  # few, because t-SNE would otherwise outlast a small run
_MOST_IN_LEGEND = len(COLOURS)


def cells_per_sample(samples: int) -> int:
    return max(1, int(np.clip(20 * samples, *_CELLS)) // max(samples, 1))


def most_bytes(samples: Sequence[str]) -> int:
    """Of the section: two plots, each with the cells and a trace for every sample."""
    return 2 * (16 * _CELLS[1] + sum(200 + 2 * len(name) for name in samples))


def shared_markers(normalized: np.ndarray) -> np.ndarray:
    """The markers that nearly all cells have: any other would set its samples apart."""
    cells = np.isfinite(normalized).sum(axis=0)
    return cells >= 0.8 * cells.max()


def embed(values: np.ndarray) -> np.ndarray:
    """Two coordinates for each cell, from its markers on a common linear scale."""
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    levels = np.log1p(np.where(np.isfinite(values), values, np.nan).clip(0))
    levels = np.where(np.isnan(levels), np.nanmedian(levels, axis=0), levels)
    # Faint noise in two more columns keeps one marker, or equal cells, from being a special case.
    noise = np.random.default_rng(0).normal(0, 1e-3, (len(levels), 2))
    perplexity = min(20, len(levels) // 4)
    tsne = TSNE(
        perplexity=perplexity, early_exaggeration=6, max_iter=350, angle=0.8, random_state=0
    )
    # So few cells gain nothing from threads, which would spin against the other workers.
    with threadpool_limits(1, "openmp"):
        return tsne.fit_transform(np.hstack([levels, noise]))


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
            showlegend=len(samples) <= _MOST_IN_LEGEND,
            legend={"orientation": "h", "itemsizing": "constant", "y": 0},
        )

    return section(
        "Mixing of samples",
        f"A t-SNE of {len(sample_of):,} cells, coloured by sample, on the markers that nearly all "
        f"have ({markers}). Islands of one colour before normalization are differences in "
        "staining; after it, alike cells should mix.",
        side_by_side(draw(before, "Before normalization"), draw(after, "After normalization")),
    )
