"""Where each part of a results folder lies."""

from pathlib import Path

from gpu_restore.io.folder import file_name

# Everything that is derived from the cell tables of the whole cohort.
COHORT_SHEETS = ("thresholds.csv", "pair_scores.csv", "composition.csv")
COHORT_OUTPUTS = (*COHORT_SHEETS, "normalized", "evaluation", "report.html")
EVALUATION_TABLES = (
    *("summary", "positive_counts", "core_correlation"),
    *("marker_correlation", "variation", "cluster_correlation"),
)
_SUFFIXES = {
    "cells": ".parquet",
    "labels": ".ome.zarr",
    "regions": ".geojson",
    "normalized": ".parquet",
}
SLIDE_OUTPUTS = ("cells", "labels", "regions")
# Every name in the folder that a run may replace.
RESERVED = ("run.json", ".resume", ".work", ".lock", *COHORT_OUTPUTS, *SLIDE_OUTPUTS)


def slide_path(out: Path, part: str, slide: str) -> Path:
    return out / part / (file_name(slide) + _SUFFIXES[part])
