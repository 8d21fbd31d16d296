"""Find the full-resolution array of an OME-Zarr 0.4 or 0.5, its axes and its names."""

from typing import Any

from gpu_restore.errors import InputError
from gpu_restore.io.readers.axes import find_axes, guess_letters, micrometres
from gpu_restore.io.readers.image import Image, damaged
from gpu_restore.io.readers.store import Store
from gpu_restore.io.readers.zarr_array import ZarrImage, open_with_zarr
from gpu_restore.io.readers.zarr_metadata import ArrayMetadata, read_metadata

MARKS = ("zarr.json", ".zgroup", ".zarray", ".zattrs")
_TYPES = {"channel": "C", "time": "T"}
# Series that scanners store beside a slide. A label can show a patient's details.
SIDE_IMAGES = ("label", "macro", "overview", "thumbnail")


def open_zarr(root: str, labels: str | None = None) -> Image:
    """With `labels`, a group of label images stands for the one of that name, or its only one."""
    store = Store(root)
    try:
        return _open(store.name, store, labels)
    except InputError:
        raise
    except (KeyError, IndexError, TypeError, AttributeError, ValueError) as error:
        raise InputError(
            f"{store.name}: its Zarr metadata is damaged or not understood ({error!r}); "
            "save it as OME-Zarr 0.4 or 0.5."
        ) from error


def _open(source: str, store: Store, labels: str | None) -> Image:
    attributes = _attributes(store)
    if labels and "image-label" not in attributes:
        group = store if "labels" in attributes else store.child("labels")
        if names := _attributes(group).get("labels"):
            if labels == "nuclei" and names == ["cells"]:
                raise InputError(f"{source} holds a mask of cells, and none of nuclei.")
            if len(names) > 1 and labels not in names:
                raise InputError(
                    f"{source} holds the masks {', '.join(names)}; "
                    f"name one, as in {group.name}/{names[0]}."
                )
            return _open(source, group.child(labels if labels in names else names[0]), None)
    if attributes.get("multiscales"):
        return _multiscale(source, store, attributes)
    if (array := read_metadata(store)) is not None:
        names = array.names or attributes.get("_ARRAY_DIMENSIONS", ())
        return _image(source, store, array, _letters([{"name": name} for name in names]))
    if "plate" in attributes or "well" in attributes:
        raise InputError(f"{source} is a plate or well; name its images, as in A/1/0 inside it.")
    if _attributes(store.child("0")).get("multiscales"):  # bioformats2raw
        _refuse_more_scenes(source, store)
        return _open(source, store.child("0"), labels)
    raise InputError(
        f"{source}: no OME-Zarr image is there; name the folder whose metadata has 'multiscales'."
    )


def _attributes(store: Store) -> dict[str, Any]:
    document = store.json("zarr.json")
    attributes = (document.get("attributes") if document else store.json(".zattrs")) or {}
    return {**attributes, **attributes.get("ome", {})}


def _refuse_more_scenes(source: str, store: Store) -> None:
    number = 1
    while multiscales := _attributes(store.child(str(number))).get("multiscales"):
        if not any(word in str(multiscales[0].get("name")).lower() for word in SIDE_IMAGES):
            raise InputError(
                f"{source} holds several images; name each, as in {source}/0 and {source}/{number}."
            )
        number += 1


def _multiscale(source: str, store: Store, attributes: dict[str, Any]) -> Image:
    multiscale = attributes["multiscales"][0]
    level = multiscale["datasets"][0]
    array = read_metadata(store.child(level["path"]))
    if array is None:
        raise damaged(source, f"its full-resolution array {level['path']!r} is missing")
    # Before 0.4, axes were bare names or always these five.
    axes = [a if isinstance(a, dict) else {"name": a} for a in multiscale.get("axes", "tczyx")]
    if len(axes) != len(array.shape):
        raise damaged(source, f"it declares {len(axes)} axes for an array of shape {array.shape}")
    image = _image(source, store.child(level["path"]), array, _letters(axes))
    size = None
    for holder in (level, multiscale):
        for step in holder.get("coordinateTransformations") or ():
            if "scale" in step:
                size = (1.0 if size is None else size) * step["scale"][image.axes.x]
    channels = (attributes.get("omero") or {}).get("channels") or ()
    names = [channel.get("label") for channel in channels]
    image.describe(names, micrometres(size, axes[image.axes.x].get("unit")))
    return image


def _letters(axes: list[dict[str, Any]]) -> str:
    letters = (_TYPES.get(axis.get("type", ""), str(axis["name"]).upper()) for axis in axes)
    return "".join(letter if len(letter) == 1 else "Q" for letter in letters)


def _image(source: str, store: Store, array: ArrayMetadata, letters: str) -> ZarrImage:
    if "Y" not in letters or "X" not in letters:
        letters = guess_letters(array.shape)
    image = ZarrImage(source, store, array, find_axes(letters, array.shape, source))
    if array.encoding is None:  # refuse now a codec that zarr-python lacks too
        open_with_zarr(image.token, store.root)
    return image
