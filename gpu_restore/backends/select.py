"""Choose a backend by name."""

from gpu_restore.backends.protocol import Backend
from gpu_restore.errors import InputError

BACKENDS = ("auto", "numpy", "cuda")


def get_backend(name: str = "auto") -> Backend:
    if name not in BACKENDS:
        raise InputError(f"There is no backend {name!r}; choose from {', '.join(BACKENDS)}.")
    return Backend("numpy" if name == "auto" else name)
