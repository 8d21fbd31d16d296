"""The first thing that a worker process runs, before it has loaded NumPy."""

import os
import signal
import threading
from multiprocessing.connection import Connection

from gpu_restore.heap import keep_freed_memory


def start_worker(lifeline: Connection) -> None:
    """The process ends when the command closes the other end of `lifeline`, or is killed."""
    os.environ.update({f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")})
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command stops its workers itself
    keep_freed_memory()

    def watch() -> None:
        try:
            lifeline.poll(None)
        finally:
            os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
