"""The single steps on cells: thresholds, normalized values, clusters and names, all in memory."""

import warnings
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, overload

import numpy as np
import pandas as pd
import pyarrow as pa

from gpu_restore.api.origin import Origin, origin_of, remember
from gpu_restore.api.parameters import documented, takes
from gpu_restore.backends.backend import like
from gpu_restore.errors import InputError, InputWarning
from gpu_restore.executor.opening import open_executor
from gpu_restore.host import is_cupy, on_host, wait_for
from gpu_restore.inputs.naming import as_names
from gpu_restore.inputs.options import NormalizeOptions, ThresholdOptions
from gpu_restore.inputs.sampling import sample_name
from gpu_restore.inputs.tables import (
    load_table,
    open_tables,
    prefix_samples,
    sharing_samples,
    table_record,
)
from gpu_restore.inputs.types import AnyArray, BackendName, Markers, Names, OnGpu, Rules, Tables
from gpu_restore.io.sheets.panel import OWN_COLUMNS, make_panel
from gpu_restore.io.sheets.user_sheets import read_rules
from gpu_restore.io.tables.cell_files import (
    column_names,
    read_column,
    read_positions,
    rows_by_index,
    text,
)
from gpu_restore.limits import check_clusters
from gpu_restore.markers.channel import SUFFIXES
from gpu_restore.markers.names import lookup
from gpu_restore.phenotype.built_in import built_in_rules
from gpu_restore.phenotype.cell_types import Naming
from gpu_restore.phenotype.clusters import (
    NO_CLUSTER,
    assign_clusters,
    fit_clusters,
    numbering_by_size,
)
from gpu_restore.restore import cells_per_sample, representative
from gpu_restore.steps.choices import markers_of, read_gating
from gpu_restore.steps.divide import Divided, divide
from gpu_restore.steps.screen import Cleaning, Screen
from gpu_restore.steps.slide_cells import SlideCells, each_slide_table
from gpu_restore.steps.thresholds import gate_cohort

_TABLE = (
    "What `measure` returned, or any other table of linear intensities: a DataFrame, path or "
    "AnnData, or an array of cells by `markers`."
)
_NORMALIZED = (
    "What `apply_thresholds` returned. Its markers are the columns of floats that are not ours."
)
_PICKED = "The columns to use, if you have added others; or the names of an array's columns."


@takes(
    ThresholdOptions, table=f"{_TABLE} Several slides go in a list, or in a dict by their names."
)
def find_thresholds(options: ThresholdOptions) -> pd.DataFrame:
    """A row for each sample and marker, as `thresholds.csv` has it.

    The samples of a cohort inform each other, so give them all at once.
    """
    slides = _load(options.table, options.markers, options.sample_column, options.exclude)
    how = read_gating(markers_of(slide.record.channels for slide in slides), options)
    how = replace(how, gates=how.gates.for_cohort({s.record.name: s.record for s in slides}))
    with open_executor(options.backend, options.workers, local=True) as executor:
        slides, screenings, _, thresholds, *_ = gate_cohort(slides, how, executor)
        shares = each_slide_table(Divided.shares, divide(slides, thresholds), slides, executor)
    for slide, screening in zip(slides, screenings, strict=True):
        for note in screening.warnings:
            warnings.warn(f"{slide.record.name}: {note}", InputWarning, stacklevel=3)
    return thresholds.assign(positive_fraction=np.concatenate(shares).ravel())


