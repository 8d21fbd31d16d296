"""The networks on the GPU: a launch for each layer, with no wait between them."""

from functools import cache

import cupy
import numpy as np

from gpu_restore.backends.cuda.launch import launch
from gpu_restore.backends.protocol import Array
from gpu_restore.backends.protocol.network import Layer, Network

_GROUP = 16  # output channels of a block, as in `kernels/network.cu`
_BLOCK, _TILE_ROWS = (32, 4), 16


def infer(network: Network, image: Array) -> Array:
    layers, packed, starts = _packed(network)
    on_device = cupy.asarray(packed)
    kept: dict[int, Array] = {}
    for index, (layer, start) in enumerate(zip(layers, starts, strict=False)):
        if layer.join >= 0:
            image = _joined(image, kept.pop(layer.join))
        image = _convolve(image, layer, on_device[start:])
        if any(later.join == index for later in layers):
            kept[index] = image
    return image


def _convolve(image: Array, layer: Layer, packed: Array) -> Array:
    (height, width, channels), (count, _, side, _) = image.shape, layer.weights.shape
    groups = -(-count // _GROUP)
    rows, columns = height // layer.stride, width // layer.stride
    out = cupy.empty((rows, columns, groups * _GROUP), np.uint8)
    grid = -(-columns // _BLOCK[0]), -(-rows // _TILE_ROWS), groups
    sizes = map(np.int32, (height, width, channels // 4))
    kernel = f"convolve_{side}_by_{layer.stride}"
    launch("network", kernel, grid, _BLOCK, image.view(np.uint32), *sizes, packed, out.view("u4"))
    return cupy.ascontiguousarray(out[:, :, :count])


def _joined(coarse: Array, fine: Array) -> Array:
    height, width, channels = coarse.shape
    spread = coarse.reshape(height, width, 2, 2, channels // 4).transpose(0, 2, 1, 3, 4)
    return cupy.concatenate([spread.reshape(2 * height, 2 * width, -1), fine], axis=2)


@cache
def _packed(network: Network) -> tuple[list[Layer], np.ndarray, list[int]]:
    """The layers, their numbers as one upload, and where each layer's begin."""
    layers = network.layers()
    parts = [_pack(layer) for layer in layers]
    return layers, np.concatenate(parts), np.cumsum([0, *map(len, parts)]).tolist()


def _pack(layer: Layer) -> np.ndarray:
    """For each group of outputs: biases, shifts, then weights by input word, tap and output."""
    count, channels, side, _ = layer.weights.shape
    spare = -count % _GROUP
    weights = np.pad(layer.weights, ((0, spare), (0, 0), (0, 0), (0, 0)))
    # The kernel multiplies signed bytes, so it takes 128 from every input; the bias gives it back.
    bias = np.pad(layer.bias, (0, spare)) + 128 * weights.sum(axis=(1, 2, 3))
    words = weights.reshape(-1, _GROUP, channels // 4, 4, side * side).transpose(0, 2, 4, 1, 3)
    parts = bias, np.pad(layer.shift, (0, spare)), np.ascontiguousarray(words).view("<i4")
    return np.hstack([part.reshape(len(words), -1) for part in parts]).astype(np.int32).ravel()
