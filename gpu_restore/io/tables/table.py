"""Open any cell table, and read it in our layout."""

import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpu_restore.calls import IGNORED
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.images.image import without_fill
from gpu_restore.io.paths import local_path
from gpu_restore.io.sheets.delimited import INVISIBLE
from gpu_restore.io.sheets.markers import read_markers
from gpu_restore.io.sheets.numerals import is_error
from gpu_restore.io.sheets.panel import without
from gpu_restore.io.sheets.sheet import as_text
from gpu_restore.io.sheets.text_files import check_file
from gpu_restore.io.tables.bookkeeping import GROUP_NAME
from gpu_restore.io.tables.cell_files import APART, is_rising
from gpu_restore.io.tables.fields import places_apart
from gpu_restore.io.tables.frames import FrameSource, ParquetSource, dense
from gpu_restore.io.tables.layout import Layout, find_layout
from gpu_restore.io.tables.source import Source
from gpu_restore.io.tables.text import TextSource
from gpu_restore.markers.channel import SUFFIXES, Channel, noted_channels
from gpu_restore.markers.names import key, some

# Results have columns of these names, so another tool's are carried as `Cluster_input` and so on.
_RESULT_COLUMNS = ("CellID", "Sample", "Cluster", "CellType", "Zone", "Excluded")


