"""Files that hold several slides. Each scene has a number, and a place such as `scan.czi/2`."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from gpu_restore.io.images import imc, scanners
from gpu_restore.io.images.axes import choose_scene
from gpu_restore.io.images.image import Image
from gpu_restore.io.images.ome_zarr import zarr_scenes

_READERS = {
    ".mcd": imc.acquisitions,
    ".czi": scanners.czi_scenes,
    ".lif": scanners.lif_scenes,
    ".nd2": scanners.nd2_scenes,
}


def is_scene(place: Path) -> bool:
    return place.name.isdecimal() and place.parent.is_file()


def scene_places(path: Path, given: Collection[Path] = ()) -> list[Path]:
    """The file itself if it is one slide, or if it is left to `open_scene` to refuse.

    Any file of an OME-TIFF set opens all of its scenes. Those that begin in another of the `given`
    files are left to that file.
    """
    from gpu_restore.io.images.tiff import tiff_scenes

    listed = zarr_scenes if path.is_dir() else _READERS.get(path.suffix.lower(), tiff_scenes)
    scenes: Any = listed(path) if os.access(path, os.R_OK) else []
    places = [path / str(number) for number in scenes] if len(scenes) > 1 else [path]
    if listed is not tiff_scenes or not scenes:
        return places
    homes = zip(places, scenes.values(), strict=True)
    return [place for place, home in homes if home == path.resolve() or home not in given]


def open_scene(place: Path, planes: int | None, level: int) -> Image:
    """The scene at a place, or a file's only one."""
    from gpu_restore.io.images.tiff import open_tiff

    path, number = (place.parent, int(place.name)) if is_scene(place) else (place, None)
    if path.suffix.lower() not in _READERS:
        return open_tiff(path, planes, level, number)
    path.open("rb").close()  # the libraries would call a missing or forbidden file damaged
    scenes = _READERS[path.suffix.lower()](path)
    return scenes[choose_scene(path, list(scenes), number)](str(place), planes)
