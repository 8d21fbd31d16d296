"""Every benchmark that needs no GPU, each in a process of its own."""

import subprocess
import sys

NAMES = (
    *("segmentation", "platforms", "steadiness", "thresholds", "artefacts", "biology"),
    *("cell_types", "study", "paper"),
    *("scanned", "speed", "whole_run", "reading", "threshold_speed", "cohort", "report", "viewer"),
    *("czi", "unmixing", "kills", "kernel_budget"),
)

for name in NAMES:
    print(f"# {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
