"""A normalized table remembers the cells and thresholds that it was made from.

`cluster` and `name_cells` need those to give what `run` gives.
"""

from typing import Any, Self

from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import finished
from gpu_restore.steps.slide_cells import SlideCells

_KEY = "gpu_restore_origin"


class Origin(str):
    """It is text so that pandas can compare, copy and save it as one of a table's `attrs`."""

    cells: ResultsFolder | list[SlideCells]
    thresholds: Any
    whole: Any  # the table, before any of its rows were left out

    def __deepcopy__(self, _: dict) -> Self:
        return self

    def __reduce__(self) -> tuple:
        return str, (str(self),)

    def count_samples(self, cells: int) -> int:
        """The cohort's samples, those without a cell too; 0 unless it has that many cells."""
        own = self.cells
        records = [s.record for s in own] if isinstance(own, list) else finished(own.outcomes)
        is_whole = cells == sum(record.cells for record in records)
        return sum(len(record.samples) for record in records) if is_whole else 0

    def slide_of(self, sample: str) -> SlideCells | None:
        if isinstance(self.cells, list):
            return next((slide for slide in self.cells if sample in slide.samples), None)
        slide = self.cells.samples.get(sample)
        return None if slide is None else SlideCells.stored(self.cells, slide)


def remember(normalized: Any, cells: ResultsFolder | list[SlideCells], thresholds: Any) -> None:
    origin = Origin(f"{id(thresholds):x}")
    origin.cells, origin.thresholds, origin.whole = cells, thresholds, normalized.copy(deep=False)
    normalized.attrs[_KEY] = origin


def origin_of(normalized: Any) -> Origin | None:
    found = getattr(normalized, "attrs", {}).get(_KEY)
    return found if isinstance(found, Origin) else None
