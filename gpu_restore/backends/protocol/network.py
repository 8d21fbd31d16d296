"""Small convolutional networks in whole numbers, which give the same bits on every backend.

A layer's bytes are `(sum of weights * input bytes + bias) / 2**shift`, rounded half to even and
cut to 0..255, with zeros beyond the image. Images have their channels last.
"""

from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from gpu_restore.backends.protocol import Array


class Layer(NamedTuple):
    weights: np.ndarray  # int8 [out, in, side, side], with a side of 1 or 3
    bias: np.ndarray
    shift: np.ndarray
    stride: int  # 1 or 2
    # Unless -1: the quarters of each input pixel's channels first become 2 x 2 pixels, in reading
    # order, and the output of the layer with this index is appended.
    join: int


class Network(NamedTuple):
    """One of the networks in a file of arrays. The same network lies beside it as an ONNX graph."""

    file: Path
    name: str

    @property
    def graph(self) -> Path:
        return self.file.with_name(f"{self.name}.onnx")

    def layers(self) -> list[Layer]:
        with np.load(self.file) as arrays:
            strides, joins = (arrays[f"{self.name}.{key}"].tolist() for key in ("strides", "joins"))
            layers = []
            for i, (stride, join) in enumerate(zip(strides, joins, strict=True)):
                stored = (arrays[f"{self.name}.{i}.{key}"] for key in ("weights", "bias", "shift"))
                layers.append(Layer._make((*stored, stride, join)))
        return layers


class NetworkOps(Protocol):
    def infer(self, network: Network, image: Array) -> Array:
        """The last layer's bytes. The sides of `image` are multiples of all strides together."""
