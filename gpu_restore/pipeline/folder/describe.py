"""What every `run.json` says of the command that wrote it."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from gpu_restore.io.paths import public
from gpu_restore.executor.executor import Runner
from gpu_restore.inputs.naming import is_path
from gpu_restore.versions import versions

FILE_SETTINGS = (
    *("markers", "pairs", "gates", "cell_types"),
    *("metadata", "regions", "ignore_regions"),
)
_SOURCES = ("images", "tables", "sheet", "mask", "nuclear_mask", *FILE_SETTINGS)


def describe_run(command: str, settings: Mapping[str, Any], runner: Runner) -> dict[str, Any]:
    return {
        "command": command,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "settings": {name: _plain(value, name in _SOURCES) for name, value in settings.items()},
        "versions": versions(),
        "backend": runner.backend.name,
        "device": runner.device,
        "workers": int(runner.workers),
    }


def _plain(value: Any, is_source: bool) -> Any:
    """A setting as JSON: an object by its type, an input by where it is."""
    if isinstance(value, np.generic):
        return value.item()
    if is_path(value):
        return public(str(value)) if is_source else str(value)
    if isinstance(value, list | tuple):
        return [_plain(item, is_source) for item in value]
    return value if isinstance(value, int | float | None) else f"<{type(value).__name__}>"
