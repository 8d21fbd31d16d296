"""The user's choices for thresholds, read and checked before any work starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from gpu_restore.errors import InputError
from gpu_restore.inputs.naming import is_path
from gpu_restore.inputs.options import Thresholding
from gpu_restore.io.sheets.user_sheets import read_gates, read_pairs
from gpu_restore.markers.channel import Channel
from gpu_restore.restore import Settings
from gpu_restore.steps.gates import Gate, Gates
from gpu_restore.steps.screen import Cleaning

SCOPES = ("local", "global")


@dataclass(frozen=True)
class Gating:
    settings: Settings
    scope: str
    pairs: dict[str, list[str]]
    gates: Gates  # at first under the sample names that the user typed
    cleaning: Cleaning


def markers_of(panels: Iterable[Sequence[Channel]]) -> list[str]:
    """Those of a cohort, in the order of their first appearance."""
    return list(dict.fromkeys(c.name for panel in panels for c in panel if c.marker))


def read_gating(markers: list[str], options: Thresholding) -> Gating:
    if not markers:
        raise InputError("No channel is a marker, so nothing can be normalized; use `quantify`.")
    if options.scope not in SCOPES:
        raise InputError(f"There is no scope {options.scope!r}; choose from {', '.join(SCOPES)}.")
    return Gating(
        Settings(options.method, options.rule),
        options.scope,
        {} if options.pairs is None else read_pairs(options.pairs, markers),
        Gates([]) if options.gates is None else _read_gates(options.gates, markers),
        Cleaning(bool(options.levelling), bool(options.keep_artefacts)),
    )


def _read_gates(source: Any, markers: list[str]) -> Gates:
    table = read_gates(source, markers)
    rows = [Gate(*row[:4]) for row in table.itertuples(index=False)]
    repeated = (gate.place for gate in compress(rows, table.get("is_repeated", ())))
    edits = {g.place: edit for g, edit in zip(rows, table.get("edit", ()), strict=False) if edit}
    where = str(source) if is_path(source) else "gates"
    return Gates(rows, source, where, frozenset(repeated), edits)
