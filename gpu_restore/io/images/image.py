"""What every image format is read through."""

import re
import struct
import threading
import uuid
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from gpu_restore import limits
from gpu_restore.backends import Backend
from gpu_restore.backends.protocol import Array, Result
from gpu_restore.errors import InputError
from gpu_restore.io.images.packed import Packed, decode
from gpu_restore.io.paths import file_fingerprint
from gpu_restore.window import Window

DECODE_ERRORS = (RuntimeError, ValueError, IndexError, EOFError, zlib.error)
_BLOCK_BYTES = 16 << 20  # pixels that a task reads at once, unless one chunk holds more
_GENERIC = re.compile(r"((channel|chan|ch|c)[\s:_#-]*[\d:]*)?|\d+", re.IGNORECASE)


class Cache:
    """What a slide's reader keeps between reads, such as open arrays and decoded chunks."""

    def __init__(self, token: str = "") -> None:
        self._token = token or uuid.uuid4().hex
        self._slots: dict[Hashable, tuple[threading.Lock, list]] = {}

    def __reduce__(self) -> tuple:
        """Each task brings a new copy of the image to a worker. They share one cache there."""
        return _in_worker, (self._token,)

    def get(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Threads that ask for the same thing at once wait for one of them to make it."""
        lock, made = self._slots.setdefault(key, (threading.Lock(), []))
        with lock:
            if not made:
                made.append(make())
        return made[0]

    def clear(self) -> None:
        self._slots = {}


@lru_cache(6)  # two slides at a time, each with masks of cells and of nuclei
def _in_worker(token: str) -> Cache:
    return Cache(token)


class Image(ABC):
    """A slide's channels, read by window. Lazy, thread-safe, small to pickle, no open files.

    `chunks` is the (channels, rows, columns) unit of decoding: reads on that grid waste nothing.
    It is (1, 1, 1) where any window costs only its own pixels.
    """

    path: Path  # only of those that lie in one file
    in_memory = False
    on_gpu = False  # whether the pixels lie on the GPU that tasks run on

    def __init__(
        self, source: str, shape: Sequence[int], dtype: DTypeLike, chunks: Sequence[int]
    ) -> None:
        """`shape` and `chunks` are (channels, rows, columns)."""
        self.source = source
        self.shape = (int(shape[1]), int(shape[2]))
        self.dtype = np.dtype(dtype).newbyteorder("=")
        if self.dtype.kind not in "buif":
            raise InputError(f"{source}: pixels of type {self.dtype} are not intensities or ids.")
        if 0 in shape:
            raise InputError(f"{source}: the image is empty, of shape {tuple(shape)}.")
        limits.require_at_most(shape[0], limits.CHANNELS, "channels", source)
        limits.require_at_most(max(self.shape), limits.SIDE, "pixels along a side", source)
        limits.require_at_most(self.shape[0] * self.shape[1], limits.PIXELS, "pixels", source)
        c, h, w = (int(min(size, whole)) for size, whole in zip(chunks, shape, strict=True))
        self.chunks = (c, h, w)
        self.channels = [f"Channel {number + 1}" for number in range(shape[0])]
        self.named = False
        self.pixel_size: float | None = None  # micrometres
        self.cache = Cache()
        self.token = uuid.uuid4().hex  # names it in a cache that it shares with a slide's parts

    def describe(self, names: Sequence[str | None], pixel_size: float | None) -> None:
        """Take the file's own names, unless it has too few or too many to match by position."""
        # Other sizes are a writer's default or a printer's resolution, such as 1 cm or 72 dpi.
        finest, coarsest = limits.PIXEL_SIZES
        self.pixel_size = pixel_size if pixel_size and finest <= pixel_size <= coarsest else None
        if len(names) == len(self.channels):
            own = ["" if name is None else str(name).strip() for name in names]
            self.channels = [a or b for a, b in zip(own, self.channels, strict=True)]
            self.named = not all(map(is_generic, own))

    def read(
        self, channels: Sequence[int], window: Window, out: np.ndarray | None = None
    ) -> np.ndarray:
        """Those channels of a window, as a C-contiguous (channels, rows, columns) array."""
        if window.clip(Window.whole(self.shape)) != window:
            raise IndexError(f"{window} is outside a slide of shape {self.shape}")
        if not all(0 <= channel < len(self.channels) for channel in channels):
            raise IndexError(f"channels {list(channels)} of {len(self.channels)}")
        shape = (len(channels), *window.shape)
        if out is None:
            out = np.empty(shape, self.dtype)
        elif out.shape != shape:
            raise ValueError(f"out has shape {out.shape}, not {shape}")
        if out.size:
            self.copy(dict(enumerate(map(int, channels))), window, out)
            out[...] = without_fill(out)  # no copy is made if it is the same array
        return out

    def read_in_place(self, channels: Sequence[int], window: Window) -> Array:
        """As `read`, but pixels that are on the GPU stay there."""
        return self.read(channels, window)

    def plane_for(self, backend: Backend, channel: int, window: Window) -> Array:
        return next(self.blocks_for(backend, range(channel, channel + 1), window))[0]

    def blocks_for(self, backend: Backend, channels: range, window: Window) -> Iterator[Array]:
        """The channels in order, a few at a time, by the way that the backend gets them soonest.

        It decodes their chunks itself where it can. The reader takes the rest: other codecs, odd
        chunks, and the next few channels whenever the device is full.
        """
        plane, together = window.size * self.dtype.itemsize, self.chunks[0]
        step, is_sound = max(1, _BLOCK_BYTES // (plane * together)) * together, True
        while channels:
            block = None
            if is_sound and (found := self._leading(backend, channels, window)):
                block = decode(found, window, self.dtype, backend)
                is_sound = block is not None
            if block is not None:
                block = without_fill(block)
            elif self.on_gpu and backend.name == "cuda":
                block = self.read_in_place(channels[:step], window)
            else:
                out = backend.device.host_buffer((len(channels[:step]), *window.shape), self.dtype)
                block = self.read(channels[:step], window, out)
            channels = channels[len(block) :]
            yield block

    def _leading(self, backend: Backend, channels: range, window: Window) -> list[Packed]:
        """The chunks of as many of the first channels as the backend should decode in one call."""
        first = self.dtype.itemsize <= 4 and self.packed(channels[0], window)
        if not first or first.encoding.codec not in backend.chunks.CODECS:
            return []
        if not (room := backend.chunks.room()):
            return []
        # Calls of like size, since the last would else be too small to keep the device busy.
        calls = -(-len(channels) * window.size * self.dtype.itemsize // room)
        others = (self.packed(c, window) for c in channels[1 : -(-len(channels) // calls)])
        found = [first, *takewhile(lambda own: own and own.encoding == first.encoding, others)]
        count, wanted = len(found) * len(first.table), len(found) * window.size
        return found if backend.chunks.is_worth(first.encoding, count, wanted) else []  # type: ignore[return-value]

    def packed(self, channel: int, window: Window) -> Packed | None:
        """The channel's chunks in a window, if they are of a kind that backends decode."""
        return None

    @abstractmethod
    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        """Fill `out[slot]` with the window of that channel, for each slot: channel wanted."""

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        """Those of the channels that lack a chunk in the window, and so read as fill there."""
        return []

    def fingerprint(self) -> str:
        """A short text that changes when the stored data does."""
        return file_fingerprint(self.path)


class Filtered(Image):
    """Another image, with its pixels changed as they are read."""

    def __init__(self, image: Image) -> None:
        shape = len(image.channels), *image.shape
        super().__init__(image.source, shape, image.dtype, image.chunks)
        self.describe(image.channels, image.pixel_size)
        self.image, self.in_memory, self.cache = image, image.in_memory, image.cache

    def absent(self, channels: Sequence[int], window: Window) -> list[int]:
        return self.image.absent(channels, window)

    def fingerprint(self) -> str:
        return self.image.fingerprint()


def is_generic(name: str | None) -> bool:
    """Whether a channel's name is blank, or only numbers it."""
    return bool(_GENERIC.fullmatch(name or ""))


def without_fill(values: Array) -> Array:
    """NaN in place of infinities and no-data fills, or the same array if it has none."""
    if values.dtype.kind != "f" or values.dtype.itemsize < 4 or not values.size:
        return values
    if values.max() < limits.NO_DATA and values.min() > -limits.NO_DATA:
        return values
    return np.where(np.abs(values) < limits.NO_DATA, values, np.nan)  # works on CuPy arrays too


@contextmanager
def as_damage(source: object) -> Iterator[None]:
    """What a format's library raises meanwhile is told as damage to the file."""
    try:
        yield
    except InputError:
        raise
    except (*DECODE_ERRORS, OSError, LookupError, SyntaxError, struct.error) as error:
        raise damaged(source, error) from None


def damaged(source: object, cause: object) -> InputError:
    reason = " ".join(str(cause).split()).rstrip(".")
    return InputError(f"{source} is damaged: {reason}. Copy or export it again.")
