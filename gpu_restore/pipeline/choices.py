"""The user's choices for thresholds and clusters, read and checked before any work starts."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.io.choices import read_gates, read_pairs, read_rules
from gpu_restore.pipeline.gates import Gate, Gates
from gpu_restore.pipeline.inputs import is_path
from gpu_restore.restore import Settings

SCOPES = ("local", "global")
MOST_CLUSTERS = 1000


@dataclass(frozen=True)
class Choices:
    settings: Settings
    scope: str
    clusters: int
    pairs: dict[str, list[str]]
    gates: Gates  # under the sample names that the user typed
    cell_types: pd.DataFrame | None


def read_choices(
    slides: Sequence[Any],
    pairs: Any,
    gates: Any,
    cell_types: Any,
    clusters: int,
    method: str,
    rule: str,
    scope: str,
) -> Choices:
    markers = list(dict.fromkeys(c.name for slide in slides for c in slide.channels if c.marker))
    if not markers:
        raise InputError("No channel is a marker, so nothing can be normalized; use `quantify`.")
    if scope not in SCOPES:
        raise InputError(f"There is no scope {scope!r}; choose from {', '.join(SCOPES)}.")
    if not (isinstance(clusters, Integral) and 1 <= clusters <= MOST_CLUSTERS):
        raise InputError(f"--clusters must be from 1 to {MOST_CLUSTERS}, not {clusters}.")
    rows = [] if gates is None else read_gates(gates, markers).itertuples(index=False)
    return Choices(
        Settings(method=method, rule=rule),
        scope,
        int(clusters),
        {} if pairs is None else read_pairs(pairs, markers),
        Gates(str(gates) if is_path(gates) else "gates", [Gate(*row) for row in rows]),
        None if cell_types is None else read_rules(cell_types, markers),
    )
