"""A results folder as one object."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpu_restore.channel import SUFFIXES, Channel
from gpu_restore.errors import InputError
from gpu_restore.io.cell_files import is_whole, read_values
from gpu_restore.io.folder import read_info
from gpu_restore.io.images import Image, open_image
from gpu_restore.io.layout import slide_path
from gpu_restore.io.paths import checksum, local_path
from gpu_restore.io.readers.arrays import IN_MEMORY
from gpu_restore.names import lookup

if TYPE_CHECKING:
    import pandas as pd
    from anndata import AnnData

    from gpu_restore.phenotype.regions import Region

_DOUBTS_SHOWN = 3


class Results:
    """The output of `run`, `quantify` or `normalize`. Tables are read when they are asked for.

    `images` gives the pixels of slides that are no longer where the run found them.
    """

    def __init__(
        self, path: str | Path, images: Mapping[str, Any] | None = None, *, keep: object = None
    ) -> None:
        self.path = local_path(path).absolute()
        self.info = read_info(self.path, "results")
        if self.info["state"] != "done":
            raise InputError(f"The run in {path} has not finished; give its command again.")
        self._images = dict(images or {})
        self._keep = keep  # a temporary folder, which lasts while it is referred to

    def __getstate__(self) -> dict[str, Any]:
        """Tasks get the folder's description, not the tables that were read from it."""
        return {"path": self.path, "info": self.info, "_images": self._images}

    def __repr__(self) -> str:
        return f"Results({str(self.path)!r}, {len(self.slides)} slides)"

    @cached_property
    def slides(self) -> list[str]:
        """The slides that finished, in the order given."""
        return [name for name, s in self.info["slides"].items() if s["status"] == "done"]

    @property
    def failed(self) -> dict[str, str]:
        """Why each of the other slides did not."""
        return {name: s["error"] for name, s in self.info["slides"].items() if "error" in s}

    @cached_property
    def samples(self) -> dict[str, str]:
        """The slide of each sample."""
        return {sample: s for s in self.slides for sample in self.info["slides"][s]["samples"]}

    @cached_property
    def markers(self) -> list[str]:
        panels = (self.info["slides"][slide]["channels"] for slide in self.slides)
        return list(dict.fromkeys(c["name"] for panel in panels for c in panel if c["marker"]))

    @property
    def is_normalized(self) -> bool:
        return "normalization" in self.info

    @cached_property
    def thresholds(self) -> pd.DataFrame:
        text = ["sample", "marker", "compartment", "status", "partners", "note"]
        table = self._sheet("thresholds.csv", text)
        if "background" not in table:  # format 1 had one number for calls and scale, and no ranks
            table = table.assign(background=table["threshold"], doubt=table["uncertain"] * 1.0)
        return table

    @property
    def uncertain(self) -> pd.DataFrame:
        """The thresholds that deserve a look, the most doubtful first."""
        table = self.thresholds[self.thresholds["uncertain"].astype(bool)]
        return table.sort_values("doubt", ascending=False, kind="stable")

    @cached_property
    def gates(self) -> list[list]:
        """The rows of `--gates`: sample ("" for all), marker, threshold and carry."""
        table, how = self.thresholds, self.info["normalization"]
        if "gates" in how:
            return how["gates"]
        # Format 1 listed only the gates of slides that failed.
        manual = table.loc[table["status"] == "manual", ["sample", "marker", "threshold"]]
        return [[*row, False] for row in (*manual.to_numpy().tolist(), *how["unused_gates"])]

    @cached_property
    def pair_scores(self) -> pd.DataFrame:
        return self._sheet("pair_scores.csv", ["sample", "marker", "partner"])

    @cached_property
    def composition(self) -> pd.DataFrame:
        return self._sheet("composition.csv", ["sample"])

    @cached_property
    def metadata(self) -> pd.DataFrame:
        """A row per sample: `sample`, then the columns of the sample sheet and `--metadata`."""
        import pandas as pd

        given = self.info["metadata"]
        rows = [{"sample": sample, **given.get(sample, {})} for sample in self.samples]
        return pd.DataFrame(rows or {"sample": []}).fillna("")

    def channels(self, slide: str) -> list[Channel]:
        return [Channel(**fields) for fields in self._record(slide)["channels"]]

    def cells(self, slide: str | None = None, columns: Sequence[str] | None = None) -> pd.DataFrame:
        """The measured cells of one slide, or of all."""
        return self._table("cells", slide, columns)

    def normalized(
        self, slide: str | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The same rows, divided by their thresholds: a cell above 1 is positive."""
        self._require_thresholds()
        return self._table("normalized", slide, columns)

    def scaled(self, slide: str | None = None) -> pd.DataFrame:
        """The same rows and columns, with each marker divided by its background instead.

        These are the values to compare between samples: a threshold rises with the signal.
        """
        import pandas as pd

        if slide is None:
            return pd.concat(
                [self.scaled(name) for name in self.slides] or [pd.DataFrame()], ignore_index=True
            )
        table = self.normalized(slide)
        table[self.markers] = self.raw(slide).to_numpy() / self.backgrounds(table["Sample"])
        return table

    def backgrounds(self, samples: pd.Series) -> np.ndarray:
        """The background of every marker, for each of `samples`; NaN for a cell with no sample."""
        return self._backgrounds.reindex(samples.astype(object)).to_numpy()

    @cached_property
    def _backgrounds(self) -> pd.DataFrame:
        table = self.thresholds.pivot(index="sample", columns="marker", values="background")
        return table.reindex(columns=self.markers).astype(float)

    def raw(self, slide: str, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The same rows again, or some: every marker in the compartment where it was judged.

        A marker that this slide's panel lacks is NaN.
        """
        import pandas as pd

        self._require_thresholds()
        record = self._record(slide)
        judged = self.info["normalization"]["compartments"][record["name"]]
        columns = [m + SUFFIXES[judged[m]] if m in judged else None for m in self.markers]
        rows = np.arange(record["cells"]) if rows is None else np.asarray(rows)
        values = read_values(self.table_path("cells", record["name"]), columns, rows)
        return pd.DataFrame(values, rows, self.markers, copy=False)

    def labels(self, slide: str, kind: str = "cells") -> Image | None:
        """The `cells` or `nuclei` label image; None if the slide has none."""
        record = self._record(slide)
        if kind not in record.get("labels", ()):
            return None
        return open_image(slide_path(self.path, "labels", record["name"]) / kind)

    def image(self, slide: str) -> Image | None:
        """The pixels as they were measured; None for a slide that came as a table."""
        from gpu_restore.io.background import subtract_background

        record = self._record(slide)
        if "labels" not in record:
            return None
        given = self._images.get(record["name"])
        image = self._unchanged_image(slide) if given is None else open_image(given)
        expected = (tuple(record["shape"]), len(record["channels"]))
        if (tuple(image.shape), len(image.channels)) != expected:
            raise InputError(f"{image.source} is not the image that {slide} was measured in.")
        return subtract_background(image, self.channels(slide))

    def places(self, slide: str) -> list[str]:
        """Where a slide's image was, and where it is if it has moved along with this folder."""
        record = self._record(slide)
        beside = record.get("relative_source")
        return [record["source"], *([os.path.normpath(self.path / beside)] if beside else [])]

    def regions(self, slide: str) -> list[Region]:
        """The cores or drawn regions of a slide, each named as its sample."""
        from gpu_restore.io.regions import read_regions

        path = slide_path(self.path, "regions", self._record(slide)["name"])
        return read_regions(path) if path.exists() else []

    def table_path(self, part: str, slide: str) -> Path:
        """The Parquet file of a slide's `cells` or `normalized` values."""
        path = slide_path(self.path, part, slide)
        if not is_whole(path):
            raise InputError(f"{path} is missing or cut short; give the run's command again.")
        return path

    def summary(self) -> str:
        """The few lines that end a command."""
        info = self.info
        records = [info["slides"][slide] for slide in self.slides]
        cells = counted(sum(record["cells"] for record in records), "cell")
        samples = counted(len(self.samples), "sample")
        reused = sum(record["reused"] for record in records)
        lines = [
            f"{cells} in {samples} from {counted(len(records), 'slide')}"
            + (f" ({reused} finished earlier)" if reused else "")
            + f", {info['timings']['total']:.1f} s on {info['backend']} ({info['device']})"
        ]
        if self.failed:
            lines.append(f"Failed: {', '.join(self.failed)}")
        if not self.is_normalized or info["command"] == "quantify":
            return "\n".join([*lines, f"Results are in {self.path}"])
        table = self.thresholds
        parts = [f"{n} {status}" for status, n in table["status"].value_counts().items()]
        lines.append(f"Thresholds: {', '.join(parts)}; {table['uncertain'].sum()} uncertain")
        for row in self.uncertain.head(_DOUBTS_SHOWN).itertuples():
            lines.append(f"  {row.marker} in {row.sample}: {row.note.partition('; ')[0]}")
        return "\n".join([*lines, f"Check them in {self.path / 'report.html'}"])

    def to_anndata(self) -> AnnData:
        """The whole cohort in memory, laid out as `export --to h5ad` writes it."""
        from gpu_restore.io.exports import to_anndata

        return to_anndata(self)

    def _record(self, slide: str) -> dict[str, Any]:
        return self.info["slides"][lookup(slide, self.slides, str(self.path), "slide")]

    def _unchanged_image(self, slide: str) -> Image:
        places = self.places(slide)
        if places == [IN_MEMORY]:
            raise InputError(
                f"{slide} was an array in memory; open Results(path, {{slide: array}})."
            )
        present = [place for place in places if Path(place).exists()] or places[:1]
        for image in map(open_image, dict.fromkeys(present)):
            if image.fingerprint() == self._record(slide)["fingerprint"]:
                return image
        raise InputError(
            f"{present[0]} has changed since {slide} was measured, or was copied without its "
            "file times; give the run's command again."
        )

    def _require_thresholds(self) -> None:
        if not self.is_normalized:
            raise InputError(f"{self.path} has no thresholds yet; use `run` or `normalize` first.")

    def _sheet(self, name: str, text_columns: list[str]) -> pd.DataFrame:
        from gpu_restore.io.sheets import read_written

        self._require_thresholds()
        if is_edited(self.path / name, self.info):
            raise InputError(
                f"{self.path / name} has been edited, and no longer fits the other results; "
                "give the run's command again, with any corrections as --gates."
            )
        return read_written(self.path / name, text_columns)

    def _table(self, part: str, slide: str | None, columns: Sequence[str] | None) -> pd.DataFrame:
        import pandas as pd

        if slide is None:
            parts = [self._table(part, name, columns) for name in self.slides]
            return pd.concat(parts or [pd.DataFrame()], ignore_index=True)
        name = lookup(slide, self.slides, str(self.path), "slide")
        path = self.table_path(part, name)
        return pd.read_parquet(path, columns=None if columns is None else list(columns))


def is_edited(sheet: Path, info: dict[str, Any]) -> bool:
    """Whether a CSV file is there, but not as the run wrote it."""
    written = info.get("normalization", {}).get("checksums", {}).get(sheet.name)
    return written is not None and sheet.is_file() and checksum(sheet) != written


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
