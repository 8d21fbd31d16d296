"""The viewer on a gigapixel slide with no pyramid, in headless Chromium on the same cores."""

import signal
import subprocess
import sys
import tempfile
import time
import warnings
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpu_restore
from benchmarks.common import main
from benchmarks.processes import mosaic, timed_command
from benchmarks.simulated_tables import simulate_crowd
from gpu_restore.simulation.cohort import MAKE_UPS
from tests.report.browser import chromium
from tests.viewer.helpers import viewer

# Resolves when the stage has what it needs, after the frame that follows a change.
_UNTIL = """async (selector) => {
  do await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  while (!document.querySelector(selector));
}"""
DRAWN, READ = "#stage[data-drawn=true]", "#stage[aria-busy=false]"


def seconds_until(page: Any, selector: str) -> float:
    started = time.perf_counter()
    page.evaluate(_UNTIL, selector)
    return time.perf_counter() - started


def pans(page: Any, selector: str) -> dict[str, float]:
    """From letting go after a drag across most of the stage, onto tissue that was not seen yet."""
    seconds = []
    for _ in range(4):
        page.mouse.move(900, 300)
        page.mouse.down()
        page.mouse.move(100, 300)
        page.mouse.up()
        seconds.append(seconds_until(page, selector))
    return {"median_s": round(np.median(seconds), 2), "worst_s": round(max(seconds), 2)}


def in_browser(out: Path) -> dict:
    command = [sys.executable, "-m", "gpu_restore", "view", out, "--no-browser"]
    with chromium(offline=False) as browser, browser.new_page() as page:
        page.set_viewport_size({"width": 1366, "height": 650})
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                address = server.stdout.readline().strip()
                marks = {"address_printed_s": time.perf_counter()}
                page.goto(address, wait_until="commit")
                for name, selector in {
                    "first_view_s": f"body:has(#evidence[aria-busy=false]) {DRAWN}",
                    "every_pixel_read_s": READ,
                }.items():
                    page.evaluate(_UNTIL, selector)
                    marks[name] = time.perf_counter()
                figures: dict[str, Any] = {
                    name: round(at - started, 2) for name, at in marks.items()
                }
                for level in (4, 3, 2, 1, 0):
                    # Another marker each time, so that nothing is in the server's cache.
                    page.select_option("#marker", index=2 + level)
                    page.wait_for_selector("#evidence[aria-busy=false]")
                    view = f"4000_{3000 + 5000 * level}_{2**level}"
                    page.goto(f"{page.url.rpartition('view=')[0]}view={view}")
                    page.reload()
                    page.evaluate(_UNTIL, f"body:has(#evidence[aria-busy=false]) {DRAWN}")
                    figures[f"pan_at_1_to_{2**level}"] = pans(page, DRAWN)
                page.focus("#handle")
                moves = []
                for _ in range(9):
                    page.keyboard.press("ArrowRight")
                    moves.append(seconds_until(page, READ))
                figures["recolour_s"] = round(np.median(moves), 3)
                status = Path(f"/proc/{server.pid}/status").read_text()
                figures["server_peak_mb"] = round(
                    int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
                )
                browsers = (p for p in psutil.Process().children(True) if "chrom" in p.name())
                figures["browser_mb"] = round(sum(p.memory_full_info().pss for p in browsers) / 1e6)
            finally:
                server.send_signal(signal.SIGINT)
    return figures


def marker_view(folder: Path, samples: int = 200) -> dict[str, float]:
    """From the key to the finished plot, on tables of 5,000 cells and 40 channels."""
    cells = simulate_crowd(71, MAKE_UPS[1], channels=40)[0]
    tables = {
        f"sample{i}": cells.sample(frac=1, replace=True, random_state=i) for i in range(samples)
    }
    with warnings.catch_warnings(action="ignore"):
        results = gpu_restore.normalize(tables, folder, report=False)
    with chromium(offline=False) as browser, viewer(results, browser) as page:
        figures = {}
        for name, key in (("first_s", "m"), ("next_s", "n")):
            started = time.perf_counter()
            page.keyboard.press(key)
            page.evaluate(_UNTIL, "#cohort[aria-busy=false]")
            figures[name] = round(time.perf_counter() - started, 2)
            page.wait_for_timeout(2000)
        return figures


def measure(data: Path | None) -> dict:
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        gpu_restore.simulate(folder / "slides", slides=1, size=8192, channels=20)
        places = list(product(range(4), repeat=2))
        image = mosaic(folder / "slides/slide1.ome.zarr", folder / "a.ome.zarr", (4, 4), places)
        run = timed_command("run", image, out=folder / "out")
        cells = gpu_restore.Results(folder / "out").record("a").cells
        return {
            "cells": cells,
            "run": run,
            **in_browser(folder / "out"),
            "marker_view": marker_view(folder / "many"),
        }


if __name__ == "__main__":
    main(measure)
