"""Reading a results folder. `gpu_restore.Results` adds what only users need."""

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
from gpu_restore.io.paths import local_path, size_of
from gpu_restore.io.results.layout import RULES, STUDY_SHEETS, option_for, slide_path
from gpu_restore.io.results.records import (
    FINGERPRINT_KIND,
    FailedSlide,
    Normalization,
    SlideRecord,
    finished,
    is_edited,
    panels_of,
    read_normalization,
    read_outcomes,
)
from gpu_restore.io.results.source_image import as_measured, find_image, gives_stored_means
from gpu_restore.io.results.swap import Swap
from gpu_restore.io.results.upgrade import read_run, upgraded_sheet
from gpu_restore.io.tables.cell_files import (
    CENTROID,
    column_names,
    index_in,
    is_whole,
    read_positions,
    read_text,
    read_values,
)
from gpu_restore.markers.channel import SUFFIXES, Channel, note_channels
from gpu_restore.markers.names import lookup
from gpu_restore.qc.levelling import level_cells

if TYPE_CHECKING:
    import pandas as pd

    from gpu_restore.tma.regions import Region


class ResultsFolder:
    """Tables are read when they are asked for. `images` stand in for those that the run read."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        images: Mapping[str, Any] | None = None,
        *,
        keep: object = None,
    ) -> None:
        self.path = local_path(path).absolute()
        self.info = self._read_info()
        self.outcomes = read_outcomes(self.info)
        self._normalization = read_normalization(self.info)
        self.held_images = dict(images or {})
        self.keep = keep  # a temporary folder, which lasts while it is referred to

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
        return self._sheet(RULES, self.markers)

    @cached_property
    def sample_quality(self) -> pd.DataFrame:
        """`sample_quality.csv`: each sample's cells, area and share of impossible calls."""
        return self._sheet("sample_quality.csv")

    def cell_types(self, by: str | None = None) -> pd.DataFrame:
        """`cell_types.csv`: each type's cells, share and density in each sample.

        With `by`, a column of the metadata, the samples of each of its values are pooled.
        """
        from gpu_restore.phenotype.groups import types_by

        table = self._sheet("cell_types.csv")
        return table if by is None else types_by(table, self._groups(by))

    def positivity(self, by: str | None = None) -> pd.DataFrame:
        """`positivity.csv`: each marker's positive share and median in each type and sample.

        With `by`, samples weigh as their cells do, also in the median of their medians.
        """
        from gpu_restore.phenotype.groups import positivity_by

        table = self._sheet("positivity.csv")
        if by is None:
            return table
        return positivity_by(
            table[STUDY_SHEETS["positivity.csv"]], self.cell_types(), self._groups(by)
        )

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
        table = self.thresholds.assign(ratio=lambda t: t["threshold"] / t["background"])
        wide = table.pivot(index="sample", columns="marker", values="ratio")
        ratios = wide.reindex(columns=self.markers).to_numpy(float)
        return wide.index.astype(object), np.vstack([ratios, np.full(len(self.markers), np.nan)])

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
            level_cells(levellings, index, markers, values, self.numbers(slide, CENTROID, rows))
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

    def file(self, path: Path) -> Path:
        """Where a file of this folder is."""
        return path

    def _read_info(self) -> dict[str, Any]:
        if (info := read_run(self.path))["state"] != "done":
            raise InputError(f"The run in {self.path} has not finished; give its command again.")
        return info

    def _groups(self, by: str) -> pd.Series:
        table = self.metadata.set_index("sample", drop=False)
        return table[lookup(by, list(table), "`by`", "column")]

    def _sheet(self, name: str, more_text: Sequence[str] = ()) -> pd.DataFrame:
        from gpu_restore.io.sheets.sheet import read_written

        if is_edited(path := self.file(self.path / name), self.normalization):
            raise InputError(
                f"{self.path / name} has been edited, and no longer fits the other results; "
                f"give the run's command again, with any corrections as {option_for(name)}."
            )
        if own := STUDY_SHEETS.get(name):
            more_text = [f"{n}_metadata" if n in own else n for n in self.metadata.columns[1:]]
        text = ["sample", "marker", "partner", "cell_type", "parent", "name", *more_text]
        return upgraded_sheet(name, self.info, partial(read_written, path, text))

    def _table(
        self, part: str, slide: str | None, columns: Sequence[str] | None, metadata: bool
    ) -> pd.DataFrame:
        import pandas as pd

        if slide is None:
            return _joined([self._table(part, name, columns, metadata) for name in self.slides])
        path = self.table_path(part, self.record(slide).name)
        if columns is not None:
            stored, typed = column_names(path), [columns] if isinstance(columns, str) else columns
            columns = [lookup(name, stored, str(path), "column") for name in typed]
        with pq.ParquetFile(path) as file:
            table = file.read(columns).to_pandas()
        if not metadata:
            return table
        samples = pd.read_parquet(path, columns=["Sample"])["Sample"]
        added = self.metadata.set_index("sample").reindex(samples).set_axis(table.index)
        return table.join(added, rsuffix="_metadata")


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
