"""AnnData, in the conventions of scimap, scanpy, squidpy and SpatialData at once."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from anndata.io import write_elem

from gpu_restore.backends.protocol import Map
from gpu_restore.calls import calls, in_float32
from gpu_restore.io.exports.cohort import Cohort, Note, SameRows, safe_key
from gpu_restore.io.results.reader import ResultsFolder
from gpu_restore.io.tables.cell_files import CENTROID
from gpu_restore.window import blocks

_OBS_VALUES = 10_000_000
_LAYERS = ("raw", "scaled", "positive")
_MATRICES = ("X", *(f"layers/{name}" for name in _LAYERS))


def write_h5ad(results: ResultsFolder, path: Path, ahead: Map) -> None:
    """Holds a batch of the matrices or some columns of `obs` at a time, never the cohort."""
    cohort = Cohort(results)
    notes, shape = cohort.notes(clean=safe_key), _shape(cohort)
    with h5py.File(path, "w") as file:
        _mark(file, "anndata", "0.1.0")
        for name in ("layers", "obsm", "obsp", "varm", "varp"):
            write_elem(file, name, {})
        write_elem(file, "var", _var(cohort))
        write_elem(file, "uns", _uns(cohort))
        obs = _mark(file.create_group("obs"), "dataframe")
        obs.attrs.update({"_index": "_index", "column-order": list(notes)})
        index = _mark(obs.create_dataset("_index", shape[:1], h5py.string_dtype()), "string-array")
        matrices = {n: _mark(file.create_dataset(n, shape, np.float32), "array") for n in _MATRICES}
        _fill(cohort, index, matrices, ahead)
        for name, column in _obs(cohort, notes):
            write_elem(obs, name, column)
        if set(CENTROID) <= set(notes):
            write_elem(file["obsm"], "spatial", _spatial(obs))
        # scimap gates `raw`. A link to the layer costs no space.
        raw = _mark(file.create_group("raw"), "raw", "0.1.0")
        raw["X"] = matrices["layers/raw"]
        write_elem(raw, "var", _var(cohort))
        write_elem(raw, "varm", {})


def in_memory(results: ResultsFolder) -> anndata.AnnData:
    cohort = Cohort(results)
    uns, shape = _uns(cohort), _shape(cohort)
    index = np.empty(shape[0], object)
    matrices: dict[str, Any] = {name: np.empty(shape, np.float32) for name in _MATRICES}
    _fill(cohort, index, matrices)
    columns = dict(_obs(cohort, cohort.notes(clean=safe_key)))
    obsm: Any = {"spatial": _spatial(columns)} if set(CENTROID) <= set(columns) else {}
    return anndata.AnnData(
        matrices["X"],
        obs=pd.DataFrame(columns, index),
        var=_var(cohort),
        uns=uns,
        obsm=obsm,
        layers={name: matrices[f"layers/{name}"] for name in _LAYERS},
        raw={"X": matrices["layers/raw"].copy(), "var": _var(cohort)},
    )


def _shape(cohort: Cohort) -> tuple[int, int]:
    results = cohort.results
    return sum(results.record(slide).cells for slide in results.slides), len(cohort.markers)


def _fill(cohort: Cohort, index: Any, matrices: dict[str, Any], ahead: Map = map) -> None:
    """Write the cells' names and values into arrays, in memory or on disk."""
    first, results = 0, cohort.results
    keys = [Note("imageid", "imageid"), Note("cells", "CellID")]

    def convert(batch: SameRows, slide: str) -> tuple[SameRows, list[np.ndarray]]:
        values = np.column_stack([batch["normalized"][m].to_numpy() for m in cohort.markers])
        raw = np.column_stack(cohort.intensities(batch, slide, cohort.markers))
        scaled = values * results.to_scaled(batch["cells"]["Sample"].to_numpy())
        parts = in_float32(values), raw, scaled, calls(values)
        return batch, [part.astype(np.float32, order="C") for part in parts]

    for slide in results.slides:
        start, cells = first, results.record(slide).cells
        batches = cohort.batches(slide, keys)
        for batch, converted in ahead(partial(convert, slide=slide), batches):
            rows = slice(first, first := first + len(batch["cells"]))
            images, ids = (cohort.note_in(batch, slide, key) for key in keys)
            if rows.start == start:
                is_whole = len(ids) == cells
                repeats = _repeat([images, ids] if is_whole else cohort.read_notes(slide, keys))
            # Cells are named as in scimap, or by row where ids repeat in a sample.
            ids = pa.array(np.arange(rows.start, rows.stop) - start + 1) if repeats else ids
            names = pc.binary_join_element_wise(images, ids.cast(pa.string()), "_")
            index[rows] = names.to_numpy(zero_copy_only=False)
            for name, matrix in zip(_MATRICES, converted, strict=True):
                matrices[name][rows] = matrix


