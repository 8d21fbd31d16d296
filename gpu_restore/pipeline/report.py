"""Write `report.html` from a results folder."""

from pathlib import Path

from gpu_restore.io.folder import atomic
from gpu_restore.io.results import Results
from gpu_restore.pipeline.tasks import Runner
from gpu_restore.report.page import page, section, table


def write_report(results: Results, runner: Runner | None = None) -> Path:
    """The caller holds the folder's lock."""
    thresholds = results.thresholds
    rows = table(list(thresholds.columns), list(thresholds.itertuples(index=False)))
    part = section("Thresholds", "A cell above its sample's threshold is positive.", rows)
    text = page(results.path.name, f"{len(results.samples)} samples", [part])
    path = results.path / "report.html"
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")
    return path
