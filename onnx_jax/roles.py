"""Tells trainable weights and running statistics from structural constants, by their uses."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from onnx_jax.files.model_file import ModelFile
from onnx_jax.graph import Graph, Node
from onnx_jax.ops.values import is_float, is_known

_ALL = range(2**31)
_STRUCTURAL = (
    {
        "Pow": [1],
        "Clip": [1, 2],
        "Pad": [1, 2],
        "Dropout": [1],
        "OneHot": [0, 1, 2],
        "CastLike": [1],
        "Resize": [1, 2],
        "STFT": [2],
        "RotaryEmbedding": [1, 2, 3],
        "GroupQueryAttention": [7, 8],
        "MatMulNBits": [2, 3],
        "FakeQuantize": [1, 2, 3, 4],
        "QuantizeLinear": [1, 2],
        "DequantizeLinear": [0, 1, 2],
    }
    | dict.fromkeys(["Shape", "Size", "Equal", "Less", "Greater", "LessOrEqual"], _ALL)
    | dict.fromkeys(
        ["GreaterOrEqual", "Range", "NonMaxSuppression", "QLinearConv", "QLinearMatMul"], _ALL
    )
)
"""Input positions that configure an operator."""

_MOVES = {"Identity", "Cast", "CastLike", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Expand"}
"""The role of these operators' first input is that of their output."""

_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "RNN", "GRU", "LSTM"}
"""A single number is a weight of these, or of a normalisation. Elsewhere it is part of a formula."""


class Roles(NamedTuple):
    params: tuple[str, ...]
    state: tuple[str, ...]

    def without(self, names: Container[str]) -> "Roles":
        return Roles(*(tuple(name for name in role if name not in names) for role in self))


def untie(graph: Graph, file: ModelFile, tensors: dict[str, Any]) -> tuple[Graph, dict[str, str]]:
    """Makes each Identity of an initializer a tensor of its own, and says which it started from.

    Torch writes weights that merely start equal as one initializer and Identity nodes.
    """
    origins: dict[str, str] = {}

    def visit(node: Node) -> Iterator[Node]:
        source = node.inputs[0] if (node.domain, node.op_type) == ("", "Identity") else ""
        if source in file.initializers and source not in file.inputs and is_float(tensors[source]):
            origins[node.outputs[0]] = source
            tensors[node.outputs[0]] = tensors[source]
        else:
            yield node

    return graph.map_nodes(visit), origins


def find_roles(graph: Graph, file: ModelFile, tensors: Mapping[str, Any]) -> Roles:
    readers: defaultdict[str, list[tuple[Node, int]]] = defaultdict(list)
    producers = {}
    for node in graph.walk():
        producers.update(dict.fromkeys(node.outputs, node.op_type))
        for position, name in enumerate(node.inputs):
            readers[name].append((node, position))

    def uses(name: str) -> Iterator[tuple[Node, int]]:
        names = [name]
        while names:
            for node, position in readers[names.pop()]:
                if node.op_type in _MOVES and position == 0:
                    names.append(node.outputs[0])
                else:
                    yield node, position

    def learns(tensor: Any, node: Node, position: int) -> bool:
        is_bias = node.op_type == "Add" and any(producers.get(n) in _LAYERS for n in node.inputs)
        in_layer = node.op_type in _LAYERS or "Norm" in node.op_type or (is_bias and tensor.ndim)
        return bool(in_layer or tensor.size > 1) and position not in _STRUCTURAL.get(
            node.op_type, ()
        )

    params, state = [], []
    for name, tensor in tensors.items():
        if not is_float(tensor) or tensor.dtype.itemsize < 2 or name in file.literals:
            continue
        if tensor.size == 0 or (is_known(tensor) and not np.isfinite(tensor).all()):
            continue
        used = list(uses(name))
        if any(node.operator.input_name(at) in node.operator.static for node, at in used):
            continue
        if used and all(node.op_type == "BatchNormalization" and at > 2 for node, at in used):
            state.append(name)
        elif any(learns(tensor, node, position) for node, position in used):
            params.append(name)
    return Roles(tuple(params), tuple(state))
