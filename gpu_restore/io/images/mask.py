"""Labels of cells or nuclei, made elsewhere."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.errors import InputError
from gpu_restore.host import on_host
from gpu_restore.io.images.image import Image
from gpu_restore.io.sheets.markers import COMPARTMENTS
from gpu_restore.markers.channel_names import words
from gpu_restore.markers.names import some
from gpu_restore.window import Window, tiles

_SIDE = 1024  # of the windows searched for a second id
_ENOUGH = 16  # windows with cells, all of one id


class Mask(Image):
    """Ids as unsigned integers, whatever their saved type. Several `planes` are merged into one."""

    def __init__(self, image: Image, planes: list[int]) -> None:
        width = max(4, image.dtype.itemsize) if image.dtype.kind == "f" else image.dtype.itemsize
        super().__init__(image.source, (1, *image.shape), f"u{width}", image.chunks)
        self.image, self.planes, self.cache = image, planes, image.cache
        self.in_memory, self.on_gpu = image.in_memory, image.on_gpu

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        if self.image.dtype.kind == "u" and len(self.planes) == 1:
            self.image.copy(dict.fromkeys(wanted, self.planes[0]), window, out)
        else:
            out[list(wanted)] = self._as_ids(self.image.read(self.planes, window))

    def read_in_place(self, channels: Sequence[int], window: Window) -> Array:
        return self._as_ids(self.image.read_in_place(self.planes, window))

    def fingerprint(self) -> str:
        return f"{self.image.fingerprint()}-{self.planes}"

    def _as_ids(self, values: Array) -> Array:
        values = values if len(values) == 1 else values.max(axis=0, keepdims=True)
        if values.dtype.kind == "u":
            return values
        with np.errstate(invalid="ignore"):
            ids = values.astype(self.dtype)
        wrong = values < 0 if values.dtype.kind == "i" else ids != values
        if wrong.any():
            value = str(values[wrong][0].item()).replace("nan", "a no-data fill or nan")
            raise InputError(
                f"{self.source} holds {value}, which is no cell id; "
                "give a mask of whole numbers, with 0 outside the cells."
            )
        return ids


def as_mask(image: Image, shape: tuple[int, int], kind: str) -> Mask:
    if image.shape != tuple(shape):
        raise InputError(
            f"{image.source} has shape {image.shape} and its image has {tuple(shape)}; "
            "give the mask of that image, at full resolution."
        )
    planes = {kind: [0]} if len(image.channels) == 1 else find_planes(image)
    if kind not in planes:
        raise InputError(
            f"{image.source} has {len(image.channels)} channels ({some(image.channels)}), and it "
            f"is unclear which holds the {kind}; name it so, or give a mask of one plane, with "
            "each object's id."
        )
    mask = Mask(image, planes[kind])
    if image.dtype.kind == "b" or _is_binary(mask):
        raise InputError(
            f"{image.source} is a binary mask: all its objects have one value. "
            "Give a label image, with an id for each cell or nucleus."
        )
    return mask


def find_planes(image: Image) -> dict[str, list[int]]:
    """Which planes of a mask file hold the "cells", and which the "nuclei"."""
    parts: dict[str, list[int]] = {}
    for index, name in enumerate(image.channels):
        said = [COMPARTMENTS[word] for word in words(name) if word in COMPARTMENTS]
        if said and not {"boundary", "boundaries", "outline", "outlines"} & set(words(name)):
            parts.setdefault(min(said, key=lambda part: part == "cell"), []).append(index)
    if not image.named and len(image.channels) == 2:  # as Mesmer gives them: the cells cover more
        covered = sum(
            np.count_nonzero(on_host(image.read_in_place([0, 1], w)), axis=(1, 2))
            for w in _windows(image)[:_ENOUGH]
        )
        order = np.argsort(covered).tolist()
        parts = {"nucleus": order[:1], "cell": order[1:]} if np.ptp(covered) else {}
    parts = {part: planes for part, planes in parts.items() if len(planes) == 1}
    if "cell" not in parts and {"nucleus", "ring"} <= set(parts):  # as inForm gives them
        parts["cell"] = parts["nucleus"] + parts["ring"]
    return {
        kind: parts[part]
        for kind, part in (("cells", "cell"), ("nuclei", "nucleus"))
        if part in parts
    }


def _windows(mask: Image) -> list[Window]:
    """Whole chunks, in a random order."""
    _, rows, columns = mask.chunks
    width = min(-(-_SIDE // columns) * columns, mask.shape[1])
    windows = list(tiles(mask.shape, (-(-(_SIDE**2 // width + 1) // rows) * rows, width)))
    return [windows[number] for number in np.random.default_rng(0).permutation(len(windows))]


def _is_binary(mask: Image) -> bool:
    """Whether several objects share the only id. A real mask shows a second id at once."""
    only, found = 0, []
    for window in _windows(mask):
        ids = mask.read_in_place([0], window)[0]
        if top := int(ids.max()):
            only = only or top
            cells = ids == only
            if np.count_nonzero(cells) != np.count_nonzero(ids):
                return False
            found.append(on_host(cells))
            if len(found) == _ENOUGH:
                break
    if not found:
        return False
    from scipy import ndimage

    # A mask of a single cell has one id too: one piece, in at most the four windows at a corner.
    several = len(found) > 4 or any(ndimage.label(c, np.ones((3, 3)))[1] > 1 for c in found)
    return several or only == 255
