"""The user's choices for thresholds and clusters, read and checked before any work starts."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from gpu_restore.markers.channel import Channel
from gpu_restore.errors import InputError
from gpu_restore.io.sheets.user_sheets import read_gates, read_pairs, read_rules
from gpu_restore.phenotype.built_in import built_in_rules
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.steps.gates import Gate, Gates
from gpu_restore.pipeline.folder.corrections import Corrections
from gpu_restore.inputs.naming import is_path
from gpu_restore.steps.screen import Cleaning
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
    naming: Naming
    cleaning: Cleaning


def check_clusters(count: int) -> None:
    if not (isinstance(count, Integral) and 0 <= count <= MOST_CLUSTERS):
        raise InputError(f"--clusters must be from 0 to {MOST_CLUSTERS}, not {count}.")


def read_choices(
    panels: Iterable[Sequence[Channel]],
    *,
    pairs: Any,
    gates: Any,
    cell_types: Any = None,
    clusters: int | None = None,
    method: str,
    rule: str,
    scope: str,
    levelling: bool,
    keep_artefacts: bool,
    corrections: Corrections | None = None,
) -> Choices:
    by_slide = [[c.name for c in panel if c.marker] for panel in panels]
    markers = list(dict.fromkeys(marker for own in by_slide for marker in own))
    if not markers:
        raise InputError("No channel is a marker, so nothing can be normalized; use `quantify`.")
    if scope not in SCOPES:
        raise InputError(f"There is no scope {scope!r}; choose from {', '.join(SCOPES)}.")
    clusters = 0 if clusters is None else clusters
    check_clusters(clusters)
    given = Gates([]) if gates is None else _read_gates(gates, markers)
    rules = None if cell_types is None else read_rules(cell_types, markers)
    if corrections:
        rules = corrections.with_rules(rules, cell_types, markers)
    if rules is None:
        rules = built_in_rules(markers, set(markers).intersection(*by_slide))
    return Choices(
        Settings(method=method, rule=rule),
        scope,
        int(clusters),
        {} if pairs is None else read_pairs(pairs, markers),
        given,
        Naming(rules),
        Cleaning(bool(levelling), bool(keep_artefacts)),
    )


def _read_gates(source: Any, markers: list[str]) -> Gates:
    table = read_gates(source, markers)
    rows = [Gate(*row[:4]) for row in table.itertuples(index=False)]
    repeated = (
        g.place for g, same in zip(rows, table.get("is_repeated", ()), strict=False) if same
    )
    return Gates(rows, source, str(source) if is_path(source) else "gates", frozenset(repeated))
