"""Find the full-resolution array of an OME-Zarr 0.4 or 0.5, its axes and its names."""

import os
import re
from itertools import count, takewhile
from pathlib import Path
from typing import Any

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import choose_scene, find_frames, micrometres, named_letters
from gpu_restore.io.images.image import Image, damaged
from gpu_restore.io.images.stack import stacked
from gpu_restore.io.images.zarr_array import Node, ZarrImage, cause_of
from gpu_restore.io.paths import as_utf8
from gpu_restore.markers.names import some

_MARKS = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
_TYPES = {"channel": "C", "time": "T"}
# What scanners store beside a slide, also after the file's name. A label can identify a patient.
SIDE_IMAGE = re.compile(r"(?i)(.*\.\w+\W+)?(label|macro|overview|thumbnail)( mask)?( ?image)?\W*")


def open_zarr(
    root: str, labels: str | None = None, planes: int | None = None, level: int = 0
) -> Image:
    """With `labels`, a group of label images stands for the one of that name, or its only one."""
    node = Node(root if "://" in root else as_utf8(root))
    try:
        return _open(node.name, node, labels, planes, level)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{node.name}: its Zarr metadata is damaged or not understood ({cause_of(error)}); "
            "save it as OME-Zarr 0.4 or 0.5."
        ) from error


def _open(
    source: str, node: Node, labels: str | None, planes: int | None = None, level: int = 0
) -> Image:
    attributes = _attributes(node)
    if labels and "image-label" not in attributes:
        group = node if "labels" in attributes else node.child("labels")
        if names := _attributes(group).get("labels") or group.children():
            if labels == "nuclei" and names == ["cells"]:
                raise InputError(f"{source} holds a mask of cells, and none of nuclei.")
            if len(names) > 1 and labels not in names:
                raise InputError(
                    f"{source} holds the masks {', '.join(names)}; "
                    f"name one, as in {group.name}/{names[0]}."
                )
            return _open(source, group.child(labels if labels in names else names[0]), None)
    if attributes.get("multiscales"):
        return _multiscale(source, node, attributes, planes, level)
    if (array := _array_metadata(node)) is not None:
        names = array.get("dimension_names") or attributes.get("_ARRAY_DIMENSIONS", ())
        return _image(source, node, array, names, planes)[0]
    if "plate" in attributes or "well" in attributes:
        raise InputError(f"{source} is a plate or well; name its images, as in A/1/0 inside it.")
    if _attributes(node.child("0")).get("multiscales"):  # bioformats2raw
        scene = choose_scene(source, _scenes(node), None)
        return _open(source, node.child(str(scene)), labels, planes, level)
    if images := node.child("images").children():  # a SpatialData store
        if len(images) > 1:
            raise InputError(
                f"{source} holds the images {some(images)}; name one, as in "
                f"{source}/images/{images[0]}."
            )
        return _open(source, node.child(f"images/{images[0]}"), labels, planes, level)
    raise InputError(
        f"{source}: no OME-Zarr image is there, or it may not be read; "
        "name the folder whose metadata has 'multiscales'."
    )


def _attributes(node: Node) -> dict[str, Any]:
    document = node.json("zarr.json")
    attributes = (document.get("attributes") if document else node.json(".zattrs")) or {}
    return {**attributes, **attributes.get("ome", {})}


def _array_metadata(node: Node) -> dict[str, Any] | None:
    """None if the node is no array."""
    document = node.json("zarr.json")
    if document is None:
        return node.json(".zarray")
    return document if document["node_type"] == "array" else None


def is_zarr(folder: Path) -> bool:
    return any((folder / mark).is_file() for mark in _MARKS)


def zarr_scenes(folder: Path) -> list[int]:
    return _scenes(Node(as_utf8(os.path.abspath(folder)))) if is_zarr(folder) else []  # noqa: PTH100


def _scenes(node: Node) -> list[int]:
    """bioformats2raw gives each image of a file a numbered group."""
    each = (_attributes(node.child(str(number))).get("multiscales", []) for number in count())
    names = [str(multiscales[0].get("name")) for multiscales in takewhile(bool, each)]
    return [n for n, name in enumerate(names) if not SIDE_IMAGE.fullmatch(name)] or [0]


def _multiscale(
    source: str, node: Node, attributes: dict[str, Any], planes: int | None, number: int
) -> Image:
    multiscale = attributes["multiscales"][0]
    level = multiscale["datasets"][: number + 1][-1]
    array = _array_metadata(node.child(level["path"]))
    if array is None:
        raise damaged(source, f"its full-resolution array {level['path']!r} is missing")
    # Before 0.4, axes were bare names or always these five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in multiscale.get("axes", "tczyx")]
    if len(axes) != len(array["shape"]):
        raise damaged(
            source, f"it declares {len(axes)} axes for an array of shape {array['shape']}"
        )
    axis_names = [_TYPES.get(axis.get("type", ""), axis["name"]) for axis in axes]
    image, x = _image(source, node.child(level["path"]), array, axis_names, planes)
    size = None
    for holder in (level, multiscale):
        for step in holder.get("coordinateTransformations") or ():
            if "scale" in step:
                size = (1.0 if size is None else size) * step["scale"][x]
    # SpatialData has kept the names in the other two places.
    holders = (
        attributes.get("omero"),
        attributes.get("channels_metadata"),
        (multiscale.get("metadata") or {}).get("omero"),
    )
    channels = next((each["channels"] for each in holders if each and each.get("channels")), ())
    names = [channel.get("label") for channel in channels]
    image.describe(names, micrometres(size, axes[x].get("unit")))
    return image


def _image(
    source: str, node: Node, array: dict[str, Any], axis_names: list, planes: int | None
) -> tuple[Image, int]:
    """The image, and which of the array's axes is x."""
    if array["zarr_format"] == 2 and not array.get("dimension_separator"):
        array = array | {"dimension_separator": "/" if _is_nested(node, array) else "."}
    frames = find_frames(named_letters(axis_names, array["shape"]), array["shape"], source, planes)
    return stacked(source, [ZarrImage(source, node, array, axes) for axes in frames]), frames[0].x


def _is_nested(node: Node, array: dict[str, Any]) -> bool:
    """Older writers kept chunks in nested folders without saying so."""
    if not node.remote:
        return any(map(str.isdigit, node.children()))
    counts = [-(-size // step) for size, step in zip(array["shape"], array["chunks"], strict=True)]
    places = {tuple(int(share / 8 * count) for count in counts) for share in range(8)}
    return any(node.read("/".join(map(str, place))) is not None for place in places)
