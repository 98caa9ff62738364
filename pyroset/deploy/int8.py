"""The encoder's matrix products in 8-bit integers, such that no image affects another.

ONNX Runtime's dynamic quantisation takes one scale for a whole batch. MatMulNBits takes one for each block of a row.
"""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from pyroset.base.errors import PyrosetError
from pyroset.deploy.onnx_graph import ENCODER_PREFIX

_DOMAIN, _BLOCK, _IN_INT8 = "com.microsoft", 32, 4


def quantise_encoder(model: onnx.ModelProto) -> None:
    graph = model.graph
    weights = {x.name: x for x in graph.initializer if len(x.dims) == 2}
    products = [x for x in graph.node if x.op_type == "MatMul" and x.name.startswith(ENCODER_PREFIX)]
    if not (products := [x for x in products if x.input[1] in weights]):
        raise PyrosetError("int8 is for transformers, and this encoder has none of their layers")
    for node in products:
        matrix = numpy_helper.to_array(weights[node.input[1]])
        names = f"{node.name}.codes", f"{node.name}.scales"
        graph.initializer.extend(map(numpy_helper.from_array, _in_blocks(matrix), names))
        sizes = {"K": matrix.shape[0], "N": matrix.shape[1], "bits": 8, "block_size": _BLOCK}
        inputs = [node.input[0], *names]
        node.CopyFrom(
            helper.make_node(
                "MatMulNBits", inputs, node.output, node.name, domain=_DOMAIN, accuracy_level=_IN_INT8, **sizes
            )
        )
    for name in set(weights) - {name for node in graph.node for name in node.input}:
        graph.initializer.remove(weights[name])
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def _in_blocks(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[K, N] to codes [N, blocks, _BLOCK] about 128, and a scale [N, blocks] for each block."""
    blocks = np.pad(matrix.T, ((0, 0), (0, -len(matrix) % _BLOCK))).reshape(matrix.shape[1], -1, _BLOCK)
    scales = np.abs(blocks).max(2).clip(1e-12) / 127
    return (np.rint(blocks / scales[..., None]) + 128).astype(np.uint8), scales
