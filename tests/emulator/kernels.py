"""Build CUDA C++ with g++, and stand in for `cupy.RawModule`."""

import ctypes
import hashlib
import math
import os
import re
import subprocess
import tempfile
import threading
from functools import cache
from pathlib import Path

import numpy as np

from tests.emulator.arrays import ndarray
from tests.emulator.card import DeviceFault, card

HERE = Path(__file__).parent
BUILDS = HERE.parents[1] / "build" / "emulator"
FLAGS = ["-std=c++17", "-fsigned-char", "-ffp-contract=off", "-fno-strict-aliasing", f"-I{HERE}"]
SANITIZED = ["-O1", "-g1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
MAX_GRID, MAX_BLOCK = (2**31 - 1, 65535, 65535), (1024, 1024, 64)

ENTRY = """
extern "C" void signature_{name}(char* text) {{ emu::signature(device::{name}, text); }}
extern "C" int bound_{name}() {{ using namespace device; return {bound}; }}
extern "C" const char* run_{name}(void** values, const uint3* shapes, int seed) {{
    return emu::run_grid([](void** v) {{ emu::call(device::{name}, v); }}, values, shapes, seed);
}}
"""

_one_at_a_time = threading.Lock()  # shared memory and the scheduler's state are statics


def sanitizing():
    return "libasan" in os.environ.get("LD_PRELOAD", "")


def sanitizer_environment():
    """The environment of a process whose kernels run under AddressSanitizer and UBSan."""
    # The C++ library is there for the sanitizer to find its exception handling at start-up.
    names = ["libasan.so", "libstdc++.so"]
    libraries = [_gxx(f"-print-file-name={name}").strip() for name in names]
    options = "detect_leaks=0:detect_stack_use_after_return=0:quarantine_size_mb=16"
    return os.environ | {"LD_PRELOAD": " ".join(libraries), "ASAN_OPTIONS": options}


@cache
def kernel_bounds(code):
    """Each kernel's name, with its largest block as a C++ expression."""
    text = _gxx("-E", "-P", "-xc++", "-", input=code)
    heads = re.findall(r"__global__(.*?)\{", text, re.S)
    bounds = r"__launch_bounds__\s*\(((?:[^(),]|\([^()]*\))*)[^()]*\)"
    return {
        re.search(r"(\w+)\s*\(", re.sub(bounds, "", head))[1]: [*re.findall(bounds, head), 1024][0]
        for head in heads
    }


def _gxx(*arguments, input=None):
    environment = {name: value for name, value in os.environ.items() if name != "LD_PRELOAD"}
    command = ["g++", *map(str, arguments)]
    done = subprocess.run(command, input=input, capture_output=True, text=True, env=environment)
    if done.returncode:
        raise DeviceFault(f"g++ failed:\n{done.stderr}")
    return done.stdout


def _as_static(declaration):
    """A `__shared__` declaration as a static that is soiled for each block."""
    bare = re.sub(r"\[[^\]]*\]|<.*>|\(.*?\)", "", declaration[1])
    soil = "{{ static uint64_t serial; emu::soil(serial, &{0}, sizeof {0}); }}"
    names = [part.split()[-1] for part in bare.split(",")]
    return f"static {declaration[1]};" + "".join(map(soil.format, names))


@cache
def _library(code):
    body = re.sub(r"__shared__\s+([^;]+);", _as_static, re.sub(r"//.*", "", code))
    body = body.replace('extern "C"', "")
    # In a nameless namespace the statics of templates are local, and so get the sanitizer's guards.
    unit = (
        '#include "intrinsics.h"\n#define __global__\n#define __launch_bounds__(...)\n'
        f'namespace device {{ namespace {{\n#line 1 "kernel.cu"\n{body}\n}} }}\n'
    ) + "".join(ENTRY.format(name=name, bound=n) for name, n in kernel_bounds(code).items())
    flags = FLAGS + (SANITIZED if sanitizing() else ["-O2"])
    headers = [path.read_text() for path in sorted(HERE.glob("*.h"))]
    key = hashlib.sha256(repr([unit, flags, headers, _gxx("--version")]).encode()).hexdigest()
    path = BUILDS / f"{key[:24]}.so"
    if not path.exists():
        BUILDS.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=BUILDS) as folder:
            draft = Path(folder) / path.name
            _gxx(*flags, "-shared", "-fPIC", "-o", draft, "-xc++", "-", input=unit)
            draft.replace(path)  # whole or not at all, for other processes
    return ctypes.CDLL(str(path))


class RawModule:
    def __init__(self, *, code, options=()):
        with _one_at_a_time:
            self._library = _library(code)

    def get_function(self, name):
        return RawKernel(self._library, name)


class RawKernel:
    def __init__(self, library, name):
        self.name = name
        text = ctypes.create_string_buffer(1024)
        library[f"signature_{name}"](text)
        self._parameters = text.value.decode().split()
        self._bound = library[f"bound_{name}"]()
        self._run = library[f"run_{name}"]
        self._run.restype = ctypes.c_char_p

    def __call__(self, grid, block, args):
        shapes = self._shapes(grid, block)
        if len(args) != len(self._parameters):
            raise TypeError(f"{self.name} takes {len(self._parameters)} arguments, not {len(args)}")
        pairs = list(zip(self._parameters, args, strict=True))
        values = [self._value(number, *pair) for number, pair in enumerate(pairs, 1)]
        reads, writes = (
            [arg._host for parameter, arg in pairs if parameter[-1] == use and arg is not None]
            for use in "&*"
        )
        card.queue("kernel", self.name, reads, writes)
        addresses = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
        with _one_at_a_time:
            fault = self._run(addresses, shapes, card.seed)
        if fault:
            raise DeviceFault(f"{self.name}: {fault.decode()}")

    def _shapes(self, grid, block):
        grid, block = (grid + (1, 1))[:3], (block + (1, 1))[:3]  # noqa: RUF005 (tuples only)
        fits = all(1 <= n <= top for n, top in zip(grid + block, MAX_GRID + MAX_BLOCK, strict=True))
        if not fits or math.prod(block) > self._bound:
            raise DeviceFault(f"{self.name} cannot be launched with grid {grid}, block {block}")
        return (ctypes.c_uint * 6)(*grid, *block)

    def _value(self, number, parameter, arg):
        """The bytes that a parameter receives. CuPy itself passes anything, unchecked."""
        wanted, pointer = np.dtype(parameter.rstrip("&*")), parameter[-1] in "&*"
        if pointer and arg is None:
            return np.zeros(1, np.uintp)
        if pointer and isinstance(arg, ndarray):
            if wanted.kind == "V" or arg.dtype == wanted or (arg.dtype, wanted) == ("?", "u1"):
                return np.array(arg._host.ctypes.data if arg.size else 0, np.uintp)
        elif not pointer and isinstance(arg, np.generic) and arg.dtype == wanted:
            return np.array(arg)
        kind = f"device array of {wanted}" if pointer else f"numpy.{wanted}"
        given = f"{type(arg).__module__}.{type(arg).__name__} {getattr(arg, 'dtype', '')}"
        raise TypeError(f"Argument {number} of {self.name} must be a {kind}, not {given}")
