"""The user's gates: which samples they name, and the thresholds that follow from them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpu_restore.errors import InputError
from gpu_restore.names import lookup, matches
from gpu_restore.pipeline.sampling import may_belong


class Gate(NamedTuple):
    sample: str  # empty for every sample
    marker: str
    threshold: float
    carry: bool  # to the marker's other samples


@dataclass(frozen=True)
class Gates:
    where: str  # for messages
    rows: list[Gate]

    def named(self, panels: Mapping[str, Collection[str]], unknown: Sequence[str]) -> "Gates":
        """The gates under the samples' own names. `panels` has each sample's markers.

        Gates for the slides in `unknown`, whose samples are not known, keep the name as typed.
        """
        samples = list(panels)
        found: dict[tuple[str, str], Gate] = {}
        for gate in self.rows:
            typed, marker = gate[:2]
            waits = any(may_belong(typed, slide) for slide in unknown)
            if typed and not (waits and not matches(typed, samples)):
                gate = gate._replace(sample=lookup(typed, samples, self.where, "sample"))
                if marker not in panels[gate.sample]:
                    raise InputError(
                        f"{self.where}: sample {gate.sample!r} has no {marker}; remove that gate."
                    )
            if found.setdefault((gate.sample, marker), gate) != gate:
                raise InputError(
                    f"{self.where}: {marker} in {gate.sample!r} has two gates; keep one."
                )
        return Gates(self.where, list(found.values()))

    def applied(self, found: pd.DataFrame) -> pd.DataFrame:
        """The automatic thresholds with the gates in their place.

        A sample's own gate comes before one for every sample, and before one that is carried.
        """
        place = pd.MultiIndex.from_frame(found[["sample", "marker"]])
        own = {gate[:2]: gate.threshold for gate in self.rows}
        for_all = {gate.marker: gate.threshold for gate in self.rows if not gate.sample}
        manual = pd.Series([own.get(at, for_all.get(at[1])) for at in place], found.index, float)
        multiples, sources = self._carried(found.set_index(place)["unit"])
        carried = (found["marker"].map(multiples).astype(float) * found["unit"]).where(
            manual.isna()
        )
        given = manual.fillna(carried)

        table = found.assign(threshold=given.fillna(found["threshold"]))
        for row in found[given.notna()].itertuples():
            is_carried = pd.notna(carried[row.Index])
            notes = [f"carried from {', '.join(sources[row.marker])}"] if is_carried else []
            notes += (
                [f"the automatic threshold was {row.threshold:.4g}"]
                if pd.notna(row.threshold)
                else []
            )
            table.loc[row.Index, ["status", "note"]] = (
                "carried" if is_carried else "manual",
                "; ".join(notes),
            )
        table.loc[given.notna(), ["uncertain", "doubt"]] = False, np.nan
        # A gate where nothing could be estimated has the marker's usual ratio to its background.
        usual = (
            (table["background"] / table["threshold"]).groupby(table["marker"]).transform("median")
        )
        return table.assign(
            background=table["background"].fillna(table["threshold"] * usual.fillna(1))
        )

    def _carried(self, units: pd.Series) -> tuple[dict[str, float], dict[str, list[str]]]:
        """For each carried marker, its gates' mean multiple of the unit, and their samples."""
        logs: dict[str, dict[str, float]] = {}
        for gate in self.rows:
            if gate.carry and gate[:2] in units.index:
                if np.isnan(unit := units[gate[:2]]):
                    raise InputError(
                        f"{self.where}: {gate.marker} in {gate.sample!r} has no background of its "
                        "own to carry the gate from; carry another sample's."
                    )
                logs.setdefault(gate.marker, {})[gate.sample] = np.log(gate.threshold / unit)
        multiples = {
            marker: float(np.exp(np.mean(list(each.values())))) for marker, each in logs.items()
        }
        return multiples, {marker: list(each) for marker, each in logs.items()}
