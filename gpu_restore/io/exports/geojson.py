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

from gpu_restore.backends.protocol import Map
from gpu_restore.errors import InputError
from gpu_restore.io.exports import outlines
from gpu_restore.io.exports.cohort import Cohort, Note
from gpu_restore.io.exports.labels import RowsById, label_windows
from gpu_restore.io.images.image import Image
from gpu_restore.window import Window

_HEAD = '{"type":"FeatureCollection","generator":"gpu_restore","features":['
_OURS = ("CellID", "Sample", "Cluster", "CellType", "Zone", "Excluded")
_GREY = [128, 128, 128]
_GOLDEN = 0.618034  # steps of hue that keep neighbouring numbers far apart


def write_geojson(
    cohort: Cohort, notes: Mapping[str, Note], slide: str, labels: Image, path: Path, ahead: Map
) -> None:
    ours = [name for name in _OURS if name in notes and notes[name].origin != "metadata"]
    shown = {n: note for n, note in notes.items() if n in ours or note.origin == "metadata"}
    areas, *columns = cohort.read_notes(slide, [Note("cells", "Area"), *shown.values()])
    table, areas = pa.Table.from_arrays(columns, list(shown)), areas.to_numpy()
    types = list(cohort.results.cell_type_rules["name"]) if cohort.results.is_normalized else []

    def features(whole: tuple[np.ndarray, np.ndarray]) -> str:
        rows, shapes = outlines.polygons(*whole)
        records = table.take(rows).to_pylist()
        about = (json.dumps(_properties(r, ours, types), separators=(",", ":")) for r in records)
        return ",".join(
            f'\n{{"type":"Feature","geometry":{geometry},"properties":{properties}}}'
            for geometry, properties in zip(shapely.to_geojson(shapes), about, strict=True)
        )

    corners = _whole_cells(labels, RowsById(table["CellID"].to_numpy()), areas, ahead)
    with path.open("w", encoding="utf-8") as file:
        file.write(_HEAD)
        for number, text in enumerate(ahead(features, corners)):
            file.write("," * (number > 0) + text)
        file.write("\n]}\n")


def _whole_cells(
    labels: Image, rows: RowsById, areas: np.ndarray, ahead: Map
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The table row and the place of cells' corners, as soon as all their pixels have been seen."""

    def look_at(window: Window) -> tuple[np.ndarray, ...] | None:
        tile = labels.read([0], window)[0]
        ids, pixels = np.unique(tile[tile != 0], return_counts=True)
        if not len(ids):
            return None
        owners, found = outlines.corners(tile, window)
        return rows.of(ids, labels.source), pixels, rows.of(owners, labels.source), found

    unseen = areas.astype(np.int64)
    cells, points = np.empty(0, np.int64), np.empty((0, 2), np.int32)
    for seen, pixels, owners, found in filter(None, ahead(look_at, label_windows(labels))):
        unseen[seen] -= pixels
        cells, points = np.r_[cells, owners], np.r_[points, found]
        whole = unseen[cells] == 0
        if whole.any():
            yield cells[whole], points[whole]
            cells, points = cells[~whole], points[~whole]
    if unseen.any():
        raise InputError(f"{labels.source} does not match its cell table; run the slide again.")


@cache
def _colour(number: int) -> list[int]:
    return [round(255 * c) for c in colorsys.hsv_to_rgb(number * _GOLDEN % 1, 0.75, 0.95)]


def _properties(record: dict[Any, Any], ours: list[str], types: list[str]) -> dict[str, Any]:
    text = {name: str(v) for name, v in record.items() if v == v and v not in ("", None)}
    # Our columns are repeated for geopandas. The user's are not: QuPath would act on a `color`.
    known = {name: record[name] for name in ours if name in text}
    shown: dict[str, Any] = {"objectType": "detection", "name": text["CellID"], "metadata": text}
    if "Cluster" in known:
        known["Cluster"] = int(known["Cluster"])
    if types and (kind := known.get("CellType")):
        colour = _colour(types.index(kind)) if kind in types else _GREY
        shown["classification"] = {"name": kind, "color": colour}
    elif (cluster := known.get("Cluster")) is not None:
        shown["classification"] = {"name": f"Cluster {cluster}", "color": _colour(cluster)}
    elif "Excluded" in known:
        shown["classification"] = {"name": "Excluded", "color": _GREY}
    return known | shown
