"""What is installed, what it would run on, and whether that works."""

from gpu_restore.backends import get_backend
from gpu_restore.backends.cuda.sources import source_names
from gpu_restore.backends.select import cuda_problem
from gpu_restore.errors import BackendError
from gpu_restore.executor.self_check import check_backend
from gpu_restore.pipeline.folder.describe import versions


def doctor() -> dict:
    """Describe this installation, and check its GPU against the CPU if it has one.

    `backend` is the one that `auto` picks. `ok` is False only if that one fails its check;
    `cuda` says why there is no GPU to use, if there is none.
    """
    problem = cuda_problem()
    backend = get_backend("numpy" if problem else "cuda")
    ok, verdict = True, "not needed on the CPU" if problem else "passed"
    try:
        check_backend(backend)
    except BackendError as error:
        ok, verdict = False, error.with_flags
    except MemoryError:
        ok, verdict = False, "The GPU has no free memory; see what nvidia-smi lists as using it."
    return {
        "ok": ok,
        "backend": backend.name,
        "device": backend.device.describe(),
        "devices": backend.device.count(),
        "cuda": problem or "available",
        "self_check": verdict,
        "kernels": source_names(),
        "versions": versions() | backend.device.versions(),
    }
