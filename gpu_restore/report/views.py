"""The parts of the page that its scripts draw, for whichever square is chosen."""

from gpu_restore.report.page import Html, asset, section, tag

# The viewer has these too.
GATE_ASSETS = (
    "gate.css",
    "unpack.js",
    "gates.js",
    "squares.js",
    "gate.js",
    "inspector.js",
    "marks.js",
)
ASSETS = (
    *GATE_ASSETS,
    *("review.css", "map.js", "across.js", "crops.js", "scores.js", "tissue.js"),
    *("corrections.js", "review.js"),
)


def review_section(pooled: bool) -> Html:
    guide = (
        "Each square is the share of a sample's cells that are positive for a marker. Choose one "
        "to see the evidence, and drag or type its threshold if you disagree."
    )
    if pooled:
        guide += " These thresholds were found in all samples pooled; the plots show one sample."
    return section("Thresholds", guide, asset("review.html"))


def pair_scores_section() -> Html:
    return section(
        "Pair scores",
        "How nearly two markers exclude each other in the chosen sample: 1 if no cell has both, 0 "
        "if they rise together. A dot marks a partner that was used. A sparse marker scores high "
        "with any other, so a score ranks candidates and proves nothing.",
        tag("div", id="scores"),
    )


def tissue_section() -> Html:
    return section(
        "Tissue",
        "Every cell where it lies. Types and clusters should follow the anatomy: straight edges, "
        "or a gradient across the slide, point to an artefact. Choose one to see it alone.",
        asset("tissue.html"),
    )
