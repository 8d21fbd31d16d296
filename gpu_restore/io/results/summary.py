"""Reading what a results folder says of its whole cohort: `run.json` and the CSV files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from gpu_restore.errors import InputError
from gpu_restore.io.paths import file_fingerprint, local_path
from gpu_restore.io.results.layout import METADATA_SUFFIX, RULES, STUDY_SHEETS, option_for
from gpu_restore.io.results.records import (
    FailedSlide,
    Normalization,
    SlideRecord,
    finished,
    is_edited,
    panels_of,
    read_normalization,
    read_outcomes,
)
from gpu_restore.io.results.upgrade import read_run, upgraded_sheet
from gpu_restore.markers.channel import Channel
from gpu_restore.markers.names import lookup

if TYPE_CHECKING:
    import pandas as pd


Columns = str | Sequence[str]
How = Literal["pool", "average"]


class Summary:
    _opened: str  # the fingerprint of `run.json` when it was read

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = local_path(path).absolute()
        self.info = self._read_info()
        self.outcomes = read_outcomes(self.info)
        self._normalization = read_normalization(self.info)

    def __getstate__(self) -> dict[str, Any]:
        """Tasks get the folder's description, not the tables that were read from it."""
        cached = (name for name in vars(self) if hasattr(type(self), name))
        return {name: vars(self)[name] for name in vars(self).keys() - {"keep", *cached}}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self.path)!r}, {len(self.slides)} slides)"

    @cached_property
    def slides(self) -> list[str]:
        """The slides that finished, in the order given."""
        return [record.name for record in finished(self.outcomes)]

    @property
    def failed(self) -> dict[str, str]:
        """Why each of the other slides did not."""
        return {name: s.error for name, s in self.outcomes.items() if isinstance(s, FailedSlide)}

    @cached_property
    def samples(self) -> dict[str, str]:
        """The slide of each sample."""
        return {sample: s.name for s in finished(self.outcomes) for sample in s.samples}

    @cached_property
    def markers(self) -> list[str]:
        """Those of all slides, in the order of their first appearance."""
        return list(dict.fromkeys(m for record in finished(self.outcomes) for m in record.markers))

    @cached_property
    def panels(self) -> dict[str, list[str]]:
        """The markers of each sample."""
        return panels_of(self.outcomes)

    @property
    def is_normalized(self) -> bool:
        return self._normalization is not None

    @property
    def normalization(self) -> Normalization:
        """How the thresholds and clusters were made."""
        if self._normalization is None:
            raise InputError(f"{self.path} has no thresholds yet; use `run` or `normalize` first.")
        return self._normalization

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        """`thresholds.csv`: a row for each sample and marker."""
        return self.used_thresholds.copy()

    @cached_property
    def used_thresholds(self) -> pd.DataFrame:
        """The same for our own sums, which a user's edits of that table must not reach."""
        return self._sheet("thresholds.csv", ["compartment", "status", "partners", "note"])

    @property
    def uncertain(self) -> pd.DataFrame:
        """The thresholds that deserve a look, the most doubtful first."""
        table = self.thresholds[self.thresholds["uncertain"].astype(bool)]
        return table.sort_values("doubt", ascending=False, kind="stable")

    @property
    def gates(self) -> list[list]:
        """The gates in force, as rows of sample ("" for all), marker, threshold and carry."""
        return self.normalization.gates

    @cached_property
    def pair_scores(self) -> pd.DataFrame:
        """`pair_scores.csv`: how exclusive each pair of markers is in each sample."""
        return self._sheet("pair_scores.csv")

    @cached_property
    def controls(self) -> pd.DataFrame:
        """`controls.csv`: which cells are each pair's negative control."""
        return self._sheet("controls.csv")

    @cached_property
    def cell_type_rules(self) -> pd.DataFrame:
        """`cell_type_rules.csv`: the rules that named the cells, to edit and give back."""
        return self._sheet(RULES).fillna("")  # a blank column reads as numbers

    @cached_property
    def sample_quality(self) -> pd.DataFrame:
        """`sample_quality.csv`: each sample's cells, area and share of impossible calls."""
        return self._sheet("sample_quality.csv")

    def cell_types(self, by: Columns | None = None, how: How = "pool") -> pd.DataFrame:
        """`cell_types.csv`: each type's cells, share and density in each sample.

        `by` is a column of the metadata, or a list of them, to roll the samples up by. Then
        "pool" gives each cell the same weight, and "average" each sample.
        """
        return self._rolled_up("cell_types.csv", by, how)

    def zones(self, by: Columns | None = None, how: How = "pool") -> pd.DataFrame:
        """`zones.csv`: the same in the parenchyma and in the stroma, with their areas."""
        return self._rolled_up("zones.csv", by, how)

    def positivity(self, by: Columns | None = None, how: How = "pool") -> pd.DataFrame:
        """`positivity.csv`: each marker's positive share and median in each type and sample.

        It rolls up alike, to a median of the samples' medians.
        """
        return self._rolled_up("positivity.csv", by, how)

    def study_table(self, name: str) -> pd.DataFrame:
        """Without the metadata, and with the `cells` that each row speaks of."""
        table = self._sheet(name)[STUDY_SHEETS[name]]
        if "cells" in table:
            return table
        return table.merge(self.cell_types()[["sample", "cell_type", "cells"]])

    def groups(self, by: Columns) -> pd.DataFrame:
        """Some columns of the metadata, by sample."""
        table = self.metadata.set_index("sample", drop=False).rename_axis(None)
        names = [by] if isinstance(by, str) else by
        return table[
            [*dict.fromkeys(lookup(n, list(table), "The metadata", "column") for n in names)]
        ]

    @cached_property
    def composition(self) -> pd.DataFrame:
        """`composition.csv`: the cells of each cluster in each sample."""
        return self._sheet("composition.csv")

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """A row per sample: `sample`, then the columns of the sample sheet and of `metadata`."""
        import pandas as pd

        given = self.info["metadata"]
        rows = [{"sample": sample, **given.get(sample, {})} for sample in self.samples]
        return pd.DataFrame(rows or {"sample": []}).fillna("")

    def record(self, slide: str) -> SlideRecord:
        """What `run.json` says of a slide that finished."""
        found = self.outcomes.get(slide)
        if isinstance(found, SlideRecord):
            return found
        return self.record(lookup(slide, self.slides, str(self.path), "slide"))

    def channels(self, slide: str) -> list[Channel]:
        """A slide's channels: their names, cycles and compartments, and which are markers."""
        return self.record(slide).channels

    def file(self, path: Path) -> Path:
        """Where a file of this folder is."""
        return path

    def is_replaced(self) -> bool:
        """Whether a command has changed the folder's cells or thresholds since it was opened."""
        if file_fingerprint(self.path / "run.json") == self._opened:
            return False
        if (now := Summary(self.path))._keys() != self._keys():
            return True
        self._opened = now._opened  # the same results, written again: no need to read them twice
        return False

    def _keys(self) -> list:
        cohort = self._normalization and self._normalization.key
        return [cohort, *(record.table_key for record in finished(self.outcomes))]

    def _read_info(self) -> dict[str, Any]:
        if (info := read_run(self.path))["state"] != "done":
            raise InputError(f"The run in {self.path} has not finished; give its command again.")
        self._opened = file_fingerprint(self.path / "run.json")
        return info

    def _rolled_up(self, name: str, by: Columns | None, how: How) -> pd.DataFrame:
        from gpu_restore.phenotype.groups import roll_up

        if by is None:
            return self._sheet(name)
        return roll_up(self.study_table(name), self.groups(by), how)

    def _sheet(self, name: str, more_text: Sequence[str] = ()) -> pd.DataFrame:
        from gpu_restore.io.sheets.sheet import read_written

        if is_edited(path := self.file(self.path / name), self.normalization):
            raise InputError(
                f"{self.path / name} has been edited, and no longer fits the other results; "
                f"give the run's command again, with any corrections as {option_for(name)}."
            )
        if own := STUDY_SHEETS.get(name):
            more_text = [n + METADATA_SUFFIX if n in own else n for n in self.metadata.columns[1:]]
        text = ["sample", "marker", "partner", "cell_type", "zone", "parent", "name", *more_text]
        return upgraded_sheet(name, self.info, partial(read_written, path, text))


def by_sample_and_marker(results: Summary, column: str) -> pd.DataFrame:
    """A column of the thresholds, as the cohort's samples by its markers."""
    wide = results.used_thresholds.pivot(index="sample", columns="marker", values=column)
    return wide.reindex(index=list(results.samples), columns=results.markers).astype(float)
