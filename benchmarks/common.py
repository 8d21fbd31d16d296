"""What every benchmark shares: the public data, the output folder and the entry point."""

import json
import os
import sys
from collections.abc import Callable
from pathlib import Path


def data_folder() -> Path | None:
    folder = os.environ.get("GPU_RESTORE_DATA")
    return Path(folder).resolve() if folder else None


def output_folder() -> Path:
    folder = Path("benchmark-results")
    folder.mkdir(exist_ok=True)
    return folder


def main(measure: Callable[[Path | None], dict]) -> None:
    """Print a benchmark's figures, and keep them as JSON under the name of its file."""
    text = json.dumps(measure(data_folder()), indent=2)
    (output_folder() / f"{Path(sys.argv[0]).stem}.json").write_text(text + "\n")
    print(text)
