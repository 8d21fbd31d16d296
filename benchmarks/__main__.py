"""Every benchmark that needs no GPU, each in a process of its own."""

import subprocess
import sys

NAMES = (
    *("segmentation", "platforms", "thresholds", "artefacts", "cell_types", "paper", "unmixing"),
    *("speed", "whole_run", "reading", "threshold_speed", "cohort", "report", "viewer"),
    "kernel_budget",
)

for name in NAMES:
    print(f"# {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
