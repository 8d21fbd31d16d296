"""Where each part of a results folder lies."""

from pathlib import Path

from gpu_restore.io.results.folder import HIDDEN, file_name

METADATA_SUFFIX = "_metadata"  # follows a column of the metadata that is called like one of ours
# Everything that is derived from the cell tables of the whole cohort.
RULES, REPORT = "cell_type_rules.csv", "report.html"
# These end in their samples' metadata, after the columns that are named here.
STUDY_SHEETS = {
    "cell_types.csv": ["sample", "cell_type", "cells", "fraction", "per_mm2"],
    "zones.csv": ["sample", "zone", "cell_type", "cells", "fraction", "per_mm2", "area_mm2"],
    "positivity.csv": ["sample", "cell_type", "marker", "positive_fraction", "median_scaled"],
    "sample_quality.csv": [
        "sample",
        "cells",
        "area_mm2",
        "double_positive_fraction",
        "ambiguous_fraction",
    ],
}
COHORT_SHEETS = (
    "thresholds.csv",
    "pair_scores.csv",
    "controls.csv",
    "composition.csv",
    RULES,
    *STUDY_SHEETS,
)
COHORT_PARTS = ("normalized", "artefacts", "suspects")  # folders with a file for each slide
COMPARISON, COMPARED = "comparison.csv", "comparison.json"  # the second names the two columns
COHORT_OUTPUTS = (*COHORT_SHEETS, *COHORT_PARTS, "evaluation", COMPARISON, COMPARED, REPORT)
EVALUATION_TABLES = (
    *("summary", "positive_counts", "core_correlation"),
    *("marker_correlation", "variation", "cluster_correlation", "type_correlation"),
)
DRAWN, CHECKED = "viewer-regions", "viewer-checked.json"
_SUFFIXES = {
    DRAWN: ".geojson",
    "cells": ".parquet",
    "labels": ".ome.zarr",
    "regions": ".geojson",
    "normalized": ".parquet",
    "artefacts": ".geojson",
    "suspects": ".geojson",
}
SLIDE_OUTPUTS = ("cells", "labels", "regions")
GATES, CORRECTIONS = "viewer-gates.csv", "corrections.json"
# Every name in the folder that a run may replace.
RESERVED = ("run.json", CORRECTIONS, ".resume", *HIDDEN, *COHORT_OUTPUTS, *SLIDE_OUTPUTS)


def slide_path(out: Path, part: str, slide: str) -> Path:
    return out / part / (file_name(slide) + _SUFFIXES[part])


def option_for(sheet: str) -> str:
    """Where a user's changes to one of our sheets belong."""
    return "--cell-types" if sheet == RULES else "--gates"
