"""Runs the real `cuda` backend, and the real `.cu` files, on the CPU.

    with emulated() as card: ...                    the backend runs, and `auto` picks it
    python -m tests.emulator run IMAGE -o OUT       the command line
    python -m tests.emulator.sanitize PYTEST-ARGS   tests, with the kernels under sanitizers

Only the modules of `gpu_restore.backends.cuda` are handed the stand-in for CuPy, so Dask, Zarr
and AnnData never meet it. Tests reach it as `backend.device.xp`.
"""

import builtins
import shutil
import sys
from contextlib import contextmanager
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import find_spec
from unittest import mock

from gpu_restore.backends import select

PACKAGE = "gpu_restore.backends.cuda."


def missing():
    """What the emulator needs and this machine lacks, or None."""
    if not shutil.which("g++"):
        return "g++ is not installed"
    return None if find_spec("cupy") else "CuPy is not installed"


def _import(name, globals=None, locals=None, fromlist=(), level=0):
    top, *inner = name.split(".")
    if top not in ("cupy", "cupyx"):
        return builtins.__import__(name, globals, locals, fromlist, level)
    from tests.emulator.libraries import CUPY

    module = CUPY[top]
    for part in inner if fromlist else []:
        module = getattr(module, part)
    return module


class _Loader(SourceFileLoader):
    def exec_module(self, module):
        module.__builtins__ = vars(builtins) | {"__import__": _import}
        super().exec_module(module)


class _Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        spec = PathFinder.find_spec(name, path) if name.startswith(PACKAGE) else None
        if spec:
            spec.loader = _Loader(name, spec.origin)
        return spec


def install():
    """From now on the `cuda` backend imports the stand-in, for the rest of this process."""
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
        # Finding that a driver has no usable GPU has already imported some with the real CuPy.
        for name in [name for name in sys.modules if f"{name}.".startswith(PACKAGE)]:
            del sys.modules[name]


@contextmanager
def emulated():
    """Within this, and in all threads, the machine has one GPU. Gives its `Card`."""
    from tests.emulator.card import card
    from tests.emulator.libraries import RAPIDS

    install()
    before = {name: sys.modules[name] for name in RAPIDS if name in sys.modules}
    sys.modules.update(RAPIDS)
    try:
        with mock.patch.object(select, "_has_driver", lambda: True):
            yield card
        card.null.synchronize()  # reports faults that are still on the books
    finally:
        for name in RAPIDS:
            sys.modules.pop(name, None)
        sys.modules.update(before)
