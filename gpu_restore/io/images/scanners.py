"""Microscope makers' own files, through the libraries that know them: CZI, LIF and ND2."""

import importlib
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gpu_restore.errors import InputError
from gpu_restore.io.images.axes import find_frames, micrometres
from gpu_restore.io.images.image import DECODE_ERRORS, Cache, Image, damaged
from gpu_restore.io.images.raw import Raw, Uncompressed
from gpu_restore.io.images.stack import Stack
from gpu_restore.io.paths import as_utf8, file_fingerprint
from gpu_restore.window import Window

Scenes = dict[int, Callable[[str, int | None], Image]]  # given its name and the user's `planes`
Plane = dict[str, int]  # its place on each axis
_LIBRARIES = {".czi": "pylibCZIrw.czi", ".lif": "liffile", ".nd2": "nd2"}
_ERRORS = (*DECODE_ERRORS, OSError, LookupError, SyntaxError, struct.error)
# A CZI's tiles overlap, so they lie on no grid. Those that the next window needs too are kept.
_CZI_CACHE_BYTES, _CZI_CHUNKS = 256 << 20, (1, 2048, 2048)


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
    try:
        yield library
    except InputError:
        raise
    except _ERRORS as error:
        raise damaged(str(path), error) from None


class Planes(Image):
    """One scene, whose `sizes` are by axis. `cut` gives a window of each of some planes."""

    def __init__(
        self,
        path: Path,
        sizes: dict[str, int],
        dtype: np.dtype,
        chunks: tuple[int, int, int],
        cut: Callable[[Cache, list[Plane], Window], Iterator[np.ndarray]],
        about: tuple[list[str | None], float | None],
        source: str,
        planes: int | None,
    ) -> None:
        shape = list(sizes.values())
        self.planes = [
            dict(zip(sizes, axes.spread((channel, 0, 0), len(shape), 0), strict=True))
            for axes in find_frames("".join(sizes), shape, source, planes)
            for channel in range(axes.pick(shape)[0])
        ]
        super().__init__(source, (len(self.planes), sizes["Y"], sizes["X"]), dtype, chunks)
        self.path, self.cut = path, cut
        self.describe(*about)

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        with _library(self.path):
            parts = self.cut(self.cache, [self.planes[c] for c in wanted.values()], window)
            for slot, part in zip(wanted, parts, strict=True):
                out[slot] = part

    def fingerprint(self) -> str:
        return file_fingerprint(self.path)


def czi_scenes(path: Path) -> Scenes:
    with _library(path) as czi, czi.open_czi(as_utf8(path)) as file:
        boxes = file.scenes_bounding_rectangle_no_pyramid or {
            None: file.total_bounding_rectangle_no_pyramid
        }
        sizes = {axis: stop - start for axis, (start, stop) in file.total_bounding_box.items()}
        kinds, root = set(file.pixel_types.values()), ElementTree.fromstring(file.raw_metadata)
    bits = {"8": "u1", "24": "u1", "16": "u2", "48": "u2"}
    dtype = np.result_type(*(bits.get(kind.lstrip("GrayBg"), "f4") for kind in kinds))
    sizes["S"] = 3 if any(kind.startswith("Bgr") for kind in kinds) else 1
    channels = root.findall("Metadata/Information/Image/Dimensions/Channels/Channel")
    size = micrometres(root.findtext("Metadata/Scaling/Items/Distance[@Id='X']/Value"), "m")
    about = [each.get("Name") or each.findtext("Fluor") for each in channels], size
    return {
        (scene or 0) + 1: partial(
            Planes, path, sizes | {"Y": box.h, "X": box.w}, dtype, _CZI_CHUNKS,
            partial(_cut_czi, path, scene, box.x, box.y), about,
        )
        for scene, box in boxes.items()
    }  # fmt: skip


def _cut_czi(
    path: Path, scene: int | None, x: int, y: int, cache: Cache, planes: list[Plane], window: Window
) -> Iterator[np.ndarray]:
    from pylibCZIrw import czi

    kept = czi.CacheOptions(czi.CacheType.Standard, _CZI_CACHE_BYTES)
    file = cache.get(path, partial(czi.CziReader, str(path), cache_options=kept))
    box = x + window.x0, y + window.y0, *window.shape[::-1]
    return (file.read(box, plane, scene)[..., -1 - plane["S"]] for plane in planes)  # blue is first


def nd2_scenes(path: Path) -> Scenes:
    with _library(path) as nd2, nd2.ND2File(path) as file:
        sizes, dtype, frames = dict(file.sizes), file.dtype, file.loop_indices
        frames = frames[: file.attributes.sequenceCount]  # a stopped scan's others would be zeros
        channels = file.metadata.channels
        size = file.voxel_size().x if channels and channels[0].volume.axesCalibrated[0] else None
    about = [each.channel.name for each in channels], size
    sizes.pop("P", None)
    return {
        at + 1: partial(
            Planes,
            path,
            sizes,
            dtype,
            (sizes.get("C", 1), 1, 1),
            partial(_cut_nd2, path, frames, at),
            about,
        )
        for at in sorted({frame.get("P", 0) for frame in frames})
    }


def _cut_nd2(
    path: Path,
    frames: tuple[Plane, ...],
    at: int,
    cache: Cache,
    planes: list[Plane],
    window: Window,
) -> Iterator[np.ndarray]:
    import nd2

    with nd2.ND2File(path) as file:  # opened anew, or its mapped pages would add up in memory
        for plane in planes:
            number = frames.index({axis: (plane | {"P": at}).get(axis, 0) for axis in frames[0]})
            read = partial(file.read_frame, number)
            # A compressed frame is one piece, with all its channels.
            frame = (
                cache.get((path, number), read)
                if file.attributes.compressionType == "lossless"
                else read()
            )
            frame = frame.reshape(file.sizes.get("C", 1), file.sizes["Y"], file.sizes["X"], -1)
            yield frame[plane.get("C", 0), *window.slices, plane.get("S", 0)].copy()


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
        raw = partial(Raw, path, block.offset, scene.shape, scene.dtype)
        image = Stack(source, [Uncompressed(source, path, raw(axes)) for axes in frames])
        dyes = scene.xml_element.findall("Data/Image//ChannelProperty[Key='DyeName']/Value")
        cubes = scene.xml_element.findall("Data/Image//WideFieldChannelInfo")
        names = [each.text for each in dyes] or [each.get("UserDefName") for each in cubes]
        steps = np.diff(scene.coords.get("X", [0, 0]))
        image.describe(names, micrometres(abs(steps[0]), "m"))
    return image
