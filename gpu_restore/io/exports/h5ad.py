"""AnnData, in the conventions of scimap, scanpy, squidpy and SpatialData at once."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
import pandas as pd
from anndata.io import write_elem

from gpu_restore.calls import calls
from gpu_restore.io.exports.cohort import CENTROIDS, Cohort, Note, safe_key
from gpu_restore.io.results import ResultsFolder

_LAYERS = ("raw", "scaled", "positive")
_MATRICES = ("X", *(f"layers/{name}" for name in _LAYERS))


def write_h5ad(results: ResultsFolder, path: Path) -> None:
    """Holds a batch of the matrices or one column of `obs` at a time, never the cohort."""
    uns, cohort = _uns(results), Cohort(results)
    notes, shape = cohort.notes(clean=safe_key), _shape(cohort)
    with h5py.File(path, "w") as file:
        _mark(file, "anndata", "0.1.0")
        for name in ("layers", "obsm", "obsp", "varm", "varp"):
            write_elem(file, name, {})
        write_elem(file, "var", _var(cohort))
        write_elem(file, "uns", uns)
        obs = _mark(file.create_group("obs"), "dataframe")
        obs.attrs.update({"_index": "_index", "column-order": list(notes)})
        index = _mark(obs.create_dataset("_index", shape[:1], h5py.string_dtype()), "string-array")
        matrices = {n: _mark(file.create_dataset(n, shape, np.float32), "array") for n in _MATRICES}
        _fill(cohort, index, matrices)
        for name, note in notes.items():
            write_elem(obs, name, _column(cohort, note))
        if set(CENTROIDS) <= set(notes):
            write_elem(file["obsm"], "spatial", _spatial(obs))
        # scimap gates `raw`. A link to the layer costs no space.
        raw = _mark(file.create_group("raw"), "raw", "0.1.0")
        raw["X"] = matrices["layers/raw"]
        write_elem(raw, "var", _var(cohort))
        write_elem(raw, "varm", {})


def in_memory(results: ResultsFolder) -> anndata.AnnData:
    uns, cohort = _uns(results), Cohort(results)
    shape = _shape(cohort)
    index = np.empty(shape[0], object)
    matrices: dict[str, Any] = {name: np.empty(shape, np.float32) for name in _MATRICES}
    _fill(cohort, index, matrices)
    columns = {name: _column(cohort, note) for name, note in cohort.notes(clean=safe_key).items()}
    obsm: Any = {"spatial": _spatial(columns)} if set(CENTROIDS) <= set(columns) else {}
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


def _fill(cohort: Cohort, index: Any, matrices: dict[str, Any]) -> None:
    """Write the cells' names and values into arrays, in memory or on disk."""
    first = 0
    for slide in cohort.results.slides:
        for batch, names in _named_batches(cohort, slide):
            rows = slice(first, first := first + len(names))
            values = batch["normalized"][cohort.markers].to_numpy(np.float64)
            raw = cohort.intensities(batch["cells"], slide, cohort.markers)
            index[rows] = names
            matrices["X"][rows] = values.astype(np.float32)
            matrices["layers/raw"][rows] = raw.to_numpy(np.float32)
            matrices["layers/positive"][rows] = calls(values)
            backgrounds = cohort.results.backgrounds(batch["normalized"]["Sample"])
            matrices["layers/scaled"][rows] = (raw.to_numpy(np.float64) / backgrounds).astype(
                np.float32
            )


def _named_batches(cohort: Cohort, slide: str) -> Iterator[tuple[dict, np.ndarray]]:
    """Cells are named `<imageid>_<CellID>` as in scimap, or by row where ids repeat in a sample."""
    keys = [Note("imageid", "imageid"), Note("cells", "CellID")]
    repeats = pd.DataFrame({key.name: cohort.note(slide, key) for key in keys}).duplicated().any()
    done = 0
    for batch in cohort.batches(slide):
        images, ids = (cohort.note_in(batch, slide, key).tolist() for key in keys)
        ids = range(done + 1, done + len(ids) + 1) if repeats else ids
        done += len(ids)
        yield batch, np.array([f"{a}_{b}" for a, b in zip(images, ids, strict=True)], object)


def _column(cohort: Cohort, note: Note) -> np.ndarray | pd.Categorical:
    """A note of all the cohort's cells: numbers if it is in every slide, else categories."""
    parts = [cohort.note(slide, note) for slide in cohort.results.slides]
    if all(part.dtype.kind in "biuf" for part in parts):
        arrays = [part.to_numpy() for part in parts]
        whole = all(array.dtype.kind in "iu" for array in arrays)
        if whole and np.result_type(*arrays).kind == "f":  # ids beyond int64 must not be rounded
            return np.concatenate(arrays, dtype=np.uint64, casting="unsafe")
        return np.concatenate(arrays)
    numbers: dict[str, int] = {}
    codes = []
    for part in parts:
        own = pd.Categorical(part)
        places = [numbers.setdefault(str(name), len(numbers)) for name in own.categories]
        codes.append(np.array([*places, -1], np.int32)[own.codes])
    categories = pd.Index(list(numbers), dtype=object)
    return pd.Categorical.from_codes(np.concatenate(codes), categories).remove_unused_categories()


def _spatial(columns: Any) -> np.ndarray:
    return np.stack([columns[name][:] for name in CENTROIDS], axis=1, dtype=np.float64)


def _var(cohort: Cohort) -> pd.DataFrame:
    return pd.DataFrame(index=pd.Index(cohort.markers, dtype=object))


def _uns(results: ResultsFolder) -> dict[str, Any]:
    # Text as objects and a plain index: older anndata, as scimap has, reads nothing else.
    thresholds = results.thresholds
    text = [name for name in thresholds if thresholds[name].dtype.kind not in "biuf"]
    names = (channel.name for slide in results.slides for channel in results.channels(slide))
    return {
        "all_markers": np.array(list(dict.fromkeys(names)), object),
        "thresholds": thresholds.astype(dict.fromkeys(text, object)),
    }


def _mark(node: Any, kind: str, version: str = "0.2.0") -> Any:
    node.attrs.update({"encoding-type": kind, "encoding-version": version})
    return node
