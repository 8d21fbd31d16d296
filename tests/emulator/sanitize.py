"""Run pytest with every kernel under AddressSanitizer and UBSan."""

import os
import sys

from tests.emulator.kernels import sanitizer_environment

if __name__ == "__main__":
    # A sanitizer ends the process, so a report that pytest had captured would be lost.
    command = [sys.executable, "-m", "pytest", "--capture=sys", *sys.argv[1:]]
    os.execve(sys.executable, command, sanitizer_environment())
