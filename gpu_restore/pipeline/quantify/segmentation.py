"""The user's choices for finding cells, checked before any work starts."""

from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpu_restore.cells.recipe import check_sizes
from gpu_restore.errors import InputError
from gpu_restore.steps.tiling import check_tile

Segmenter = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Segmentation:
    diameter: float | None
    expand: int | None
    segmenter: Segmenter | None
    channels: list[str] | None  # for the segmenter, in place of the nuclear channel
    whole_cells: bool  # the segmenter finds these, and not nuclei
    tile: int | None


def read_segmentation(
    diameter: float | None,
    expand: int | None,
    segmenter: Segmenter | None,
    channels: Any,
    finds: str,
    tile: int | None,
) -> Segmentation:
    check_sizes(diameter, expand)
    check_tile(tile)
    if finds not in ("nuclei", "cells"):
        raise InputError(f"segmenter_finds is 'nuclei' or 'cells', not {finds!r}.")
    whole_cells = finds == "cells"
    if segmenter is None and (whole_cells or channels is not None):
        option = "segmenter_finds" if whole_cells else "segmenter_channels"
        raise InputError(f"{option} describes your own segmenter; give that too, as segmenter=.")
    if segmenter is not None and not callable(segmenter):
        raise InputError(
            f"segmenter is a function from pixels to labels, not a {type(segmenter).__name__}."
        )
    if whole_cells and expand:
        raise InputError("No ring is grown with segmenter_finds='cells'; leave out expand.")
    names = None if channels is None else _channel_names(channels)
    return Segmentation(diameter, 0 if whole_cells else expand, segmenter, names, whole_cells, tile)


def _channel_names(channels: Any) -> list[str]:
    if isinstance(channels, str):
        return [channels]
    ordered = isinstance(channels, Iterable) and not isinstance(channels, Set)
    names = list(channels) if ordered else []
    if not names or not all(isinstance(name, str) for name in names):
        raise InputError(
            "segmenter_channels is a list of channel names, in the order that the segmenter "
            f"wants them, not {channels!r}."
        )
    return names
