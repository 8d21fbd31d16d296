"""The main job on a small simulated cohort."""

from gpu_restore.api.commands import run
from gpu_restore.api.parameters import documented
from gpu_restore.api.results import Results
from gpu_restore.backends import get_backend
from gpu_restore.errors import InputError
from gpu_restore.inputs.types import AnyPath, BackendName
from gpu_restore.io.results.folder import claim
from gpu_restore.tools.simulate import simulate


@documented(out="The results folder.")
def demo(
    out: AnyPath = "demo-results", *, backend: BackendName = "auto", progress: bool = False
) -> Results:
    """Simulate three slides of very different brightness in `out/simulated`, and `run` them."""
    get_backend(backend)  # refuse before anything is written
    with claim(out, "results") as folder:
        if (folder / "cells").exists() and not (folder / "simulated").exists():
            raise InputError(f"{out} holds results that the demo would replace; name another.")
        sheet = simulate(folder / "simulated", progress=progress)
    return run(sheet, out, backend=backend, progress=progress)
