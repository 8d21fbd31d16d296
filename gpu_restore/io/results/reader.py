"""Reading each slide's cells and images from a results folder.

`gpu_restore.Results` adds what only users need.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow.parquet as pq

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.opening import open_image
from gpu_restore.io.paths import size_of
from gpu_restore.io.results.layout import METADATA_SUFFIX, slide_path
from gpu_restore.io.results.records import FINGERPRINT_KIND, SlideRecord
from gpu_restore.io.results.source_image import as_measured, find_image, gives_stored_means
from gpu_restore.io.results.summary import Summary, by_sample_and_marker
from gpu_restore.io.results.swap import Swap
from gpu_restore.io.tables.cell_files import (
    column_names,
    index_in,
    is_whole,
    read_positions,
    read_text,
    read_values,
)
from gpu_restore.markers.channel import SUFFIXES, note_channels
from gpu_restore.markers.names import lookup
from gpu_restore.qc.levelling import level_cells

if TYPE_CHECKING:
    import pandas as pd

    from gpu_restore.tma.regions import Region


class ResultsFolder(Summary):
    """Tables are read when they are asked for. `images` stand in for those that the run read."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        images: Mapping[str, Any] | None = None,
        *,
        keep: object = None,
    ) -> None:
        super().__init__(path)
        self.held_images = dict(images or {})
        self.keep = keep  # a temporary folder, which lasts while it is referred to

    def cells(
        self,
        slide: str | None = None,
        columns: Sequence[str] | None = None,
        *,
        metadata: bool = False,
    ) -> pd.DataFrame:
        """The measured cells of one slide, or of all: every column, or those named.

        `metadata` adds the columns of their samples.
        """
        table = self._table("cells", slide, columns, metadata)
        panels = map(self.channels, self.slides if slide is None else [slide])
        note_channels(table, [channel for panel in panels for channel in panel])
        return table

    def normalized(
        self,
        slide: str | None = None,
        columns: Sequence[str] | None = None,
        *,
        metadata: bool = False,
    ) -> pd.DataFrame:
        """The same rows, divided by their thresholds: a cell above 1 is positive."""
        self.normalization  # noqa: B018 (it refuses if there are no thresholds)
        return self._table("normalized", slide, columns, metadata)

    def scaled(self, slide: str | None = None, *, metadata: bool = False) -> pd.DataFrame:
        """The same rows and columns, with each marker divided by its background instead.

        These are the values to compare between samples: a threshold rises with the signal.
        """
        if slide is None:
            return _joined([self.scaled(name, metadata=metadata) for name in self.slides])
        table = self.normalized(slide, metadata=metadata)
        table[self.markers] = table[self.markers] * self.to_scaled(table["Sample"])
        return table

    def to_scaled(self, samples: Iterable[str | None]) -> np.ndarray:
        """Each marker's threshold over its background, for each of `samples`; NaN for None."""
        places, ratios = self._ratios
        return ratios[places.get_indexer(np.asarray(samples, object))]

    @cached_property
    def _ratios(self) -> tuple[pd.Index, np.ndarray]:
        ratios = by_sample_and_marker(self, "threshold") / by_sample_and_marker(self, "background")
        return ratios.index.astype(object), np.vstack([ratios, np.full(len(self.markers), np.nan)])

    def raw(self, slide: str, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The same rows again, or some: every marker in the compartment where it was judged.

        A marker that this slide's panel lacks is NaN.
        """
        import pandas as pd

        rows = np.arange(self.record(slide).cells) if rows is None else np.asarray(rows)
        values = self.numbers(slide, self._judged_columns(slide, self.markers), rows)
        return pd.DataFrame(values, rows, self.markers, copy=False)

    def judged(
        self, slide: str, rows: np.ndarray, markers: Sequence[str] | None = None, each: Map = map
    ) -> np.ndarray:
        """Those rows by all markers, or some, as they were set against thresholds: levelled."""
        record, markers = self.record(slide), self.markers if markers is None else markers
        values = self.numbers(slide, self._judged_columns(slide, markers), rows, each)
        if uneven := self.normalization.slides[record.name].levellings:
            path = self.table_path("cells", record.name)
            index = index_in(record.samples, read_text(path, "Sample"))[rows]
            levellings = [uneven.get(sample) for sample in record.samples]
            if (xy := read_positions(path, rows)) is not None:
                level_cells(levellings, index, markers, values, xy)
        return values

    def _judged_columns(self, slide: str, markers: Sequence[str]) -> list[str | None]:
        parts = self.normalization.compartments[self.record(slide).name]
        return [m + SUFFIXES[parts[m]] if m in parts else None for m in markers]

    def numbers(
        self,
        slide: str,
        columns: Sequence[str | None],
        rows: np.ndarray | None = None,
        each: Map = map,
    ) -> np.ndarray:
        """Some columns of a slide's cell table, as floats."""
        return read_values(self.table_path("cells", self.record(slide).name), columns, rows, each)

    def positions(self, slide: str) -> np.ndarray | None:
        """Each cell's x and y; None for a table without them."""
        return read_positions(self.table_path("cells", self.record(slide).name))

    def open_labels(self, slide: str, kind: str = "cells") -> Image | None:
        """The `cells` or `nuclei` label image; None if the slide has none."""
        record = self.record(slide)
        if kind not in ("cells", "nuclei"):
            raise InputError(f"The labels are 'cells' or 'nuclei', not {kind!r}.")
        if record.image is None or kind not in record.image.labels:
            return None
        path = self.file(slide_path(self.path, "labels", record.name))
        if size_of(path) < record.image.label_bytes:  # an absent chunk would read as no cells
            raise InputError(f"{path} is missing or cut short; give the run's command again.")
        return open_image(path / kind)

    def open_image(self, slide: str) -> Image | None:
        """The pixels as they were measured; None for a slide that came as a table."""
        record = self.record(slide)
        if record.image is None:
            return None
        if (given := self.held_images.get(record.name)) is not None:
            return as_measured(open_image(given, len(record.channels)), record, record.image)
        return find_image(record, record.image, self.places(slide), partial(self._fits, record))

    def _fits(self, record: SlideRecord, stored: Image, as_measured: Image) -> bool:
        """Whether an image is still the one that the slide was measured in."""
        if record.image and record.image.fingerprint:
            return FINGERPRINT_KIND + stored.fingerprint() == record.image.fingerprint
        labels, table = self.open_labels(record.name), self.table_path("cells", record.name)
        return gives_stored_means(as_measured, labels, table)

    def places(self, slide: str) -> list[str]:
        """Where a slide's image was, and where it is if it has moved along with this folder."""
        record = self.record(slide)
        beside = record.image and record.image.relative_source
        return [record.source, *([os.path.normpath(self.path / beside)] if beside else [])]

    def regions(self, slide: str, part: str = "regions") -> list[Region]:
        """The cores or drawn regions of a slide, its "artefacts" or "suspects", by sample."""
        from gpu_restore.io.sheets.regions import read_regions

        path = self.file(slide_path(self.path, part, self.record(slide).name))
        return read_regions(path) if path.exists() else []

    def table_path(self, part: str, slide: str) -> Path:
        """The Parquet file of a slide's `cells` or `normalized` values."""
        path = self.file(slide_path(self.path, part, slide))
        if not is_whole(path):
            raise InputError(f"{path} is missing or cut short; give the run's command again.")
        return path

    def _table(
        self, part: str, slide: str | None, columns: Sequence[str] | None, metadata: bool
    ) -> pd.DataFrame:
        import pandas as pd

        slides = self.slides if slide is None else [self.record(slide).name]
        paths = [self.table_path(part, name) for name in slides]
        if columns is not None and paths:
            stored = list(dict.fromkeys(name for path in paths for name in column_names(path)))
            typed = [columns] if isinstance(columns, str) else columns
            columns = [lookup(name, stored, str(self.path / part), "column") for name in typed]

        def read(path: Path) -> pd.DataFrame:
            with pq.ParquetFile(path) as file:  # it passes over columns that this slide lacks
                table = file.read(columns).to_pandas()
            if not metadata:
                return table
            samples = pd.read_parquet(path, columns=["Sample"])["Sample"]
            added = self.metadata.set_index("sample").reindex(samples).set_axis(table.index)
            suffixes = "", METADATA_SUFFIX
            return table.merge(added, left_index=True, right_index=True, suffixes=suffixes)

        return _joined([*map(read, paths)])


class NextResults(ResultsFolder):
    """Results that are not yet in their folder's place, for their report to be made of."""

    def __init__(
        self, swap: Swap, info: dict[str, Any], images: Mapping[str, Any], is_checked: bool
    ) -> None:
        """`is_checked`: this command has just checked the images, which visits every chunk."""
        self.info, self._sources, self._is_checked = info, swap.sources(), is_checked
        super().__init__(swap.out, images)

    def file(self, path: Path) -> Path:
        return self._sources.get(path, path)

    def _read_info(self) -> dict[str, Any]:
        return self.info

    def _fits(self, record: SlideRecord, stored: Image, as_measured: Image) -> bool:
        return self._is_checked or super()._fits(record, stored, as_measured)


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    import pandas as pd

    return pd.concat(tables or [pd.DataFrame()], ignore_index=True)
