"""Cell outlines with their types, as QuPath imports them."""

import colorsys
import json
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from gpu_restore.errors import InputError
from gpu_restore.io.exports import outlines
from gpu_restore.io.exports.cohort import Cohort, Note
from gpu_restore.io.exports.labels import Rows, label_windows
from gpu_restore.io.images import Image

_HEAD = '{"type":"FeatureCollection","generator":"gpu_restore","features":['
_OURS = ("CellID", "Sample", "Cluster", "CellType", "Excluded")
_GREY = [128, 128, 128]
_GOLDEN = 0.618034  # steps of hue that keep neighbouring numbers far apart


def write_geojson(
    cohort: Cohort, notes: Mapping[str, Note], slide: str, labels: Image, path: Path
) -> None:
    shown = {
        name: note
        for name, note in notes.items()
        if note.origin in ("normalized", "metadata") or name in _OURS
    }
    areas, *columns = cohort.read_notes(slide, [Note("cells", "Area"), *shown.values()])
    table, areas = pa.Table.from_arrays(columns, list(shown)), areas.to_numpy()
    types = list(cohort.results.cell_type_rules["name"]) if cohort.results.is_normalized else []
    with path.open("w", encoding="utf-8") as file:
        file.write(_HEAD)
        comma = ""
        for rows, shapes in _shapes(labels, Rows(table["CellID"].to_numpy()), areas):
            records = table.take(rows).to_pylist()
            for record, geometry in zip(records, shapely.to_geojson(shapes), strict=True):
                about = json.dumps(_properties(record, types), separators=(",", ":"))
                file.write(
                    f'{comma}\n{{"type":"Feature","geometry":{geometry},"properties":{about}}}'
                )
                comma = ","
        file.write("\n]}\n")


def _shapes(
    labels: Image, rows: Rows, areas: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Table rows and their outlines, each as soon as all its pixels have been seen."""
    unseen = areas.astype(np.int64)
    cells, points = np.empty(0, np.int64), np.empty((0, 2), np.int32)
    for window in label_windows(labels):
        tile = labels.read([0], window)[0]
        ids, lengths = outlines.areas(tile)
        if not len(ids):
            continue
        np.subtract.at(unseen, rows.of(ids, labels.source), lengths)
        ids, found = outlines.corners(tile, window)
        cells, points = np.r_[cells, rows.of(ids, labels.source)], np.r_[points, found]
        whole = unseen[cells] == 0
        if whole.any():
            yield outlines.polygons(cells[whole], points[whole])
            cells, points = cells[~whole], points[~whole]
    if unseen.any():
        raise InputError(f"{labels.source} does not match its cell table; run the slide again.")


@cache
def _colour(number: int) -> list[int]:
    return [round(255 * c) for c in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.75, 0.95)]


def _properties(record: dict[Any, Any], types: list[str]) -> dict[str, Any]:
    known = {
        name: value for name, value in record.items() if value == value and value not in ("", None)
    }
    text = {name: str(value) for name, value in known.items()}
    shown: dict[str, Any] = {"objectType": "detection", "name": text["CellID"], "metadata": text}
    if "Cluster" in known:
        known["Cluster"] = int(known["Cluster"])
    if types and "CellType" in known:
        name = known["CellType"]
        shown["classification"] = {
            "name": name,
            "color": _colour(types.index(name)) if name in types else _GREY,
        }
    elif "Cluster" in known:
        shown["classification"] = {
            "name": f"Cluster {known['Cluster']}",
            "color": _colour(known["Cluster"]),
        }
    elif "Excluded" in known:
        shown["classification"] = {"name": "Excluded", "color": _GREY}
    # Columns for geopandas and its like. Not the user's: QuPath would act on a `color` or `type`.
    return {**{name: known[name] for name in _OURS if name in known}, **shown}
