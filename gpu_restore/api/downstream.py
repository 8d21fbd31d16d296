"""The commands that start from results: `compare`, `export`, `evaluate` and `view`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from gpu_restore.api.parameters import documented
from gpu_restore.api.results import Results
from gpu_restore.inputs.types import AnyPath, BackendName, ExportFormat, Sheet

if TYPE_CHECKING:
    from pandas import DataFrame


@documented(
    by="The column of the metadata that holds the groups. Each is compared with each other one.",
    unit="The column that says which samples are of one patient or animal; their cells are pooled.",
)
def compare(results: Results | AnyPath, by: str, unit: str | None = None) -> DataFrame:
    """Compare groups by their types, zones and markers, with a sample or patient as the unit.

    The table is also written to the folder's `comparison.csv`, and drawn in its report.
    """
    from gpu_restore.pipeline.compare import compare_results
    from gpu_restore.pipeline.folder.corrections import warn_of_waiting

    table = compare_results(opened := _opened(results), by, unit or "sample")
    warn_of_waiting(Results(opened.path), "The comparison")
    return table


@documented(
    to='The format: "h5ad", "csv", "scimap-gates", "geojson" or "ome-zarr".',
    out="Where to write. For the formats with an entry per slide it is a folder, unless it has "
    "the format's suffix: then it is the cohort's CSV, or the one slide's GeoJSON or OME-Zarr.",
)
def export(
    results: Results | AnyPath,
    to: ExportFormat,
    out: AnyPath,
    *,
    workers: int | None = None,
    progress: bool = False,
) -> Path:
    """Write results in another tool's format, and return the path."""
    from gpu_restore.pipeline.export import export_results

    return export_results(_opened(results), to, out, workers, progress)


@documented(
    out="The results, or their folder.",
    replicates="A table of `sample` and `group`. Samples of one group are adjacent sections.",
)
def evaluate(
    out: Results | AnyPath, replicates: Sheet, *, backend: BackendName = "auto"
) -> dict[str, DataFrame]:
    """Compare replicate samples with and without normalization, as the paper does.

    Without normalization, a group's samples are pooled and share their thresholds. The tables are
    also written to the folder's `evaluation`, and drawn in its report.
    """
    from gpu_restore.pipeline.evaluate import evaluate_replicates
    from gpu_restore.pipeline.folder.corrections import warn_of_waiting

    tables = evaluate_replicates(opened := _opened(out), replicates, backend)
    warn_of_waiting(Results(opened.path), "The evaluation")
    return tables


@documented(
    port="The port on 127.0.0.1. By default any that is free.",
    browser="Open the address in a browser, where this machine has a screen.",
)
def view(results: Results | AnyPath, *, port: int | None = None, browser: bool = True) -> None:
    """Print the viewer's address, and serve it until Ctrl-C."""
    from gpu_restore.viewer.server import serve

    serve(_opened(results), port, browser)


def _opened(results: Results | AnyPath) -> Results:
    return results if isinstance(results, Results) else Results(results)
