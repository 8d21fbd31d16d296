"""Write OME-Zarr 0.5 images and labels, chunk by chunk, from any thread or process."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore as ts
from numpy.typing import DTypeLike

from gpu_restore.backends.protocol import Array, Map
from gpu_restore.host import is_cupy, on_host
from gpu_restore.io.images.chunked import context
from gpu_restore.window import Window, tiles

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

    def write(self, window: Window, block: np.ndarray, first: int = 0, level: int = 0) -> None:
        """Store (channels, rows, columns), from channel `first` on, in a window on the grid."""
        array = self._levels[level]
        areas = tiles(array.shape[1:], self.chunks, window)
        # Two tasks that shared a chunk would overwrite each other.
        if block.shape[1:] != window.shape or sum(area.size for area in areas) != window.size:
            raise ValueError(f"{window} is off the grid, or not of shape {block.shape[1:]}")
        target = array[first : first + len(block), *window.slices]
        pixels = block.astype(self.dtype, copy=False)
        target.write(pixels, can_reference_source_data_indefinitely=True).result()

    def finish(self, each: Map = map) -> None:
        """Build the smaller levels, each from the one before, a few chunks at a time."""
        for level in range(1, self.levels):
            windows = tiles(self._array(level).shape[1:], self.chunks)
            list(each(partial(self._shrink, level), list(windows)))

    def _shrink(self, level: int, window: Window) -> None:
        larger = self._levels[level - 1]
        source = Window(*(2 * edge for edge in window)).clip(Window.whole(larger.shape[1:]))
        for channel in range(self.channels or 1):
            plane = larger[channel, *source.slices].read().result()
            smaller = plane[::2, ::2] if self.channels is None else _halve(plane)
            self.write(window, smaller[None], channel, level)

    @cached_property
    def _levels(self) -> list[Any]:
        return [self._array(level) for level in range(self.levels)]

    def _array(self, level: int, create: bool = False) -> Any:
        """A level as (channels, rows, columns)."""
        lead = [] if self.channels is None else [self.channels]
        # Labels are runs of one value: unshuffled they take half the time and half the space.
        blosc = {"cname": "lz4", "clevel": 5, "shuffle": "shuffle" if lead else "noshuffle"}
        chunks = [1] * len(lead) + list(self.chunks)
        metadata = {
            "shape": lead + [-(-side // 2**level) for side in self.shape],
            "data_type": self.dtype.name,
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunks}},
            "codecs": [
                # Without this, some releases of TensorStore refuse chunks of over a million pixels.
                {"name": "bytes", "configuration": {"endian": "little"}},
                {"name": "blosc", "configuration": blosc | {"typesize": self.dtype.itemsize}},
            ],
            "dimension_names": ["c"] * len(lead) + ["y", "x"],
        }
        folder = {"driver": "file", "path": f"{self.path.resolve()}/{level}/"}  # it refuses ".."
        spec = {"driver": "zarr3", "kvstore": folder, "metadata": metadata}
        mode: Any = {"create": True} if create else {"open": True, "assume_metadata": True}
        array = ts.open(spec, context=context(), **mode).result()
        return array if lead else array[None]

    def create(self, name: str, **ome: Any) -> "ImageWriter":
        lead = int(self.channels is not None)
        unit = {"unit": "micrometer"} if self.pixel_size else {}
        axes = [{"name": "c", "type": "channel"}] * lead
        axes += [{"name": axis, "type": "space", **unit} for axis in "yx"]
        datasets = []
        for level in range(self.levels):
            scale = [1.0] * lead + [(self.pixel_size or 1.0) * 2**level] * 2
            steps = [{"type": "scale", "scale": scale}]
            datasets.append({"path": str(level), "coordinateTransformations": steps})
        _new_group(
            self.path, multiscales=[{"name": name, "axes": axes, "datasets": datasets}], **ome
        )
        for level in range(self.levels):
            self._array(level, create=True)
        return self


@dataclass(frozen=True)
class LabelWriter:
    """A group of label images of one slide."""

    kinds: dict[str, ImageWriter]

    def write(self, kind: str, window: Window, array: Array) -> None:
        """Labels on the GPU are compressed there, since few of their bytes then come down."""
        writer = self.kinds[kind]
        if not (is_cupy(array) and array.dtype == writer.dtype == np.uint32):
            writer.write(window, on_host(array)[None])
            return
        from gpu_restore.backends.cuda.chunks import encode_labels

        top, left = window.y0 // writer.chunks[0], window.x0 // writer.chunks[1]
        for row, column, frame in encode_labels(array, writer.chunks):
            (folder := writer.path / f"0/c/{top + row}").mkdir(parents=True, exist_ok=True)
            (folder / str(left + column)).write_bytes(frame.data)

    def finish(self, each: Map = map) -> None:
        for writer in self.kinds.values():
            writer.finish(each)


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
    layout = shape, dtype, chunks, len(names), pixel_size, levels
    return ImageWriter(Path(path).absolute(), *layout).create("image", omero={"channels": channels})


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
    _new_group(path, labels=list(kinds))
    layout = shape, np.dtype(dtype), chunks, None, pixel_size, levels
    ome: dict[str, Any] = {"image-label": {}}
    return LabelWriter(
        {kind: ImageWriter(path / kind, *layout).create(kind, **ome) for kind in kinds}
    )


def pyramid_levels(shape: tuple[int, int], smallest: int = 1024) -> int:
    """How many levels it takes for the last to fit in a square of that side."""
    return 1 + ((max(shape) - 1) // smallest).bit_length()


def _halve(plane: np.ndarray) -> np.ndarray:
    """Means of 2 x 2 pixels; at an odd edge, of those that there are."""

    def means(values: np.ndarray) -> np.ndarray:
        stored = ts.array(values, copy=False, context=context())
        return ts.downsample(stored, [2, 2], "mean").read().result()

    if (known := np.isfinite(plane)).all():
        return means(plane)
    with np.errstate(invalid="ignore"):  # or one NaN would spread over the smaller levels
        return means(np.where(known, plane, 0)) / means(known.astype(plane.dtype))


def _new_group(folder: Path, **ome: Any) -> None:
    # Blank chunks are not written, so an older array's chunks would show through.
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise FileExistsError(f"{folder} is not empty")
    attributes = {"ome": {"version": "0.5", **ome}}
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    (folder / "zarr.json").write_text(json.dumps(document, indent=2))
