"""Labels of cells or nuclei, made elsewhere."""

from collections.abc import Sequence

import numpy as np

from gpu_restore.backends.protocol import Array
from gpu_restore.errors import InputError
from gpu_restore.host import on_host
from gpu_restore.io.readers.image import Derived, Image
from gpu_restore.window import Window, tiles

_SIDE = 1024  # of the windows searched for a second id
_ENOUGH = 16  # windows with cells, all of one id


class Mask(Derived):
    """Ids as unsigned integers, whatever type they were saved in."""

    def __init__(self, image: Image) -> None:
        width = max(4, image.dtype.itemsize) if image.dtype.kind == "f" else image.dtype.itemsize
        super().__init__(image, f"u{width}")
        self.on_gpu = image.on_gpu

    def copy(self, wanted: dict[int, int], window: Window, out: np.ndarray) -> None:
        if self.image.dtype.kind == "u":
            self.image.copy(wanted, window, out)
        else:
            out[list(wanted)] = self._as_ids(self.image.read([0], window))

    def read_in_place(self, channels: Sequence[int], window: Window) -> Array:
        values = self.image.read_in_place(channels, window)
        return values if values.dtype.kind == "u" else self._as_ids(values)

    def _as_ids(self, values: Array) -> Array:
        with np.errstate(invalid="ignore"):
            ids = values.astype(self.dtype)
        wrong = values < 0 if values.dtype.kind == "i" else ids != values
        if wrong.any():
            raise InputError(
                f"{self.source} holds {values[wrong][0].item()}, which is no cell id; "
                "give a mask of whole numbers, with 0 outside the cells."
            )
        return ids


def as_mask(image: Image, shape: tuple[int, int]) -> Image:
    if len(image.channels) > 1:
        raise InputError(
            f"{image.source} has {len(image.channels)} channels; "
            "give a mask of one plane, with each object's id."
        )
    if image.shape != tuple(shape):
        raise InputError(
            f"{image.source} has shape {image.shape} and its image has {tuple(shape)}; "
            "give the mask of that image, at full resolution."
        )
    mask = Mask(image)
    if image.dtype.kind == "b" or _is_binary(mask):
        raise InputError(
            f"{image.source} is a binary mask: all its objects have one value. "
            "Give a label image, with an id for each cell or nucleus."
        )
    return mask


def _is_binary(mask: Image) -> bool:
    """Whether several objects share the only id. A real mask shows a second id at once."""
    _, rows, columns = mask.chunks
    width = min(-(-_SIDE // columns) * columns, mask.shape[1])
    windows = list(tiles(mask.shape, (-(-(_SIDE**2 // width + 1) // rows) * rows, width)))
    only, found = 0, []
    for number in np.random.default_rng(0).permutation(len(windows)):
        ids = mask.read_in_place([0], windows[number])[0]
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
