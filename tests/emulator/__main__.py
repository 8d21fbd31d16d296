"""The real command line, on the emulated GPU."""

import sys

from gpu_restore.cli import main
from tests.emulator import emulated

with emulated():
    status = main()
sys.exit(status)
