"""Kill a second run, and an Apply, at seeded moments: does the folder still open and export?"""

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import gpu_restore
from benchmarks.common import main
from gpu_restore.io.paths import checksum
from gpu_restore.viewer.study import Study

MOMENTS = 50
# Each says when it has loaded its libraries, so that no kill is spent on that.
_START = "import sys, gpu_restore as g; g.run; print(flush=True)\n"
_WORK = {
    "second_run": "g.run(sys.argv[2:], sys.argv[1], expand=3)",
    "apply": "from gpu_restore.pipeline.normalize.again import apply_gates\n"
    "apply_gates(g.Results(sys.argv[1]))",
}


def state_of(out: Path) -> dict[str, str]:
    """The checksum of every file of the results, once they have been opened."""
    results = gpu_restore.Results(out)
    paths = [*out.glob("*.html"), *(out / name for name in results.normalization.checksums)]
    paths += [p for part in ("cells", "normalized", "labels") for p in (out / part).rglob("*")]
    found = {p.relative_to(out).as_posix(): checksum(p) for p in paths if p.is_file()}
    return found | {"run.json": results.normalization.key}


def _killed(work: str, first: Path, out: Path, slides: list[Path], after: float | None) -> float:
    """The seconds that it ran."""
    shutil.rmtree(out, ignore_errors=True)
    shutil.copytree(first, out)
    command = [sys.executable, "-W", "ignore", "-c", _START + work, out, *slides]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        start = time.monotonic()
        try:
            process.wait(after)
        except subprocess.TimeoutExpired:
            process.kill()
    return time.monotonic() - start


def measure(data: Path | None) -> dict:
    warnings.simplefilter("ignore", gpu_restore.InputWarning)
    with tempfile.TemporaryDirectory() as name:
        folder, found = Path(name), {}
        gpu_restore.simulate(folder / "slides", size=512)
        slides, out = sorted(folder.glob("slides/*.zarr")), folder / "out"
        first = gpu_restore.run(slides[:2], folder / "first")
        Study(first).correct([["slide1", "CD3", 500, True]])
        for kind, work in _WORK.items():
            seconds = _killed(work, first.path, out, slides, None)
            states, found[kind] = {"old": state_of(first.path), "new": state_of(out)}, Counter()
            for moment in np.random.default_rng(0).uniform(0, seconds, MOMENTS):
                _killed(work, first.path, out, slides, moment)
                gpu_restore.export(out, "h5ad", folder / "cells.h5ad")
                state = state_of(out)
                found[kind][next((n for n in states if states[n] == state), "neither")] += 1
        return found


if __name__ == "__main__":
    main(measure)
