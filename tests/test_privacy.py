"""Nothing calls out, and nothing is written but the results and the caches of compiled code.

The commands run in a network namespace with no interfaces, so a failure here sends nothing either.
"""

import re
import shutil
import subprocess
import sys

from tests.tools import require

COMMANDS = """
import gpu_restore
from gpu_restore.executor import executor

sheet = gpu_restore.simulate("slides", slides=2, size=256, channels=4)
gpu_restore.segment("slides/slide1.ome.zarr")
executor.FEWEST_SLIDES = executor.FEWEST_ON_FEW_CORES = 2  # so that workers segment too
results = gpu_restore.run(sheet, "out", workers=2)
for to in ("h5ad", "geojson", "ome-zarr"):
    gpu_restore.export(results, to, to)
gpu_restore.doctor()
"""
# Python's and Numba's compiled code, CuPy's and the driver's kernels, and locks between processes.
ALLOWED = r"/__pycache__|/\.cupy|/\.nv|^/dev/|^/proc/"


def traced(script, folder):
    """The system calls that use a network or make a file, of the script and all that it starts."""
    require(not (shutil.which("unshare") and shutil.which("strace")) and "strace is not installed")
    for name in ("home", "work"):
        (folder / name).mkdir()
    calls = "trace=%network,openat,creat,mkdir,mkdirat"
    strace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", folder / "trace", "-e", calls]
    # Without CI in it, since libraries take that variable as a reason to keep quiet.
    environment = [f"HOME={folder / 'home'}", f"TMPDIR={folder / 'work'}", "PATH=/usr/bin:/bin"]
    isolated = ["unshare", "--map-root-user", "--net", *strace, "env", "-i", *environment]
    subprocess.run([*isolated, sys.executable, "-c", script], cwd=folder / "work", check=True)
    return (folder / "trace").read_text().splitlines()


def calls_out(trace):
    return [line for line in trace if "socket(AF_INET" in line]


def written_elsewhere(trace, folder):
    making = (line for line in trace if re.search(r"O_CREAT|mkdir|creat\(", line))
    paths = {path for line in making for path in re.findall(r'"(/[^"]*)"', line)}
    return {p for p in paths if not re.search(ALLOWED, p) and not p.startswith(f"{folder}/work")}


def test_no_command_calls_out_or_writes_elsewhere(tmp_path):
    trace = traced(COMMANDS, tmp_path)
    assert (tmp_path / "work/out/report.html").exists()
    assert len({line.split()[0] for line in trace if "onnxruntime_pybind11" in line}) > 1
    assert calls_out(trace) == []
    assert written_elsewhere(trace, tmp_path) == set()


def test_the_trace_would_show_it(tmp_path):
    script = "import os, socket; socket.socket(); open(os.environ['HOME'] + '/id', 'w')"
    trace = traced(script, tmp_path)
    assert len(calls_out(trace)) == 1
    assert written_elsewhere(trace, tmp_path) == {f"{tmp_path}/home/id"}
