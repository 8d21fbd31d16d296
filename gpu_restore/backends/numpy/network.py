"""The networks on the CPU, by ONNX Runtime's 8-bit kernels."""

from functools import cache

import numpy as np
import onnxruntime

from gpu_restore.backends.protocol.network import Network


def infer(network: Network, image: np.ndarray) -> np.ndarray:
    return _session(network).run(None, {"image": image[None]})[0][0]


@cache
def _session(network: Network) -> onnxruntime.InferenceSession:
    # For a program that loaded ONNX Runtime before this package could switch its telemetry off.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # tiles already run side by side, and share the session
    # Tiles come in many shapes, and memory that was set aside for each would add up.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(network.graph, options, ["CPUExecutionProvider"])
