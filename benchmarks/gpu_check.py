"""The whole check of a real GPU, offline and in under ten minutes.

    python -m benchmarks.gpu_check

Runs `doctor`, the benchmark, compute-sanitizer and the tests on the device, each in a process of
its own, so that one that crashes or lacks a library stops no other. Exits with 1 if any failed.
"""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

from benchmarks.common import data_folder, output_folder
from benchmarks.scanner_slides import CODECS
from gpu_restore.backends.select import cuda_problem

ROOT = Path(__file__).resolve().parents[1]
BUDGET_SECONDS = 570
SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")


def run(command: list[str], limit: float) -> dict:
    """A command's status, time and last lines."""
    if not shutil.which(command[0]):
        return {"status": "skipped", "output": [f"{command[0]} is not installed"]}
    start = time.monotonic()
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
    ):
        env = os.environ | {"TMPDIR": scratch}  # a step that is killed cannot remove its slides
        process = subprocess.Popen(
            command, cwd=ROOT, env=env, stdout=log, stderr=log, process_group=0
        )
        try:
            status = "failed" if process.wait(limit) else "passed"
        except subprocess.TimeoutExpired:
            status = "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its workers
                process.wait()
        log.seek(0)
        output = log.read().splitlines()[-30:]
    return {"status": status, "seconds": round(time.monotonic() - start, 1), "output": output}


def evaluate(module: str, function: str, limit: float, *given: str) -> dict:
    """As `run`, for a function, and with its result."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "result.json"
        script = (
            f"import json, pathlib, sys; from {module} import {function}; "
            f"pathlib.Path(sys.argv[1]).write_text(json.dumps({function}(*{given})))"
        )
        outcome = run([sys.executable, "-c", script, str(path)], limit)
        return outcome | {"result": json.loads(path.read_text()) if path.exists() else None}


def check() -> dict[str, dict]:
    deadline = time.monotonic() + BUDGET_SECONDS

    def within(seconds: float) -> float:
        return max(0, min(seconds, deadline - time.monotonic()))

    steps = {"doctor": evaluate("gpu_restore.tools.doctor", "doctor", within(60))}
    if steps["doctor"]["result"] and not steps["doctor"]["result"]["ok"]:
        steps["doctor"]["status"] = "failed"
    for part in ("warm_up", "on_device", "end_to_end"):
        steps[part] = evaluate("benchmarks.gpu", part, within(90))
    for tool in SANITIZERS:
        sanitizer = ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=1"]
        # CuPy asks the driver questions whose answer is an error code.
        sanitizer += ["--report-api-errors=no"]
        if tool == "racecheck":  # it warns of the scan inside CuPy's own `nonzero`
            sanitizer += ["--kernel-name-exclude", "kns=cupy_nonzero"]
        steps[tool] = run([*sanitizer, sys.executable, "-m", "tests.cuda.every_kernel"], within(40))
    pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--continue-on-collection-errors"]
    workers = ["-n", str(min(8, os.cpu_count() or 1))] if find_spec("xdist") else []
    steps["tests"] = run(pytest + workers, within(BUDGET_SECONDS))
    if data_folder():  # these come last, since they take longest
        steps["decoders"] = evaluate("benchmarks.gpu", "decoders", within(90))
        for codec in CODECS:
            steps[codec] = evaluate("benchmarks.gpu", "scanned_cohort", within(180), codec)
    steps["many_slides"] = evaluate("benchmarks.gpu", "many_slides", within(240))
    for step in steps.values():
        result = step.get("result") or {}
        for own in (result, result.get("as_one_slide", {})):
            if not (own.get("same_cells", True) and own.get("same_thresholds", True)):
                step["status"] = "failed"
    return steps


def main() -> int:
    if problem := cuda_problem():
        print(f"Nothing was checked: {problem}.", file=sys.stderr)
        return 2
    steps = check()
    path = output_folder() / "gpu_check.json"
    path.write_text(json.dumps(steps, indent=2) + "\n")
    for name, step in steps.items():
        print(f"{name:12}{step['status']}")
    print(f"Details are in {path}")
    return int(any(step["status"] in ("failed", "timed out") for step in steps.values()))


if __name__ == "__main__":
    sys.exit(main())
