"""Write OME-Zarr 0.5 images and labels, chunk by chunk, from any thread or process."""

import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import DTypeLike

from gpu_restore.io.readers.ome_zarr import open_zarr
from gpu_restore.window import Window, tiles

Map = Callable[[Callable, list], Iterable]
_COLOURS = ("0000FF", "00FF00", "FF0000", "FF00FF", "00FFFF", "FFFF00", "FFFFFF")


@dataclass(frozen=True)
class ImageWriter:
    """A multiscale image. With `levels` over 1, call `finish` after the last `write`."""

    path: Path
    shape: tuple[int, int]
    dtype: np.dtype
    chunks: tuple[int, int]
    channels: int | None  # None for labels, which have no channel axis
    pixel_size: float | None
    levels: int
    extra: dict[str, Any]  # OME metadata beside the multiscales
    level: int = 0

    def write(self, window: Window, block: np.ndarray, first: int = 0) -> None:
        """Store (channels, rows, columns), from channel `first` on, in a window on the grid."""
        areas = list(tiles(self.shape, self.chunks, window))
        if block.shape[1:] != window.shape or sum(area.size for area in areas) != window.size:
            raise ValueError(f"{window} is off the grid, or not of shape {block.shape[1:]}")
        for channel, plane in enumerate(block, first):
            folder = f"{self.level}/c" + ("" if self.channels is None else f"/{channel}")
            for area in areas:
                key = f"{folder}/{area.y0 // self.chunks[0]}/{area.x0 // self.chunks[1]}"
                self._write_chunk(self.path / key, plane[area.within(window)])

    def finish(self, map: Map = map) -> None:
        """Build the smaller levels, each from the one before, a few chunks at a time."""
        for level in range(1, self.levels):
            shape = (-(-self.shape[0] // 2**level), -(-self.shape[1] // 2**level))
            writer = replace(self, shape=shape, level=level)
            writer._create_array()
            larger = open_zarr(str(self.path / str(level - 1)))
            list(map(partial(writer._shrink, larger), list(tiles(shape, self.chunks))))
        self._describe(self.levels)

    def _shrink(self, larger: Any, window: Window) -> None:
        source = Window(*(2 * edge for edge in window)).clip(Window.whole(larger.shape))
        for channel in range(self.channels or 1):
            plane = larger.read([channel], source)[0]
            smaller = plane[::2, ::2] if self.channels is None else _halve(plane)
            self.write(window, smaller[None], channel)

    def _write_chunk(self, file: Path, values: np.ndarray) -> None:
        if values.shape != self.chunks:
            values = np.pad(values, np.c_[[0, 0], np.subtract(self.chunks, values.shape)])
        values = np.ascontiguousarray(values, self.dtype.newbyteorder("<"))
        if not values.view(np.uint8).max():
            return
        pixels: Any = values
        data = imagecodecs.blosc_encode(
            pixels, 5, compressor="lz4", shuffle=int(self._shuffle), numthreads=1
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)

    @property
    def _shuffle(self) -> bool:
        # Labels are runs of one value: unshuffled they take half the time and half the space.
        return self.channels is not None

    def _create(self) -> "ImageWriter":
        _new_folder(self.path)
        self._create_array()
        self._describe(1)
        return self

    def _create_array(self) -> None:
        lead = [] if self.channels is None else [self.channels]
        blosc = {
            "cname": "lz4",
            "clevel": 5,
            "shuffle": "shuffle" if self._shuffle else "noshuffle",
            "typesize": self.dtype.itemsize,
            "blocksize": 0,
        }
        chunks = [1] * len(lead) + list(self.chunks)
        _write_node(
            self.path / str(self.level),
            node_type="array",
            shape=[*lead, *self.shape],
            data_type=self.dtype.name,
            chunk_grid={"name": "regular", "configuration": {"chunk_shape": chunks}},
            chunk_key_encoding={"name": "default", "configuration": {"separator": "/"}},
            fill_value=0,
            codecs=[
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "blosc", "configuration": blosc},
            ],
            dimension_names=["c"] * len(lead) + ["y", "x"],
        )

    def _describe(self, levels: int) -> None:
        lead = int(self.channels is not None)
        unit = {"unit": "micrometer"} if self.pixel_size else {}
        axes = [{"name": "c", "type": "channel"}] * lead
        axes += [{"name": name, "type": "space", **unit} for name in "yx"]
        datasets = []
        for level in range(levels):
            scale = [1.0] * lead + [(self.pixel_size or 1.0) * 2**level] * 2
            steps = [{"type": "scale", "scale": scale}]
            datasets.append({"path": str(level), "coordinateTransformations": steps})
        name = "image" if lead else self.path.name
        multiscale = {"name": name, "axes": axes, "datasets": datasets}
        _write_group(self.path, {"multiscales": [multiscale], **self.extra})


@dataclass(frozen=True)
class LabelWriter:
    """A group of label images of one slide."""

    kinds: dict[str, ImageWriter]

    def write(self, kind: str, window: Window, array: np.ndarray) -> None:
        self.kinds[kind].write(window, array[None])

    def finish(self, map: Map = map) -> None:
        for writer in self.kinds.values():
            writer.finish(map)


def create_image(
    path: str | Path,
    shape: tuple[int, int],
    dtype: DTypeLike,
    names: Sequence[str],
    chunks: tuple[int, int] = (1024, 1024),
    pixel_size: float | None = None,
    levels: int = 1,
    display: tuple[float, float] | None = None,
) -> ImageWriter:
    """A blank image in a new or empty folder. `display` is the range that viewers start with."""
    dtype = np.dtype(dtype)
    low, high = display or (0, 1 if dtype.kind == "f" else int(np.iinfo(dtype.name).max))
    channels = [
        {
            "label": name,
            "color": _COLOURS[number % len(_COLOURS)],
            "active": number < 4,
            "window": {"min": low, "max": high, "start": low, "end": high},
        }
        for number, name in enumerate(names)
    ]
    extra = {"omero": {"channels": channels}}
    return ImageWriter(
        Path(path).absolute(),
        _ints(shape),
        dtype,
        _ints(chunks),
        len(names),
        pixel_size,
        levels,
        extra,
    )._create()


def create_labels(
    path: str | Path,
    shape: tuple[int, int],
    dtype: DTypeLike,
    chunks: tuple[int, int] = (1024, 1024),
    kinds: Sequence[str] = ("cells", "nuclei"),
    pixel_size: float | None = None,
    levels: int = 1,
) -> LabelWriter:
    """Blank label images, `path/<kind>`, in a new or empty folder."""
    path = Path(path).absolute()
    _new_folder(path)
    _write_group(path, {"labels": list(kinds)})
    layout = (_ints(shape), np.dtype(dtype), _ints(chunks), None, pixel_size, levels)
    return LabelWriter(
        {kind: ImageWriter(path / kind, *layout, {"image-label": {}})._create() for kind in kinds}
    )


def pyramid_levels(shape: tuple[int, int], smallest: int = 1024) -> int:
    """How many levels it takes for the last to fit in a square of that side."""
    return 1 + ((max(shape) - 1) // smallest).bit_length()


def _halve(plane: np.ndarray) -> np.ndarray:
    """Means of 2 x 2 pixels; at an odd edge, of those that there are."""
    plane = np.pad(plane, [(0, size % 2) for size in plane.shape], mode="edge")
    if plane.dtype.kind != "f":
        return np.rint(_sums(plane) / 4)
    known = np.isfinite(plane)
    if known.all():
        return _sums(plane) / 4
    with np.errstate(invalid="ignore"):  # or one NaN would spread over the smaller levels
        return _sums(np.where(known, plane, 0)) / _sums(known)


def _sums(plane: np.ndarray) -> np.ndarray:
    rows = np.add(plane[::2], plane[1::2], dtype=np.result_type(plane.dtype, np.float32))
    return rows[:, ::2] + rows[:, 1::2]


def _ints(pair: Sequence[int]) -> tuple[int, int]:
    return int(pair[0]), int(pair[1])


def _new_folder(path: Path) -> None:
    # Blank chunks are not written, so an older array's chunks would show through.
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()):
        raise FileExistsError(f"{path} is not empty")


def _write_group(folder: Path, ome: dict[str, Any]) -> None:
    _write_node(folder, node_type="group", attributes={"ome": {"version": "0.5", **ome}})


def _write_node(folder: Path, **document: Any) -> None:
    folder.mkdir(exist_ok=True)
    (folder / "zarr.json").write_text(json.dumps({"zarr_format": 3, **document}, indent=2))