class Table:
    """One whose header is understood, and whose rows are yet to be read."""

    def __init__(self, opened: Source, layout: Layout, ours: bool) -> None:
        self._source, self._layout, self._ours = opened, layout, ours
        self.source, self.channels = opened.where, layout.channels
        self.sample_column = None if layout.sample is None else opened.names[layout.sample]
        self.positions = layout.intensities  # where in the source each of our columns stands
        self.micrometres = layout.in_micrometres  # the centroids' unit, by the header; else pixels

    def bytes_in_memory(self, file: Path) -> int:
        """About the most while it is read. Only Parquet tells its rows beforehand."""
        if isinstance(self._source, ParquetSource):
            return 12 * self._source.rows * len(self._source.names)
        return 8 * file.stat().st_size

    def understood(self) -> str:
        """How the header was read, in a line for the user."""
        layout, names = self._layout, self._source.names
        roles: dict[str, list[int | None]] = {
            "ids": [layout.id],
            "samples": [layout.sample, layout.core],
            "positions": [*layout.x, *layout.y],
        }
        parts = [
            (f"{layout.statistic}s" if layout.statistic else "intensities")
            + (f" as {layout.tool} spells them" if layout.tool else " by their names")
        ]
        for role, columns in roles.items():
            found = ", ".join(names[i] for i in columns if i is not None)
            parts.append(f"{role} from {found}" if found else f"no column of {role}")
        parts[-1] += (", in \u00b5m" if self.micrometres else ", taken as pixels") * bool(layout.x)
        used = {*layout.intensities.values(), *(i for columns in roles.values() for i in columns)}
        if others := [name for i, name in enumerate(names) if name and i not in used]:
            parts.append(f"only carried along: {some(others)}")
        return "; ".join(parts)

    def fingerprint(self) -> str:
        return self._source.fingerprint()

    def read(self) -> pd.DataFrame:
        """CellID, Sample if the table has one, intensities, centroids, then all other columns."""
        layout, names = self._layout, self._source.names
        texts = [i for i in (layout.id, layout.sample, layout.core) if i is not None]
        columns = self._source.load({*layout.intensities.values(), *layout.x, *layout.y}, texts)
        count = len(columns[0])

        result: dict[str, Any] = {"CellID": np.arange(1, count + 1)}
        if layout.id is not None:
            result["CellID"] = self._ids(columns[layout.id], names[layout.id])
        if (samples := self._samples(columns)) is not None:
            result["Sample"] = samples
        result |= {n: without_fill(columns[i].to_numpy()) for n, i in layout.intensities.items()}
        _blank_absent_compartments(result, self.channels)
        for name, sides in (("X_centroid", layout.x), ("Y_centroid", layout.y)):
            if sides:
                result[name] = np.mean([without_fill(columns[i].to_numpy()) for i in sides], axis=0)

        used = {*texts, *layout.intensities.values()}
        used |= {i for i in (*layout.x, *layout.y) if key(names[i])[1:] == "centroid"}
        used |= {i for i, name in enumerate(names) if name in APART}  # they are made afresh
        reserved = {channel.column(part) for channel in self.channels for part in SUFFIXES}
        reserved |= set(_RESULT_COLUMNS)
        for index, column in columns.items():
            if names[index] == "Excluded" and (
                (is_ignored := column.isin([IGNORED])).any() or self._ours
            ):
                result["Excluded"] = np.array(["", IGNORED], object)[is_ignored.to_numpy(np.int8)]
            elif index not in used and (names[index] or column.notna().any()):
                name = names[index] or f"Unnamed: {index}"
                while name in result or name in reserved:
                    name += "_input"
                result[name] = column.array
        frame = pd.DataFrame(result, copy=False)
        self._check_ids(frame)
        if "Sample" not in frame:
            self._check_pooled(frame)
        if found := places_apart(frame):
            frame[APART], fields = found
            warnings.warn(
                f"{self.source}: by {some(fields)}, a sample has fields that lie on one another; "
                "they are laid side by side for areas, zones and neighbours.",
                InputWarning,
                stacklevel=2,
            )
        return frame

    def _ids(self, column: pd.Series, name: str) -> Any:
        """Whole numbers where that loses nothing, else text."""
        if column.dtype.kind in "iu" and not column.hasnans:
            return column.to_numpy(np.uint64 if column.dtype == np.uint64 else np.int64)
        texts = _text(column)
        blank = pc.equal(texts, "").to_numpy(zero_copy_only=False)
        if blank.all():
            return np.arange(1, len(column) + 1)
        if blank.any():
            raise InputError(
                f"{self._source.at(column.index[blank.argmax()])}: {name} is blank; "
                "give the cell an id or delete the row."
            )
        whole = pc.match_substring_regex(texts, r"^(0|-?[1-9]\d*)([.,]0+)?$")
        if pc.all(whole).as_py():
            digits = pc.replace_substring_regex(texts, r"[.,]0+$", "")
            for kind in (pa.int64(), pa.uint64()):
                with suppress(pa.ArrowInvalid):
                    return digits.cast(kind).to_numpy()
        return texts.to_numpy(zero_copy_only=False)

    def _samples(self, columns: dict[int, pd.Series]) -> pd.Categorical | None:
        """Text, None where blank. Another tool's column that is blank throughout is none."""
        named = [columns[i] for i in (self._layout.sample, self._layout.core) if i is not None]
        if not named:
            return None
        column, samples, cores = named[0], _categories(named[0]), _categories(named[-1])
        if len(named) == 2 and len(cores.categories):
            if len(samples.categories) > 1:  # each slide has a core A-1
                cores = pd.Categorical(
                    pd.Series(samples, dtype="string") + "_" + pd.Series(cores, dtype="string")
                )
            samples = cores
        blank = pd.isna(samples)
        if self._ours or not blank.any():
            return samples
        if blank.all():
            return None
        warnings.warn(
            f"{self._source.at(column.index[blank.argmax()])}: the sample is blank; "
            f"{blank.sum():,} such cells belong to no sample.",
            InputWarning,
            stacklevel=3,
        )
        return samples

    def _check_ids(self, frame: pd.DataFrame) -> None:
        ids = frame["CellID"]
        if ids.dtype.kind in "iu" and is_rising(ids.to_numpy()):
            return
        groups: Sequence[Any] = [slice(None)]
        if "Sample" in frame:  # `groupby` would copy the column several times over
            codes = frame["Sample"].cat.codes.to_numpy()
            ends = np.cumsum(np.unique(codes, return_counts=True)[1])
            groups = np.split(np.argsort(codes, kind="stable"), ends[:-1])
        if repeats := sum(ids.iloc[rows].duplicated().sum() for rows in groups):
            warnings.warn(
                f"{self.source}: {repeats:,} ids repeat within a sample; if the table "
                "holds several samples, name their column with --sample-column.",
                InputWarning,
                stacklevel=3,
            )

    def _check_pooled(self, frame: pd.DataFrame) -> None:
        for name in frame:
            if GROUP_NAME.fullmatch(key(name)) and (count := frame[name].nunique()) > 1:
                warnings.warn(
                    f"{self.source} is taken as one sample, though {name} has {count} values; "
                    f"if they were stained or imaged apart, name that column with --sample-column.",
                    InputWarning,
                    stacklevel=3,
                )
                return


