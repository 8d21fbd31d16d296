import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np

from gpu_restore.backends import get_backend
from gpu_restore.backends.cuda.sources import source_names, source_text
from tests import emulator
from tests.cuda.every_kernel import answers, on_the_gpu
from tests.tools import require


def test_every_kernel_is_clean_and_right_under_the_sanitizers(tmp_path):
    """With AddressSanitizer, UBSan, and a switch of threads before every atomic."""
    require(emulator.missing())
    from tests.emulator.kernels import kernel_bounds, sanitizer_environment

    done = subprocess.run(
        [sys.executable, "-m", "tests.cuda.every_kernel", tmp_path / "result"],
        env=sanitizer_environment(),
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    launched, found = pickle.loads((tmp_path / "result").read_bytes())
    kernels = {name for source in source_names() for name in kernel_bounds(source_text(source))}
    assert launched == kernels, "every_kernel.py has to launch each kernel"
    np.testing.assert_equal(found, answers(get_backend("numpy")))


def test_the_job_for_compute_sanitizer_needs_no_cucim(card, monkeypatch):
    for module in ["cucim.skimage.measure", "cucim.skimage.morphology"]:
        monkeypatch.setitem(sys.modules, module, None)
    with card.recording() as steps:
        on_the_gpu()
    assert "hulls" in {step.name for step in steps}
