"""Both backends' networks against SciPy's correlation, bit for bit."""

import numpy as np
import pytest
from scipy import signal

from gpu_restore.backends.protocol.network import Network
from gpu_restore.cells.networks import OUTLINES, SIZES


def expected(network, image):
    outputs = []
    for layer in network.layers():
        if layer.join >= 0:
            spread = np.empty((*outputs[layer.join].shape[:2], image.shape[2] // 4))
            for k, quarter in enumerate(np.split(image, 4, axis=2)):
                spread[k // 2 :: 2, k % 2 :: 2] = quarter
            image = np.dstack([spread, outputs[layer.join]])
        rim = layer.weights.shape[-1] // 2
        padded = np.pad(image.astype(float), ((rim, rim), (rim, rim), (0, 0)))
        kernels = layer.weights.transpose(0, 2, 3, 1).astype(float)
        sums = np.dstack([signal.correlate(padded, k, "valid", "direct") for k in kernels])
        sums = sums[:: layer.stride, :: layer.stride] + layer.bias
        image = np.rint(sums / 2.0**layer.shift).clip(0, 255)
        outputs.append(image)
    return image


def inferred(backend, network, image):
    return backend.device.to_host(backend.network.infer(network, backend.device.to_device(image)))


@pytest.mark.parametrize("network", [OUTLINES, SIZES], ids=lambda network: network.name)
@pytest.mark.parametrize("shape", [(4, 4), (36, 68)])
def test_the_shipped_networks(backend, network, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 4), np.uint8)
    assert np.array_equal(inferred(backend, network, image), expected(network, image))


def test_extreme_weights_neither_saturate_nor_round_differently(backend, tmp_path):
    rng, arrays = np.random.default_rng(0), {"n.strides": [1, 2, 1, 1], "n.joins": [-1, -1, 0, -1]}
    for i, (count, channels, side) in enumerate([(20, 4, 3), (48, 20, 3), (16, 32, 1), (9, 16, 3)]):
        arrays[f"n.{i}.weights"] = rng.choice(np.int8([-63, 63, 1]), (count, channels, side, side))
        arrays[f"n.{i}.bias"] = rng.integers(-999, 999, count, np.int32)
        arrays[f"n.{i}.shift"] = rng.integers(0, 11, count, np.uint8)
    np.savez(tmp_path / "n.npz", **arrays)
    network = Network(tmp_path / "n.npz", "n")
    if backend.name == "numpy":  # a GPU node may lack `onnx`, which writes the CPU's graph
        pytest.importorskip("training.graphs").write_graph(network)
    image = rng.choice(np.uint8([0, 255, 3]), (38, 70, 4))
    assert np.array_equal(inferred(backend, network, image), expected(network, image))
