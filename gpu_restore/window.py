"""Cutting work into parts: rectangles of a slide, blocks of rows, and batches of items."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")


class Window(NamedTuple):
    """Rows `y0` to `y1` and columns `x0` to `x1`, the ends left out."""

    y0: int
    y1: int
    x0: int
    x1: int

    @classmethod
    def whole(cls, shape: tuple[int, int]) -> "Window":
        return cls(0, shape[0], 0, shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return self.y1 - self.y0, self.x1 - self.x0

    @property
    def size(self) -> int:
        return (self.y1 - self.y0) * (self.x1 - self.x0)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.y0, self.y1), slice(self.x0, self.x1)

    def within(self, outer: "Window") -> tuple[slice, slice]:
        """Where this window lies in an array that holds `outer`."""
        return self.relative_to(outer).slices

    def clip(self, other: "Window") -> "Window":
        """The part shared with `other`; of size 0 if there is none."""
        y0, x0 = max(self.y0, other.y0), max(self.x0, other.x0)
        return Window(y0, max(y0, min(self.y1, other.y1)), x0, max(x0, min(self.x1, other.x1)))

    def grow(self, halo: int, shape: tuple[int, int]) -> "Window":
        """This window with a halo, cut at the edges of a slide of that shape."""
        return self.widen(halo).clip(Window.whole(shape))

    def widen(self, by: int) -> "Window":
        return Window(self.y0 - by, self.y1 + by, self.x0 - by, self.x1 + by)

    def relative_to(self, outer: "Window") -> "Window":
        """This window, measured from the corner of `outer`."""
        y, x = outer.y0, outer.x0
        return Window(self.y0 - y, self.y1 - y, self.x0 - x, self.x1 - x)


def tiles(
    shape: tuple[int, int], tile: tuple[int, int], touching: Window | None = None
) -> Iterator[Window]:
    """A slide's grid of tiles in raster order: all of them, or those that touch a window."""
    area = touching or Window.whole(shape)
    for y in range(area.y0 - area.y0 % tile[0], area.y1, tile[0]):
        for x in range(area.x0 - area.x0 % tile[1], area.x1, tile[1]):
            yield Window(y, min(y + tile[0], shape[0]), x, min(x + tile[1], shape[1]))


def touched(window: Window, tile: Sequence[int]) -> tuple[slice, slice]:
    """The rows and the columns of a grid's tiles that a window touches."""
    (y0, y1, x0, x1), (height, width) = window, tile
    return slice(y0 // height, -(-y1 // height)), slice(x0 // width, -(-x1 // width))


def blocks(count: int, size: int) -> list[slice]:
    """Slices of that size that cover so many rows. Even a table without rows has one."""
    return [slice(start, min(start + size, count)) for start in range(0, count or 1, size)]


def batched_by(items: Iterable[Item], sizes: Iterable[int], most: float) -> Iterator[list[Item]]:
    """Runs of items whose sizes add up to at most that. A larger item is a run of its own."""
    batch: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if batch and total + size > most:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
    if batch:
        yield batch
