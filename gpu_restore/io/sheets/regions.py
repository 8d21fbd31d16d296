"""Regions as GeoJSON, in the way that QuPath reads and writes them. Coordinates are pixels."""

import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.geometry import mapping, shape

from gpu_restore.errors import InputError, InputWarning
from gpu_restore.io.atomic import atomic
from gpu_restore.io.paths import local_path
from gpu_restore.markers.names import distinct
from gpu_restore.tma.regions import Region, is_valid

MOST_REGIONS = 10_000
_WAY_OUT = "in QuPath, select the regions and use File > Export objects as GeoJSON"
# These are exported along with the annotations that hold them.
_NOT_REGIONS = {"cell", "detection", "root", "tile"}


def read_regions(path: str | Path) -> list[Region]:
    """Every drawn area, in the file's order. A core marked as missing is not one."""
    features = read_features(local_path(path))
    names: list[str] = []
    areas = []
    without_area = 0
    for number, feature in enumerate(features, 1):
        properties = feature.get("properties") or {}
        if not isinstance(properties, dict):
            raise InputError(f"{path}: object {number} is not valid GeoJSON; {_WAY_OUT}.")
        if kind_of(feature) in _NOT_REGIONS or properties.get("isMissing") is True:
            continue
        area = area_of(feature.get("geometry", feature), f"{path}: object {number}")
        if area.is_empty:
            without_area += 1
            continue
        areas.append(area)
        names.append(_name(properties) or f"Region{len(areas)}")
        if len(areas) > MOST_REGIONS:
            raise InputError(f"{path} has over {MOST_REGIONS:,} regions; leave out the cells.")
    if features and not areas:
        raise InputError(f"{path} has no area, only points, lines or cells; {_WAY_OUT}.")
    if without_area:
        message = f"{path}: {without_area} of its objects have no area, and are left out."
        warnings.warn(message, InputWarning, stacklevel=2)
    return [Region(name, area) for name, area in zip(distinct(names), areas, strict=True)]


def kind_of(feature: dict) -> str:
    """What QuPath calls an object: by its type, or before version 0.3 by its id."""
    properties = feature.get("properties") or {}
    kind = properties.get("objectType", properties.get("object_type", feature.get("id")))
    return str(kind).removeprefix("Path").removesuffix("Object").lower()


def write_regions(regions: Sequence[Region], path: str | Path, kind: str = "") -> None:
    """`kind` is their class in QuPath."""
    classified = {"classification": {"name": kind, "color": [213, 94, 0]}} if kind else {}
    features = [
        {
            "type": "Feature",
            "geometry": mapping(region.geometry),
            "properties": {"objectType": "annotation", "name": region.name, **classified},
        }
        for region in regions
    ]
    with atomic(Path(path)) as partial:
        partial.write_text(json.dumps({"type": "FeatureCollection", "features": features}))


def read_features(path: Path) -> list[dict]:
    try:
        content = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}; check the path.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not plain GeoJSON ({error}); {_WAY_OUT}.") from None
    if isinstance(content, dict):
        content = content.get("features", [content])
    if not isinstance(content, list) or not all(isinstance(item, dict) for item in content):
        raise InputError(f"{path} is JSON but not GeoJSON; {_WAY_OUT}.")
    return content


def area_of(geometry: Any, where: str) -> shapely.Geometry:
    """The polygons of a geometry, mended where a hand-drawn outline crosses itself."""
    if geometry is None:
        return shapely.Polygon()
    try:
        with np.errstate(invalid="ignore"):  # NaN is refused below
            drawn = shapely.force_2d(shape(geometry))
    except (shapely.errors.ShapelyError, AttributeError, LookupError, TypeError, ValueError):
        raise InputError(f"{where} has no valid GeoJSON geometry; {_WAY_OUT}.") from None
    if not np.isfinite(shapely.get_coordinates(drawn)).all():
        raise InputError(f"{where} has a coordinate that is not a number; {_WAY_OUT}.")
    if is_valid(drawn) and isinstance(drawn, shapely.Polygon | shapely.MultiPolygon):
        return drawn
    parts = shapely.make_valid(shapely.get_parts(drawn), method="structure", keep_collapsed=False)
    return shapely.union_all(parts[shapely.area(parts) > 0])


def _name(properties: dict) -> str:
    """The object's own name, or else its class; QuPath lists the parts of a derived class."""
    name = properties.get("name")
    if name is None or not str(name).strip():
        name = properties.get("classification")
    if isinstance(name, dict):
        name = name.get("name") or name.get("names")
    if isinstance(name, list):
        name = ": ".join(map(str, name))
    return "" if name is None else " ".join(str(name).split())
