"""The areas that were drawn in the viewer: a GeoJSON file for each slide, as QuPath reads it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import shapely

from gpu_restore.io.atomic import write_json
from gpu_restore.io.results.layout import DRAWN, slide_path
from gpu_restore.io.sheets.regions import read_features

LEFT_OUT, KEPT = "Left out", "Kept"
# Each has an `id`, a `kind` (one of those two), a `geometry` in pixels, and the `sample` that it is
# limited to, or "". Where areas overlap, the later one counts. `pixels` is the slide's
# `pixels_per_unit` at the time of drawing, since a table's pixel size can be given later.
Area = dict[str, Any]


def read_drawn(out: Path) -> dict[str, list[Area]]:
    """By slide."""
    found = {}
    for path in sorted((out / DRAWN).glob("[!.]*.geojson")):
        found[unquote(path.stem)] = [_area(feature) for feature in read_features(path)]
    return {slide: areas for slide, areas in found.items() if areas}


def rescaled(area: Area, pixels: float) -> Area:
    """The same place among the cells, for a slide that now has so many pixels to a unit."""
    factor = pixels / float(area.get("pixels", pixels))
    moved = shapely.transform(shapely.geometry.shape(area["geometry"]), lambda xy: xy * factor)
    return area | {"geometry": moved.__geo_interface__}


def write_drawn(out: Path, slide: str, areas: Iterable[Area]) -> None:
    features = [
        {
            **{"type": "Feature", "id": area["id"], "geometry": area["geometry"]},
            "properties": {
                "objectType": "annotation",
                "classification": {"name": area["kind"]},
                "metadata": _metadata(area),
            },
        }
        for area in areas
    ]
    collection = {"type": "FeatureCollection", "features": features}
    write_json(collection, slide_path(out, DRAWN, slide), indent=None)


def _metadata(of: dict[str, Any]) -> dict[str, Any]:
    return {name: of[name] for name in ("sample", "pixels") if name in of}


def _area(feature: dict[str, Any]) -> Area:
    about = feature.get("properties") or {}
    return {
        "id": feature.get("id"),
        "kind": KEPT if about.get("classification", {}).get("name") == KEPT else LEFT_OUT,
        "sample": "",
        **_metadata(about.get("metadata", {})),
        "geometry": feature["geometry"],
    }