def open_table(
    source: Any,
    sample_column: str | None = None,
    markers: Any = None,
    exclude: Sequence[str] = (),
    layer: str | None = None,
) -> Table:
    """Check the header of a file, DataFrame or AnnData (`layer` of it in place of X)."""
    opened = _open(source, layer)
    own = opened.channels if isinstance(opened, ParquetSource) else None
    listing = None if markers is None else read_markers(markers)
    layout = find_layout(opened, own, sample_column, listing, exclude)
    if listing is None and isinstance(source, pd.DataFrame):
        noted = noted_channels(source)
        channels = [noted.get(channel.name, channel) for channel in layout.channels]
        # Dropping a marker's main column drops the marker, though its other compartments stay.
        dropped = [
            c.name
            for c in channels
            if c.name in noted and c.column(c.compartment or "cell") not in source
        ]
        exclude = [*exclude, *dropped]
        layout = replace(layout, channels=without(channels, exclude))
    return Table(opened, layout, bool(own))


def _open(source: Any, layer: str | None) -> Source:
    # Absolute, since a cluster's workers may have started in another folder.
    path = local_path(source).absolute() if isinstance(source, str | PathLike) else None
    suffix = path.suffix.lower() if path else ""
    if suffix in (".tif", ".tiff", ".qptiff", ".btf", ".mcd", ".zarr", ".czi", ".lif", ".nd2"):
        raise InputError(f"{path} is an image, not a cell table; give it to `run`.")
    if path:
        check_file(path)
    if suffix == ".h5ad" or (not isinstance(source, pd.DataFrame) and hasattr(source, "obs")):
        from gpu_restore.io.tables.annotated import AnnDataSource  # anndata is slow to load

        return AnnDataSource(path or source, layer)
    if layer is not None:
        raise InputError(f"Only AnnData has layers; leave out layer={layer!r}.")
    if path and suffix == ".fcs":
        from gpu_restore.io.tables.fcs import FcsSource

        return FcsSource(path)
    if path is not None:
        return ParquetSource(path) if suffix in (".parquet", ".pq") else TextSource(path)
    if isinstance(source, pd.DataFrame):
        return FrameSource(source)
    if len(getattr(source, "shape", ())) == 2:
        names = [f"Channel {number + 1}" for number in range(source.shape[1])]
        return FrameSource(pd.DataFrame(dense(source), columns=names, copy=False), "The array")
    kinds = "a path, a DataFrame, an AnnData or an array of cells by markers"
    raise InputError(f"A table is {kinds}, not {type(source).__name__}.")


def _categories(column: pd.Series) -> pd.Categorical:
    codes, levels = pd.factorize(column)
    return pd.Categorical([*map(_sample_name, levels), None])[codes]


def _sample_name(value: Any) -> str | None:
    """Names that look the same are one sample, however their spaces and accents are coded."""
    text = as_text(value).translate(dict.fromkeys(map(ord, INVISIBLE)))
    text = " ".join(unicodedata.normalize("NFC", text).split())
    return None if not text or is_error(text) else text


def _blank_absent_compartments(columns: dict[str, Any], channels: Sequence[Channel]) -> None:
    """Some tools write 0 in every channel for a compartment that a cell lacks. That is no value."""
    named = {part: [n for c in channels if (n := c.column(part)) in columns] for part in SUFFIXES}
    named = {part: names for part, names in named.items() if names}
    if len(named) < 2:
        return
    dark = {
        part: reduce(np.logical_and, (columns[n] == 0 for n in names))
        for part, names in named.items()
    }
    lit_elsewhere = ~reduce(np.logical_and, dark.values())
    for part, names in named.items():
        if part != "cell" and len(names) > 1 and (absent := dark[part] & lit_elsewhere).any():
            columns |= {name: np.where(absent, np.nan, columns[name]) for name in names}


def _text(column: pd.Series) -> pa.Array | pa.ChunkedArray:
    if pd.api.types.infer_dtype(column) != "string":
        return pa.array([as_text(value) for value in column], pa.string())
    return pa.array(column).fill_null("")
