"""Every benchmark that needs no GPU, each in a process of its own."""

import subprocess
import sys

NAMES = (
    *("segmentation", "platforms", "thresholds", "paper", "unmixing"),
    *("speed", "reading", "threshold_speed", "cohort", "report", "kernel_budget"),
)

for name in NAMES:
    print(f"# {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
