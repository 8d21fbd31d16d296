"""A results folder as users meet it: with lazy images, a summary, plots and AnnData."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Literal

from gpu_restore.calls import IMPOSSIBLE
from gpu_restore.errors import InputError
from gpu_restore.io.images.lazy import LazyImage
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.results.records import finished, is_edited
from gpu_restore.markers.names import counted, some
from gpu_restore.report.page import Html, table, tag
from gpu_restore.window import Window

if TYPE_CHECKING:
    from anndata import AnnData
    from numpy import ndarray
    from pandas import DataFrame
    from plotly.graph_objects import Figure

_DOUBTS_PRINTED, _ROWS_IN_A_NOTEBOOK = 3, 10


class Results(ResultsFolder):
    """The output of `run`, `quantify` or `normalize`. Tables are read when they are asked for.

    Parameters
    ----------
    path
        The results folder.
    images
        By slide name, the pixels of slides that were arrays, or are no longer where the run found
        them.
    """

    @classmethod
    def of(cls, folder: ResultsFolder) -> Results:
        return cls(folder.path, folder.held_images, keep=folder.keep)

    def image(self, slide: str) -> LazyImage | None:
        """The pixels as they were measured; None for a slide that came as a table."""
        image = self.open_image(slide)
        return None if image is None else LazyImage(image)

    def labels(self, slide: str, kind: Literal["cells", "nuclei"] = "cells") -> LazyImage | None:
        """The label image of cells or of nuclei; None if the slide has none."""
        labels = self.open_labels(slide, kind)
        return None if labels is None else LazyImage(labels, is_plane=True)

    def normalized(
        self,
        slide: str | None = None,
        columns: Sequence[str] | None = None,
        *,
        metadata: bool = False,
    ) -> DataFrame:
        """The rows of `cells`, divided by their thresholds: a cell above 1 is positive."""
        from gpu_restore.api.origin import remember

        table = super().normalized(slide, columns, metadata=metadata)
        if not is_edited(self.path / "thresholds.csv", self.normalization):
            remember(table, self, self.used_thresholds)
        return table

    def to_scaled(self, samples: Iterable[str | None]) -> ndarray:
        self._require_current()
        return super().to_scaled(samples)

    def _judged_columns(self, slide: str, markers: Sequence[str]) -> list[str | None]:
        self._require_current()
        return super()._judged_columns(slide, markers)

    def _require_current(self) -> None:
        """Values that are read now must not meet thresholds that were read before a later run."""
        if self.is_replaced():
            raise InputError(f"The results in {self.path} have been replaced; open them again.")

    def to_anndata(self) -> AnnData:
        """The whole cohort in memory, laid out as the h5ad export is."""
        from gpu_restore.io.exports.h5ad import in_memory

        return in_memory(self)

    def plot_gate(self, sample: str, marker: str, partner: str | None = None) -> Figure:
        """A sample's cells by a marker and its partner, with both thresholds.

        By default the partner is the most exclusive of those that the threshold was made with.
        """
        from gpu_restore.api import plots

        return plots.gate(self, sample, marker, partner)

    def plot_outlines(
        self,
        slide: str,
        window: Window | tuple[slice, slice] | None = None,
        channel: str | int | None = None,
    ) -> Figure:
        """The cells' outlines on a window of a channel: by default the nuclear one, amid tissue."""
        from gpu_restore.api import plots

        return plots.cells(self, slide, window, None if channel is None else [channel], None)

    def plot_cells(
        self,
        slide: str,
        by: str = "CellType",
        stains: str | Sequence[str] | None = None,
        window: Window | tuple[slice, slice] | None = None,
    ) -> Figure:
        """The same, coloured by "CellType", "Zone" or a marker's calls, over up to six stains."""
        from gpu_restore.api import plots

        return plots.cells(self, slide, window, [stains] if isinstance(stains, str) else stains, by)

    def plot_composition(
        self, of: Literal["Cluster", "CellType"] = "Cluster", by: str = "Sample"
    ) -> Figure:
        """The shares of clusters or cell types, by sample or by a column of the metadata."""
        from gpu_restore.api import plots

        return plots.composition(self, of, by)

    def summary(self) -> str:
        """The few lines that end a command."""
        lines = self._headlines()
        if self._has_new_thresholds:
            for row in self.uncertain.head(_DOUBTS_PRINTED).itertuples():
                lines.append(f"  {row.marker} in {row.sample}: {row.note.partition('; ')[0]}")
        return "\n".join([*lines, self._where_to_look()])

    def _repr_html_(self) -> Html:
        """What a notebook shows."""
        records = finished(self.outcomes)[:_ROWS_IN_A_NOTEBOOK]
        rows = [[r.name, f"{r.cells:,}", len(r.samples), " ".join(r.notes)] for r in records]
        parts = [tag("p", line) for line in self._headlines()]
        parts.append(table(["slide", "cells", "samples", "notes"], rows))
        parts.append(tag("p", f"Markers: {', '.join(self.markers)}"))
        if self.is_normalized and len(self.uncertain):
            columns = ["sample", "marker", "threshold", "note"]
            doubts = self.uncertain[columns].head(_ROWS_IN_A_NOTEBOOK)
            parts.append(tag("p", "The most doubtful thresholds:"))
            parts.append(table(columns, doubts.to_numpy().tolist()))
        return tag("div", *parts, tag("p", self._where_to_look()))

    @property
    def _has_new_thresholds(self) -> bool:
        return self.is_normalized and self.info["command"] != "quantify"

    def _headlines(self) -> list[str]:
        info, records = self.info, finished(self.outcomes)
        cells = counted(sum(record.cells for record in records), "cell")
        samples = counted(len(self.samples), "sample")
        reused = sum(record.reused for record in records)
        lines = [
            f"{cells} in {samples} from {counted(len(records), 'slide')}"
            + (f" ({reused} finished earlier)" if reused else "")
            + f", {info['timings']['total']:.1f} s on {info['backend']} ({info['device']})"
        ]
        lines += self._changes()
        if self.failed:
            lines.append(f"Failed: {', '.join(self.failed)}")
        if self._has_new_thresholds:
            table = self.thresholds
            status = table["status"].where(table["compartment"] != "", "not in their slide's panel")
            statuses = [f"{n} {name}" for name, n in status.value_counts().items()]
            lines.append(f"Thresholds: {', '.join(statuses)}; {len(self.uncertain)} uncertain")
            if len(why := table["note"][status == "failed"].value_counts()):
                lines.append(f"Why they failed: {some(list(why.index), 2)}")
            said = table["note"].str.extract(f"{IMPOSSIBLE}([^;]+)")[0].dropna()
            if impossible := [*dict.fromkeys(table["sample"][said.index] + ": " + said)]:
                lines.append(f"Impossible, so a threshold is wrong: {some(impossible, 2)}")
            if len(self.cell_type_rules):
                sizes = self.cell_types().groupby("cell_type")["cells"].sum().sort_values()[::-1]
                shares = (sizes[sizes > 0] / sizes.sum()).items()
                lines.append(f"Types: {some([f'{name} {share:.0%}' for name, share in shares], 8)}")
        return lines

    def _changes(self) -> Iterator[str]:
        """What was left out or altered, and what was kept though it is suspect."""
        records = finished(self.outcomes)
        if excluded := sum((Counter(record.excluded) for record in records), Counter[str]()):
            reasons = ", ".join(f"{count:,} {reason}" for reason, count in excluded.most_common())
            share = excluded.total() / sum(record.cells for record in records)
            yield f"Excluded: {counted(excluded.total(), 'cell')} ({reasons}), {share:.1%} of all"
        if hot := {r.name: n for r in records if r.image and (n := r.image.hot_pixels.count)}:
            yield f"Replaced {counted(sum(hot.values()), 'hot pixel')} in {some(list(hot))}"
        screenings = self.normalization.slides.values() if self._has_new_thresholds else ()
        uneven = (each for own in screenings for each in own.levellings.items())
        if levelled := [f"{sample} ({found.described()})" for sample, found in uneven]:
            yield f"Levelled an uneven background in {some(levelled, 3)}"
        if suspects := [
            suspect.described(sample)
            for own in screenings
            for sample, found in own.suspects.items()
            for suspect in found
        ]:
            yield f"Suspect, but kept: {some(suspects, 3)}"

    def _where_to_look(self) -> str:
        if self._has_new_thresholds and self.info["settings"].get("report", True):
            return f"Check them in {self.path / 'report.html'}"
        return f"Results are in {self.path}"
