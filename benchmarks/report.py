"""The report's size, the time to write it, and how quickly it answers in headless Chromium."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import gpu_restore
from benchmarks.common import main
from benchmarks.simulated_tables import simulate_table
from gpu_restore.simulation.cohort import MAKE_UPS

SAMPLES, MARKERS = 200, 40

# Each resolves when the frame after the change has been drawn.
_FRAME = "await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));"
_STEP = f"""async () => {{
  const start = performance.now();
  document.getElementById("next").click();
  do {{ {_FRAME} }} while (document.getElementById("evidence").ariaBusy === "true");
  return performance.now() - start;
}}"""
_NUDGE = f"""async () => {{
  const start = performance.now();
  const handle = document.getElementById("handle");
  handle.dispatchEvent(new KeyboardEvent("keydown", {{ key: "ArrowRight" }}));
  {_FRAME}
  return performance.now() - start;
}}"""


def measure(data: Path | None) -> dict:
    cohorts = {"demo": gpu_restore.demo, "tables_200x40": _tables, "images_200x40": _images}
    if data:
        names = ("exemplar-001.csv", "LSP11060.csv.gz", "LSP11064.csv.gz")
        tables = [data / "gated-cycif" / name for name in names]
        cohorts["gated_cycif"] = lambda out: gpu_restore.normalize(tables, out)
    figures = {}
    for name, make in cohorts.items():
        with tempfile.TemporaryDirectory() as folder:
            figures[name] = _report(make(Path(folder) / name))
    return figures


def _tables(out: Path, samples: int = SAMPLES, cells: int = 5000) -> gpu_restore.Results:
    rng = np.random.default_rng(0)
    tables = {}
    for i in range(samples):
        gains = rng.lognormal(0, 0.4, MARKERS + 1)
        table = simulate_table(cells, MAKE_UPS[i % 3], channels=MARKERS + 1, gains=gains, seed=i)
        xy = pd.DataFrame(rng.uniform(0, 2000, (cells, 2)), columns=["X_centroid", "Y_centroid"])
        tables[f"sample{i + 1}"] = table.cells.join(xy)
    return gpu_restore.normalize(tables, out)


def _images(out: Path, samples: int = SAMPLES) -> gpu_restore.Results:
    """Three simulated slides stand for all the samples: the report stores each sample anew."""
    sheet = gpu_restore.simulate(out.with_name("slides"), channels=MARKERS + 1)
    slides = sorted(sheet.parent.glob("*.ome.zarr"))
    return gpu_restore.run({f"sample{i + 1}": slides[i % 3] for i in range(samples)}, out)


def _report(results: gpu_restore.Results) -> dict:
    path, timings = results.path / "report.html", results.info["timings"]
    return {
        "samples": len(results.samples),
        "markers": len(results.markers),
        "megabytes": round(path.stat().st_size / 1e6, 2),
        "write_s": round(timings["report"], 2),
        "run_without_report_s": round(timings["total"] - timings["report"], 2),
        **_in_browser(path),
    }


def _in_browser(path: Path) -> dict:
    if shutil.which("chromium") is None:
        return {"browser": "not measured: chromium is not on the PATH"}
    from tests.report.browser import open_page

    with open_page(path) as page:
        page.wait_for_selector("#evidence[aria-busy=false]", timeout=120_000)
        opened = page.evaluate("performance.now()")
        page.locator("#toolbar").scroll_into_view_if_needed()
        steps = [page.evaluate(_STEP) for _ in range(20)]
        nudges = [page.evaluate(_NUDGE) for _ in range(20)]
    return {
        "open_s": round(opened / 1000, 2),
        "next_square_ms": round(np.median(steps)),
        "move_threshold_ms": round(np.median(nudges)),
    }


if __name__ == "__main__":
    main(measure)
