"""Write the integer networks as ONNX graphs, which is the form that the CPU backend runs."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gpu_restore.backends.protocol.network import Layer, Network


class _Graph:
    """Every step gives the name of its result."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def step(self, kind: str, *inputs: str | np.ndarray | np.generic, **attributes: object) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"step{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, array: np.ndarray | np.generic) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(array), name))
        return name


def write_graph(network: Network) -> None:
    graph, layers = _Graph(), network.layers()
    image, outputs = "image", []
    for index, layer in enumerate(layers):
        if layer.join >= 0:
            image = _joined(graph, image, len(layers[index - 1].bias), outputs[layer.join])
        image = (_convolved if index else _convolved_in_pairs)(graph, image, layer)
        outputs.append(image)
    ends = (
        [helper.make_tensor_value_info(name, TensorProto.UINT8, [1, None, None, channels])]
        for name, channels in (("image", layers[0].weights.shape[1]), (image, len(layers[-1].bias)))
    )
    whole = helper.make_graph(graph.nodes, network.name, *ends, graph.constants)
    model = helper.make_model(whole, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.checker.check_model(model)
    onnx.save(model, network.graph)


def _convolved(graph: _Graph, image: str, layer: Layer) -> str:
    """ONNX wants channels first. The runtime wants them last, and drops the transpositions."""
    plain = np.float32(1), np.uint8(0)  # the scale and the zero point of the bytes
    scales = np.float32(0.5) ** layer.shift.astype(np.float32)
    made = graph.step(
        "QLinearConv",
        graph.step("Transpose", image, perm=[0, 3, 1, 2]),
        *(*plain, layer.weights, scales, np.int8(0), *plain, layer.bias),
        strides=[layer.stride] * 2,
        pads=[(side - 1) // 2 for side in layer.weights.shape[2:]] * 2,
    )
    return graph.step("Transpose", made, perm=[0, 2, 3, 1])


def _convolved_in_pairs(graph: _Graph, image: str, layer: Layer) -> str:
    """The same bytes, with each two neighbouring pixels taken as one that has twice the channels.

    The runtime's fast kernels need eight channels, and the first layer has four.
    """
    count, channels, _, _ = layer.weights.shape
    weights = np.zeros((2, count, channels, 3, 4), np.int8)
    weights[0, ..., :3] = weights[1, ..., 1:] = layer.weights
    weights = weights.reshape(2 * count, channels, 3, 2, 2).transpose(0, 4, 1, 2, 3)
    paired = layer._replace(
        weights=weights.reshape(2 * count, 2 * channels, 3, 2),
        bias=np.tile(layer.bias, 2),
        shift=np.tile(layer.shift, 2),
    )
    # With a black pixel at each end of a row, the four that a pair depends on are two pairs.
    rows = graph.step("Reshape", image, np.array([0, 0, -1]))
    rows = graph.step("Pad", rows, np.array([0, 0, channels] * 2))
    pairs = graph.step("Reshape", rows, np.array([0, 0, -1, 2 * channels]))
    return graph.step("Reshape", _convolved(graph, pairs, paired), np.array([0, 0, -1, count]))


def _joined(graph: _Graph, coarse: str, channels: int, fine: str) -> str:
    # In a new shape, 0 keeps that side's length.
    halves = graph.step("Reshape", coarse, np.array([0, 0, 0, 2, channels // 2]))
    rows = graph.step("Transpose", halves, perm=[0, 1, 3, 2, 4])
    sides = graph.step("Shape", fine, end=3)
    spread = graph.step("Reshape", rows, graph.step("Concat", sides, np.array([-1]), axis=0))
    return graph.step("Concat", spread, fine, axis=3)
