"""NVIDIA's own compilers take every kernel. Neither needs a GPU."""

import shutil
from importlib.util import find_spec

import pytest

from benchmarks.kernel_budget import ARCHITECTURES, resources
from gpu_restore.backends.cuda.sources import OPTIONS, source_names, source_text
from tests.tools import require

pytestmark = pytest.mark.parametrize("source", source_names())


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvcc_compiles_it_without_spills(source, architecture):
    require(not shutil.which("nvcc") and "nvcc is not installed")
    kernels = resources(source, architecture)
    assert kernels
    assert [name for name, used in kernels.items() if used["spilled_bytes"]] == []


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])  # from the oldest that CUDA 13 knows
def test_nvrtc_compiles_it_as_the_backend_would(source, architecture):
    require(not find_spec("cupy") and "CuPy is not installed")
    from cupy.cuda import nvrtc

    try:
        program = nvrtc.createProgram(source_text(source), f"{source}.cu", [], [])
    except RuntimeError:
        require("NVRTC is not installed")
    try:
        nvrtc.compileProgram(program, [*OPTIONS, f"-arch={architecture}"])
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    assert nvrtc.getCUBIN(program).startswith(b"\x7fELF")
    nvrtc.destroyProgram(program)
