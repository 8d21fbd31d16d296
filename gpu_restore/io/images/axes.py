"""Which axes of a stored array are channels, rows and columns, and how large a pixel is."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from gpu_restore.errors import InputError
from gpu_restore.markers.names import some

_MICROMETRES = {
    **dict.fromkeys(["\u00b5m", "\u03bcm", "\\u00b5m", "um", "micron", "microns"], 1.0),
    **dict.fromkeys(["micrometer", "micrometre"], 1.0),
    **dict.fromkeys(["nm", "nanometer"], 1e-3),
    **dict.fromkeys(["mm", "millimeter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 1e4),
    **dict.fromkeys(["m", "meter"], 1e6),
    "inch": 25400.0,
}
_STACKS = {
    "Z": "a Z stack of {} planes; give one plane or a projection",
    "T": "a time series of {} frames; give one frame",
    "M": "a scan of {} tiles that are not stitched; merge them first",
}
NAME_PLANES = " If they are channels or cycles, name every plane with --markers."


class NoSlide(InputError):
    """A sound image, but with more axes than a slide has."""


class Axes(NamedTuple):
    """Positions in a stored array; all its other axes have length 1."""

    c: int | None
    y: int
    x: int
    frame: tuple[int, int] | None = None  # a further axis, and the place on it

    def pick(self, values: Sequence[int]) -> tuple[int, int, int]:
        """The (channels, rows, columns) of a shape."""
        return 1 if self.c is None else values[self.c], values[self.y], values[self.x]

    def spread(self, values: Sequence, ndim: int, rest: object) -> tuple:
        """The inverse of `pick`, with `rest` for the other axes."""
        placed: dict[int | None, object] = dict(zip(self[:3], values, strict=True))
        if self.frame:
            axis, at = self.frame
            placed[axis] = slice(at, at + 1) if isinstance(rest, slice) else at
        return tuple(placed.get(axis, rest) for axis in range(ndim))

    def view(self, array: Any) -> Any:
        """A NumPy or TensorStore array as (channels, rows, columns), without a copy."""
        kept = [axis for axis in self[:3] if axis is not None]
        array = array[self.spread([slice(None)] * 3, array.ndim, 0)]
        array = array.transpose([sorted(kept).index(axis) for axis in kept])
        return array[None] if self.c is None else array


def find_axes(letters: str, shape: Sequence[int], source: str) -> Axes:
    """Read declared axes: a letter each of TZCYX, S for samples, any other for unknown."""
    if "Y" not in letters or "X" not in letters:
        raise NoSlide(f"{source}: axes {letters} of shape {tuple(shape)} have no Y and X.")
    y, x = letters.index("Y"), letters.index("X")
    rest = [axis for axis, size in enumerate(shape) if size > 1 and axis not in (y, x)]
    for axis in rest:
        if letters[axis] in _STACKS:
            raise NoSlide(f"{source} is {_STACKS[letters[axis]].format(shape[axis])}.{NAME_PLANES}")
    if len(rest) > 1:
        raise NoSlide(
            f"{source}: shape {tuple(shape)} has more than channels, rows and columns; "
            "give one 2-D plane for each channel."
        )
    return Axes(rest[0] if rest else None, y, x)


def find_frames(letters: str, shape: Sequence[int], source: str, planes: int | None) -> list[Axes]:
    """The axes of each frame, where the user has named `planes` channels and a stack has as many.

    CODEX and ImageJ store cycles as time points, and channels as slices. Otherwise there is one
    frame, or a refusal.
    """
    stacked = [axis for axis, letter in enumerate(letters) if letter in _STACKS and shape[axis] > 1]
    others = (size for size, letter in zip(shape, letters, strict=True) if letter not in "YX")
    if len(stacked) != 1 or math.prod(others) != planes:
        return [find_axes(letters, shape, source)]
    (axis,) = stacked
    axes = find_axes(letters, [*shape[:axis], 1, *shape[axis + 1 :]], source)
    return [axes._replace(frame=(axis, at)) for at in range(shape[axis])]


def choose_scene(path: object, numbers: Sequence[int], wanted: int | None) -> int:
    if wanted in numbers or (wanted is None and len(numbers) == 1):
        return numbers[0] if wanted is None else wanted
    if not numbers:
        raise InputError(f"{path} holds no image with pixels.")
    raise InputError(
        f"{path} holds {len(numbers)} separate images ({some([*map(str, numbers)])}); "
        f"name one, as in {path}/{numbers[-1]}."
    )


def guess_letters(shape: Sequence[int]) -> str:
    """Axes where none are declared: channels first, unless the last axis is far the shortest."""
    last = len(shape) >= 3 and 4 * shape[-1] <= min(shape[-3:-1])
    return ("YXC" if last else "YX").rjust(len(shape), "Q")[-len(shape) :] if shape else ""


def named_letters(names: Iterable[object], shape: Sequence[int]) -> str:
    """The letters of axes that have names, such as c, y and x; a guess if y or x is not there."""
    letters = "".join(name.upper() if len(name) == 1 else "Q" for name in map(str, names))
    return letters if "Y" in letters and "X" in letters else guess_letters(shape)


def micrometres(size: float | str | None, unit: str | None) -> float | None:
    """A pixel's width; unknown without a real unit, since writers put 1.0 for 'not set'."""
    scale = _MICROMETRES.get(str(unit).lower())
    return None if size is None or scale is None else float(size) * scale
