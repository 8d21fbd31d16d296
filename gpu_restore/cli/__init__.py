"""The `gpu-restore` command: parse, call the function of the same name, print."""

import gc
import json
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any

import gpu_restore
from gpu_restore.cli.arguments import make_parser
from gpu_restore.errors import DeviceMemoryError, GpuRestoreError, InputWarning
from gpu_restore.executor.heap import keep_freed_memory

DONE, SOME_FAILED, REFUSED, INTERRUPTED = 0, 1, 2, 130
_GRACE_SECONDS = 2


def script() -> int:
    """The command as a process of its own, which may tune that process as a library must not."""
    gc.set_threshold(100_000)  # importing makes many objects and no garbage
    sys.setswitchinterval(0.0003)  # or a thread that imports would stall the others 5 ms at a time
    # Each thread has a stream. By default only eight of those can have work under way at once.
    os.environ.setdefault("CUDA_DEVICE_MAX_CONNECTIONS", "32")
    if sys.argv[1:2] != ["view"]:  # which stays open for hours, and should hand memory back
        keep_freed_memory()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = main()
    gc.freeze()  # the last collection would only delay the exit
    return status


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(make_parser().parse_args(argv))
    command, as_json = options.pop("command"), options.pop("json", False)
    previous = signal.signal(signal.SIGINT, _interrupt)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", InputWarning)
            warnings.showwarning = lambda message, *_: _tell(f"warning: {_worded(message)}")  # type: ignore[assignment]
            return _show(command, getattr(gpu_restore, command)(**options), as_json)
    except (OSError, MemoryError, DeviceMemoryError) as error:
        cause = str(error).rstrip(".") or "Out of memory"
        _tell(f"{cause}. Mend that and give the command again; finished slides are kept.")
        return SOME_FAILED
    except GpuRestoreError as error:
        _tell(_worded(error))
        return REFUSED
    except KeyboardInterrupt:
        return INTERRUPTED
    finally:
        signal.signal(signal.SIGINT, previous)


def _show(command: str, result: Any, as_json: bool) -> int:
    if command == "doctor" or as_json:
        print(json.dumps(result, indent=2))
        return DONE if result.get("ok", True) else SOME_FAILED
    if command == "bench":
        from gpu_restore.tools.bench import as_table

        print(as_table(result))
    elif command == "evaluate":
        from gpu_restore.tma.replicates import disagreeing

        print(result["summary"].to_string(index=False, float_format="{:.6g}".format))
        if len(pairs := disagreeing(result["core_correlation"])):
            print(f"\nThese disagree:\n{pairs.round(2).to_string(index=False, max_rows=20)}")
    elif command == "compare":
        lowest = result.sort_values("p", kind="stable").head(10).drop(columns=["lower", "upper"])
        print(lowest.to_string(index=False, float_format="{:.4g}".format, na_rep=""))
        print(f"{(result['q'] < 0.05).sum()} of {result['p'].count()} tests have q under 0.05.")
        print("All are in the folder's comparison.csv.")
    elif command in ("simulate", "export"):
        print(f"Wrote {result}")
    elif command != "view":
        print(result.summary())
    return SOME_FAILED if getattr(result, "failed", None) else DONE


def _worded(problem: object) -> str:
    return getattr(problem, "with_flags", str(problem))


def _tell(message: str) -> None:
    print(f"gpu-restore: {message}", file=sys.stderr, flush=True)


def _interrupt(*_: object) -> None:
    """Tidy up if that is quick, but wait for no long task: every write is atomic."""
    os.write(2, b"\ngpu-restore: stopped; give the same command again to go on.\n")
    timer = threading.Timer(_GRACE_SECONDS, os._exit, [INTERRUPTED])
    timer.daemon = True
    timer.start()
    raise KeyboardInterrupt