@overload
def apply_thresholds(  # type: ignore[overload-overlap]
    table: OnGpu | np.ndarray, thresholds: pd.DataFrame, *, markers: Markers | None = None
) -> OnGpu | np.ndarray: ...
@overload
def apply_thresholds(
    table: Tables,
    thresholds: pd.DataFrame,
    *,
    markers: Markers | None = None,
    sample_column: str | None = None,
    levelling: bool = True,
    keep_artefacts: bool = False,
) -> pd.DataFrame: ...
@documented(
    table="The cells, as they were given to `find_thresholds`.",
    thresholds="What that returned, or any DataFrame of `sample`, `marker` and `threshold`.",
)
def apply_thresholds(
    table: Tables,
    thresholds: pd.DataFrame,
    *,
    markers: Markers | None = None,
    sample_column: str | None = None,
    levelling: bool = True,
    keep_artefacts: bool = False,
) -> Any:
    """Each marker over its threshold, as `Results.normalized` has it, less the clusters.

    A cell above 1 is positive. An array gives an array of the same shape and kind, with NaN in the
    columns that have no threshold.
    """
    thresholds, wide = _checked(thresholds)
    if isinstance(table, np.ndarray) or is_cupy(table):
        return _divide_array(table, wide, markers)
    parts, origins, cleaning = list[Any](), [], Cleaning(levelling, keep_artefacts)
    for slide in _load(table, markers, sample_column, ()):
        own = [lookup(name, list(wide.index), "`thresholds`", "sample") for name in slide.samples]
        screen = Screen(_judged_as(slide, thresholds, wide.loc[own]), cleaning)
        deque(screen.usable(), 0)  # going through the samples is what screens them
        levels = wide.loc[own].to_numpy(float)  # in place of backgrounds and doubts too
        parts += Divided(screen.slide, list(wide.columns), levels, levels, levels).batches()
        origins.append(screen.slide)
    normalized = pd.concat([pa.table(batch).to_pandas() for batch in parts], ignore_index=True)
    remember(normalized, origins, thresholds)
    index = getattr(table, "obs_names", getattr(table, "index", None))
    return normalized.set_axis(index) if isinstance(index, pd.Index) else normalized


@overload
def cluster(  # type: ignore[overload-overlap]
    normalized: OnGpu | np.ndarray,
    clusters: int = 10,
    *,
    markers: Sequence[str] | None = None,
    backend: BackendName = "auto",
) -> OnGpu | np.ndarray: ...
@overload
def cluster(
    normalized: pd.DataFrame,
    clusters: int = 10,
    *,
    markers: Sequence[str] | None = None,
    backend: BackendName = "auto",
) -> pd.Series: ...
@documented(normalized=_NORMALIZED, markers=_PICKED, clusters="Their number, up to 1,000.")
def cluster(
    normalized: pd.DataFrame | AnyArray,
    clusters: int = 10,
    *,
    markers: Sequence[str] | None = None,
    backend: BackendName = "auto",
) -> Any:
    """Each cell's k-means cluster, numbered from the largest down; -1 if it is left out."""
    check_clusters(clusters)
    frame = _as_frame(normalized, markers)
    values, usable = frame[_marker_columns(frame, markers)].to_numpy(float), _usable(frame)
    by_sample = [values[rows] for rows in _by_sample_rows(frame, usable)]
    origin = origin_of(normalized)
    limit = cells_per_sample((origin and origin.count_samples(len(frame))) or len(by_sample))
    subsamples = [cells[representative(cells, limit)] for cells in by_sample]
    with open_executor(backend, 1, local=True) as executor:
        model = executor.call(fit_clusters, subsamples, clusters, executor.backend)
        found = np.where(usable, assign_clusters(model, values), NO_CLUSTER)
    sizes = np.bincount(found[found != NO_CLUSTER], minlength=len(model.centres))
    found = numbering_by_size(sizes)[found]
    if isinstance(normalized, pd.DataFrame):
        return pd.Series(found, frame.index, name="Cluster")
    return like(normalized, found)


@documented(normalized=_NORMALIZED, markers=_PICKED)
def name_cells(
    normalized: pd.DataFrame | AnyArray,
    cell_types: Rules | None = None,
    *,
    markers: Sequence[str] | None = None,
) -> pd.Series:
    """Each cell's type: `Unknown` if no rule fits, `Ambiguous` if rivals do, NaN if left out.

    With `CellID` and `Sample`, the neighbours, the nuclei and the thresholds' doubts count too. The
    table must then come straight from `apply_thresholds` or `Results.normalized`: a pickle or a
    merge cuts its link to them, and is refused.
    """
    frame = _as_frame(normalized, markers)
    names, origin = _marker_columns(frame, markers), origin_of(normalized)
    index, frame = frame.index, _with_the_rest(frame, origin)
    if markers is None and not isinstance(normalized, pd.DataFrame):
        raise InputError("Name an array's columns with `markers`.")
    values, usable = frame[names].to_numpy(float), _usable(frame)
    rules = built_in_rules(names) if cell_types is None else read_rules(cell_types, names)
    naming, codes = Naming(rules), np.full(len(frame), -1)
    for rows in _by_sample_rows(frame, usable):
        known = _surroundings(origin, frame.iloc[rows], names, naming.markers)
        codes[rows] = naming.name(names, values[rows], *known).codes
    types = pd.Categorical.from_codes(codes[: len(index)], pd.Index(naming.names))
    return pd.Series(types, index, name="CellType")