def _repeat(keys: list[pa.Array]) -> bool:
    table = pa.Table.from_arrays(keys, ["image", "id"])
    return len(table.group_by(["image", "id"], use_threads=False).aggregate([])) < len(table)


def _obs(cohort: Cohort, notes: dict[str, Note]) -> Iterator[tuple[str, Any]]:
    """As many columns at a time as fit, since each pass opens every slide's tables."""
    names, slides = list(notes), cohort.results.slides
    for some in blocks(len(names), max(1, _OBS_VALUES // max(1, _shape(cohort)[0]))):
        read = [cohort.read_notes(slide, [notes[name] for name in names[some]]) for slide in slides]
        yield from zip(names[some], map(_column, zip(*read, strict=True)), strict=True)


def _column(arrays: Sequence[pa.Array]) -> np.ndarray | pd.Categorical:
    """A note of all the cohort's cells: numbers if it is in every slide, else categories."""
    by_type = (pa.chunked_array(same) for _, same in groupby(arrays, lambda array: array.type))
    parts = [joined.to_pandas(strings_to_categorical=True) for joined in by_type]
    if all(part.dtype.kind in "biuf" for part in parts):
        plain = [part.to_numpy() for part in parts]
        whole = all(array.dtype.kind in "iu" for array in plain)
        if not whole or np.result_type(*plain).kind != "f":
            return np.concatenate(plain)
        # Ids beyond int64 must not be rounded. Beside negative ones, only text holds them all.
        if not any((array < 0).any() for array in plain):
            return np.concatenate(plain, dtype=np.uint64, casting="unsafe")
    numbers: dict[str, int] = {}
    codes = []
    for part in parts:
        own = pd.Categorical(part)
        places = [numbers.setdefault(str(name), len(numbers)) for name in own.categories]
        codes.append(np.array([*places, -1], np.int32)[own.codes])
    categories = pd.Index(list(numbers), dtype=object)
    return pd.Categorical.from_codes(np.concatenate(codes), categories).remove_unused_categories()


def _spatial(columns: Any) -> np.ndarray:
    return np.stack([columns[name][:] for name in CENTROID], axis=1, dtype=np.float64)


def _var(cohort: Cohort) -> pd.DataFrame:
    return pd.DataFrame(index=pd.Index(cohort.markers, dtype=object))


def _uns(cohort: Cohort) -> dict[str, Any]:
    # Text as objects and a plain index: older anndata, as scimap has, reads nothing else.
    results, thresholds = cohort.results, cohort.results.used_thresholds
    text = [name for name in thresholds if thresholds[name].dtype.kind not in "biuf"]
    sizes = np.array(
        [r.pixel_size or np.nan for r in map(results.record, results.slides) if r.cells]
    )
    # One number if the slides agree, as squidpy's radii then do; else one for each slide in `obs`.
    size = sizes[0] if len(set(sizes)) == 1 else sizes
    return {
        **({} if np.isnan(sizes).all() else {"pixel_size": size}),
        "all_markers": np.array(cohort.channels, object),
        "thresholds": thresholds.astype(dict.fromkeys(text, object)),
    }


def _mark(node: Any, kind: str, version: str = "0.2.0") -> Any:
    node.attrs.update({"encoding-type": kind, "encoding-version": version})
    return node
