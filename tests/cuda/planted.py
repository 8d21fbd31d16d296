"""`python -m tests.cuda.planted KERNEL` runs one kernel of planted.cu on the emulator."""

import sys
from pathlib import Path

from tests.emulator.libraries import cupy

if __name__ == "__main__":
    module = cupy.RawModule(code=Path(__file__).with_suffix(".cu").read_text())
    module.get_function(sys.argv[1])((1,), (64,), (cupy.ones(64, "i4"), cupy.ones(64, "i4")))