def _with_the_rest(frame: pd.DataFrame, origin: Origin | None) -> pd.DataFrame:
    """Then the cells of its samples that were filtered out of it: they are still neighbours."""
    ids = ["Sample", "CellID"]
    if not origin or len(frame) >= len(origin.whole) or not set(ids) <= {*frame} & {*origin.whole}:
        return frame
    whole, own = origin.whole, pd.MultiIndex.from_frame(frame[ids])
    is_missing = whole["Sample"].isin(frame["Sample"]) & ~whole.set_index(ids).index.isin(own)
    return pd.concat([frame, whole[is_missing]], ignore_index=True)


def _surroundings(
    origin: Origin | None, cells: pd.DataFrame, names: list[str], ruled: list[str]
) -> tuple:
    """For one sample's cells: thresholds, backgrounds, doubts, positions and means over nuclei."""
    if not {"Sample", "CellID"} <= set(cells):
        return np.ones(len(names)), *np.full((2, len(names)), np.nan)
    refusal = InputError(
        "These cells have lost the link to their neighbours and thresholds, as happens in a "
        "pickle or a merge. Name them straight after `apply_thresholds`; or leave out `CellID`, "
        "to name them by these values alone."
    )
    sample = cells["Sample"].iloc[0]
    slide = origin and origin.slide_of(sample)
    if not origin or not slide:
        raise refusal
    listed = origin.thresholds["sample"]
    own = origin.thresholds[listed == lookup(sample, [*listed.unique()], "`thresholds`", "sample")]
    own = own.set_index("marker").reindex(index=names, columns=["threshold", "background", "doubt"])
    levels = own.to_numpy(float).T
    rows = np.flatnonzero(slide.sample_index() == slide.samples.index(sample))
    ids = pd.Index(read_column(slide.table, "CellID").to_numpy()[rows])
    if not ids.is_unique:
        return tuple(levels)
    if (places := ids.get_indexer(cells["CellID"])).min() < 0:
        raise refusal
    xy = read_positions(slide.table, rows[places])
    return *levels, xy, slide.over_nucleus(ruled, sample, rows[places], xy)


def _by_sample_rows(frame: pd.DataFrame, usable: np.ndarray) -> list[np.ndarray]:
    samples = frame["Sample"] if "Sample" in frame else pd.Series("", frame.index)
    index, names = pd.factorize(samples, use_na_sentinel=False)
    return [rows for rows in rows_by_index(np.where(usable, index, -1), len(names)) if len(rows)]


def _load(
    tables: Tables, markers: Markers | None, sample_column: str | None, exclude: Names
) -> list[SlideCells]:
    options = NormalizeOptions(
        tables, markers=markers, sample_column=sample_column, exclude=exclude
    )
    slides, opened = [], open_tables(options)
    loaded = {slide.name: load_table(slide) for slide in opened}
    shares = sharing_samples({name: samples for name, (_, samples) in loaded.items()}, {})
    for slide in opened:
        batch, samples = loaded[slide.name]
        if shares[slide.name]:
            prefix_samples(batch, slide.name)
            samples = [sample_name(slide.name, sample) for sample in samples]
        count, samples = len(batch["CellID"]), samples or [slide.name]
        batch.setdefault("Sample", text(samples, np.zeros(count, np.int8)))
        record = table_record(slide, count, samples, samples)
        slides.append(SlideCells.open(record, pa.table(batch)))
    return slides


