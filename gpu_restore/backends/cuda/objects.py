"""Subcellular objects on the GPU: cuCIM labels and thins, `kernels/objects.cu` does the rest."""

import math
from importlib import import_module
from types import ModuleType

import cupy as cp
import numpy as np

from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.objects import FRAME, TALLY
from gpu_restore.errors import BackendError

_TILE = (32, 16)  # TILE_W and TILE_H of the kernels
_FAR = 1 << 29
_WARPS = 4


def _cucim(module: str) -> ModuleType:
    try:
        return import_module(f"cucim.skimage.{module}")
    except ImportError as error:
        raise BackendError(
            "Unmixing on the GPU needs cuCIM. Install gpu-restore[cuda13] or [cuda12], "
            "or use --backend numpy."
        ) from error


def _grid(height: int, width: int) -> tuple[int, int]:
    return math.ceil(width / _TILE[0]), math.ceil(height / _TILE[1])


def outline(levels: Array, threshold: int, margin: int) -> Array:
    height, width = levels.shape
    marks = cp.zeros(levels.shape, cp.uint8)
    grid = _grid(height - 2 * FRAME, width - 2 * FRAME)
    scalars = np.int32(height), np.int32(width), np.int32(threshold), np.int64(margin)
    launch("objects", "outline", grid, _TILE, levels, *scalars, marks)
    return marks


def label(mask: Array) -> tuple[Array, int]:
    labels, count = _cucim("measure").label(mask, return_num=True, connectivity=2)
    return labels, int(count)


def thin(mask: Array) -> Array:
    return _cucim("morphology").thin(mask)


def boxes(labels: Array, count: int) -> Array:
    height, width = labels.shape
    found = cp.zeros((count, 4), cp.int32)
    found[:, ::2] = np.iinfo(np.int32).max
    if count:
        shape = np.int32(height), np.int32(width)
        launch("objects", "boxes", _grid(height, width), _TILE, labels, *shape, found)
    return found


def tally(labels: Array, marks: Array, levels: Array, boxes: Array) -> Array:
    count, width = len(boxes), labels.shape[1]
    sums = cp.empty((count, len(TALLY)), cp.int64)
    if not count:
        return sums
    starts = cp.zeros(count + 1, cp.int64)  # of each box, in the list of all boxes' rows
    starts[1:] = cp.cumsum(boxes[:, 1] - boxes[:, 0] // width + 1)
    rows = int(starts[-1])
    ends, stacks = cp.full((rows, 2), _FAR, cp.int32), cp.empty((rows, 3), cp.int32)
    images, objects = (labels, marks, levels, np.int32(width)), (starts, np.int32(count))
    grid = (math.ceil(count / _WARPS),)
    launch("objects", "tally", grid, (32, _WARPS), *images, boxes, *objects, ends, sums)
    launch("objects", "hulls", (math.ceil(count / 128),), (128,), ends, *objects, stacks, sums)
    return sums
