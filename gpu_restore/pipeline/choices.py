"""The user's choices for thresholds and clusters, read and checked before any work starts."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.io.choices import read_gates, read_pairs, read_rules
from gpu_restore.names import lookup, matches
from gpu_restore.pipeline.inputs import is_path
from gpu_restore.pipeline.sampling import may_belong
from gpu_restore.restore import Settings

SCOPES = ("local", "global")
MOST_CLUSTERS = 1000
Gates = dict[tuple[str, str], float]  # by sample and marker


@dataclass(frozen=True)
class Choices:
    settings: Settings
    scope: str
    clusters: int
    pairs: dict[str, list[str]]
    gates: Gates  # under the sample names that the user typed
    gates_source: str
    cell_types: pd.DataFrame | None

    def unused_gates(self, samples: Sequence[str]) -> list[list]:
        """The gates of slides that failed, which a file of corrections must not lose."""
        return [[*place, x] for place, x in self.gates.items() if not matches(place[0], samples)]

    def gates_for(self, markers: Mapping[str, Collection[str]], unknown: Sequence[str]) -> Gates:
        """The gates under the samples' own names. `markers` has each sample's panel.

        Gates for the slides in `unknown`, whose samples are not known, are passed over.
        """
        where = self.gates_source
        samples = list(markers)
        found: Gates = {}
        for (typed, marker), threshold in self.gates.items():
            if any(may_belong(typed, slide) for slide in unknown) and not matches(typed, samples):
                continue
            sample = lookup(typed, samples, where, "sample")
            if marker not in markers[sample]:
                raise InputError(f"{where}: sample {sample!r} has no {marker}; remove that gate.")
            if found.setdefault((sample, marker), threshold) != threshold:
                raise InputError(f"{where}: {marker} in {sample!r} has two gates; keep one.")
        return found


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
        {(row.sample, row.marker): float(row.threshold) for row in rows},
        str(gates) if is_path(gates) else "gates",
        None if cell_types is None else read_rules(cell_types, markers),
    )
