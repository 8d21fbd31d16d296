"""Microscope makers' own files, through the libraries that know them: CZI, LIF and ND2."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import find_frames, micrometres
from gpu_restore.io.images.image import Image, as_damage
from gpu_restore.io.images.raw import Raw, Uncompressed
from gpu_restore.io.images.stack import Stack
from gpu_restore.io.paths import as_utf8
from gpu_restore.window import Window

Scenes = dict[int, Callable[[str, int | None], Image]]  # given its name and the user's `planes`
Plane = dict[str, int]  # its place on each axis
_LIBRARIES = {".czi": "pylibCZIrw.czi", ".lif": "liffile", ".nd2": "nd2"}
# A CZI's tiles overlap, so they lie on no grid. Those that the next window needs too are kept.
_CZI_CACHE_BYTES, _CZI_SIDE = 256 << 20, 2048
_CZI_TYPES = {"Gray8": "u1", "Bgr24": "u1", "Gray16": "u2", "Bgr48": "u2"}


@contextmanager
def _library(path: Path) -> Iterator[Any]:
    """The format's library. What it raises meanwhile is the file's damage."""
    try:
        library = importlib.import_module(_LIBRARIES[path.suffix.lower()])
    except ImportError as error:
        raise InputError(
            f"{path} is read by {error.name}, which is not installed; in the folder that you "
            'installed gpu-restore from, run: pip install ".[scanners]"'
        ) from None
    with as_damage(path):
        yield library


class _Planes(Image):
    """A scene whose library reads a plane by its place on each of the axes in `sizes`."""

    def __init__(
        self, path: Path, sizes: Plane, dtype: Any, source: str, planes: int | None
    ) -> None:
        shape = list(sizes.values())
        self.planes = [
            dict(zip(sizes, axes.spread((channel, 0, 0), len(shape), 0), strict=True))
            for axes in find_frames("".join(sizes), shape, source, planes)
            for channel in range(axes.pick(shape)[0])
        ]
        super().__init__(source, (len(self.planes), sizes["Y"], sizes["X"]), dtype, (1, 1, 1))
        self.path = path


def czi_scenes(path: Path) -> Scenes:
    with _library(path) as czi, czi.open_czi(as_utf8(path)) as file:
        scenes = list(file.scenes_bounding_rectangle) or [None]
    return {(scene or 0) + 1: partial(Czi, path, scene) for scene in scenes}


class Czi(_Planes):
    def __init__(self, path: Path, scene: int | None, source: str, planes: int | None) -> None:
        with _library(path) as czi, czi.open_czi(str(path)) as file:
            whole = file.total_bounding_rectangle_no_pyramid
            box = file.scenes_bounding_rectangle_no_pyramid.get(scene, whole)
            sizes = {axis: end - start for axis, (start, end) in file.total_bounding_box.items()}
            kinds, root = set(file.pixel_types.values()), ElementTree.fromstring(file.raw_metadata)
        sizes |= {"Y": box.h, "X": box.w, "S": 3 if any("Bgr" in kind for kind in kinds) else 1}
        dtype = np.result_type(*(_CZI_TYPES.get(kind, "f4") for kind in kinds))
        super().__init__(path, sizes, dtype, source, planes)
        self.scene, self.corner = scene, (box.x, box.y)
        self.chunks = (1, min(box.h, _CZI_SIDE), min(box.w, _CZI_SIDE))
        channels = root.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
        size = micrometres(root.findtext("Metadata/Scaling/Items/Distance[@Id='X']/Value"), "m")
        self.describe([each.get("Name") or each.findtext("Fluor") for each in channels], size)

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        box = self.corner[0] + window.x0, self.corner[1] + window.y0, *window.shape[::-1]
        with _library(self.path) as czi:
            kept = czi.CacheOptions(czi.CacheType.Standard, _CZI_CACHE_BYTES)
            reader = partial(czi.CziReader, str(self.path), cache_options=kept)
            for slot, channel in wanted.items():
                plane, file = self.planes[channel], self.cache.get(self.token, reader)
                out[slot] = file.read(box, plane, self.scene)[..., -1 - plane["S"]]  # blue first


def nd2_scenes(path: Path) -> Scenes:
    with _library(path) as nd2, nd2.ND2File(path) as file:
        # For the rest of a scan that was stopped, the library would give zeros.
        frames = file.loop_indices[: file.attributes.sequenceCount]
    return {at.get("P", 0) + 1: partial(Nd2, path, frames, at.get("P", 0)) for at in frames}


class Nd2(_Planes):
    def __init__(
        self, path: Path, frames: Any, scene: int, source: str, planes: int | None
    ) -> None:
        with _library(path) as nd2, nd2.ND2File(path) as file:
            super().__init__(path, dict(file.sizes) | {"P": 1}, file.dtype, source, planes)
            places = (
                {a: (each | {"P": scene}).get(a, 0) for a in frames[0]} for each in self.planes
            )
            self.frames, channels = list(map(frames.index, places)), file.metadata.channels
            size = file.voxel_size().x if channels[0].volume.axesCalibrated[0] else None
        self.chunks = (len(self.planes), 1, 1)  # a pixel's channels lie side by side
        self.describe([each.channel.name for each in channels], size)

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        # It is opened anew, or its mapped pages would add up in memory.
        with _library(self.path) as nd2, nd2.ND2File(self.path) as file:
            is_whole = file.attributes.compressionType == "lossless"  # so it is decoded once
            for slot, channel in wanted.items():
                plane, read = self.planes[channel], partial(file.read_frame, self.frames[channel])
                frame = self.cache.get((self.token, *read.args), read) if is_whole else read()
                frame = frame.reshape(file.sizes.get("C", 1), *self.shape, -1)
                out[slot] = frame[plane.get("C", 0), *window.slices, plane.get("S", 0)]


def lif_scenes(path: Path) -> Scenes:
    with _library(path) as liffile, liffile.LifFile(path) as file:
        found = enumerate(file.images, 1)
        return {n: partial(_open_lif, path, n - 1) for n, image in found if not image.is_flim}


def _open_lif(path: Path, index: int, source: str, planes: int | None) -> Image:
    """A LIF's pixels are never compressed, so the library need only say where they lie."""
    with _library(path) as liffile, liffile.LifFile(path) as file:
        scene = file.images[index]
        block, letters = scene.memory_block, "".join(axis[0] for axis in scene.dims)
        frames = find_frames(letters, scene.shape, source, planes)
        if block.size != scene.nbytes or block.offset + block.size > path.stat().st_size:
            raise ValueError("its pixels do not have the size that it declares")
        raw = partial(Raw, block.offset, scene.shape, scene.dtype)
        image = Stack(source, [Uncompressed(source, path, raw(axes)) for axes in frames])
        dyes = scene.xml_element.findall("Data/Image//ChannelProperty[Key='DyeName']/Value")
        cubes = scene.xml_element.findall("Data/Image//WideFieldChannelInfo")
        names = [each.text for each in dyes] or [each.get("UserDefName") for each in cubes]
        steps = np.diff(scene.coords.get("X", [0, 0]))
        image.describe(names, micrometres(abs(steps[0]), "m"))
    return image