def _checked(thresholds: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The table with its names as text; and as samples by markers, both in the order given."""
    if not {"sample", "marker", "threshold"} <= set(getattr(thresholds, "columns", ())):
        raise InputError(
            "`thresholds` is a DataFrame with the columns sample, marker and threshold."
        )
    table = thresholds.astype({"sample": str, "marker": str})
    if not pd.api.types.is_numeric_dtype(table["threshold"].infer_objects()):
        raise InputError("The `threshold` column of `thresholds` holds text; give numbers.")
    if table.duplicated(["sample", "marker"]).any() or (table["threshold"] <= 0).any():
        raise InputError("`thresholds` needs one threshold, above 0, for a sample and marker.")
    wide = table.pivot(index="sample", columns="marker", values="threshold")
    return table, wide.loc[table["sample"].unique(), table["marker"].unique()].astype(float)


def _judged_as(slide: SlideCells, thresholds: pd.DataFrame, rows: pd.DataFrame) -> SlideCells:
    """The slide with the markers that the thresholds are for, each in their compartment."""
    record = slide.record
    names = [channel.name for channel in record.channels]
    for marker in rows.columns[rows.notna().any()].difference(names):
        raise InputError(f"{record.name} has no column {marker!r}, which has a threshold.")
    given = thresholds[thresholds["sample"].isin(rows.index)]
    judged = dict(zip(given["marker"], given.get("compartment", ()), strict=False))
    judged = {m: part for m, part in judged.items() if part in SUFFIXES and m in names}
    needed = {marker + SUFFIXES[part] for marker, part in judged.items()}
    for column in needed - set(column_names(slide.table)):
        raise InputError(f"{record.name} has no column {column!r}, which its threshold is for.")
    channels = [replace(each, marker=each.name in rows.columns) for each in record.channels]
    return SlideCells(replace(record, channels=channels), slide.table, slide.compartments | judged)


def _divide_array(table: Any, wide: pd.DataFrame, markers: Markers | None) -> Any:
    if len(wide) != 1 or table.ndim != 2:
        raise InputError(
            "An array holds one sample's cells by markers; give that sample's thresholds alone."
        )
    numbered = [f"Channel {number + 1}" for number in range(table.shape[1])]
    names = [channel.name for channel in make_panel(numbered, markers, where="The array")]
    for marker in wide.columns.difference(names):
        raise InputError(f"The array has no column {marker!r}; name its columns with `markers`.")
    wait_for(table)
    with table.device if is_cupy(table) else nullcontext():
        return table / like(table, wide.iloc[0].reindex(names).to_numpy())


def _as_frame(normalized: Any, markers: Sequence[str] | None) -> pd.DataFrame:
    if isinstance(normalized, pd.DataFrame):
        index = normalized.index
        wanted = {"Sample", "CellID"} if origin_of(normalized) else {"Sample"}
        in_index = wanted.intersection(index.names) - set(normalized)
        ids = {name: index.get_level_values(name) for name in in_index}
        return normalized.rename(columns=str).assign(**ids)
    shape = list(normalized.shape if hasattr(normalized, "dtype") else ())
    if len(shape) != 2 or (markers is not None and len(markers) != shape[1]):
        raise InputError(
            "`normalized` is a DataFrame, or an array of cells by markers with one name for each."
        )
    wait_for(normalized)
    return pd.DataFrame(on_host(normalized), columns=markers, dtype=float).rename(columns=str)


def _marker_columns(frame: pd.DataFrame, markers: Sequence[str] | None) -> list[str]:
    if any(name + SUFFIXES["ring"] in frame for name in frame) and "Excluded" not in frame:
        raise InputError("These are raw intensities; give what `apply_thresholds` makes of them.")
    if markers is not None:
        return [lookup(name, list(frame), "`markers`") for name in as_names(markers)]
    return [name for name in frame.select_dtypes("floating") if name not in OWN_COLUMNS]


def _usable(frame: pd.DataFrame) -> np.ndarray:
    if "Excluded" not in frame:
        return np.ones(len(frame), bool)
    return (frame["Excluded"].isna() | frame["Excluded"].isin(["", False])).to_numpy()
