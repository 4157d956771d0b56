"""Tells trainable weights and running statistics from structural constants, by their uses."""

from collections import defaultdict
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from onnx_jax.graph import Graph, Node
from onnx_jax.ops.values import is_float

Use = tuple[Node, int]
"""A node, and the position among its inputs."""

_ALL = range(2**31)
_STRUCTURAL: dict[str, Container[int]] = {
    "BatchNormalization": [3, 4],
    "CastLike": [1],
    "Clip": [1, 2],
    "DequantizeLinear": [1, 2],
    "Dropout": [1],
    "DynamicQuantizeLSTM": [8, 10],
    "DynamicQuantizeMatMul": [2],
    "MatMulIntegerToFloat": [2, 3],
    "QAttention": [3, 4],
    "FakeQuantize": [1, 2, 3, 4],
    "GatherBlockQuantized": [2, 3],
    "GroupQueryAttention": [7, 8],
    "MatMulBnb4": [2],
    "MatMulNBits": [2, 3],
    "NegativeLogLikelihoodLoss": [2],
    "Pad": [1, 2],
    "Pow": [1],
    "QuantizeLinear": [1, 2],
    "Resize": [1, 2],
    "RotaryEmbedding": [1, 2, 3],
    "STFT": [2],
    "SoftmaxCrossEntropyLoss": [2],
    "Upsample": [1],
    **dict.fromkeys(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"], _ALL),
    **dict.fromkeys(["Shape", "Size", "Range", "OneHot", "NonMaxSuppression"], _ALL),
}
"""Input positions that configure an operator. So do all the floats of a QLinear operator."""

CONVERSIONS = frozenset({"Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze"})
"""These keep the elements of their first input, in order."""

_KEEP_SIZE = CONVERSIONS | {"Transpose"}
_MOVES = _KEEP_SIZE | {"Expand", "Tile", "Concat"}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "RNN", "GRU", "LSTM"}


class Roles(NamedTuple):
    params: tuple[str, ...]
    state: tuple[str, ...]

    def without(self, names: Container[str]) -> "Roles":
        return Roles(*(tuple(name for name in role if name not in names) for role in self))


def find_roles(graph: Graph, tensors: Mapping[str, Any], trained: Mapping[str, bool]) -> Roles:
    """`trained` is the exporter's word, where it has given it."""
    flow = _Flow(graph)
    params, state = [], []
    for name, tensor in tensors.items():
        if not is_float(tensor) or tensor.dtype.itemsize < 2 or tensor.size == 0:
            continue
        readers = flow.uses(name, CONVERSIONS)
        if readers and all(n.op_type == "BatchNormalization" and at > 2 for n, at in readers):
            state.append(name)
        elif flow.learns(name, tensor, trained.get(name)):
            params.append(name)
    return Roles(tuple(params), tuple(state))


class _Flow:
    def __init__(self, graph: Graph) -> None:
        self.inputs = set(graph.inputs)
        self.readers: defaultdict[str, list[Use]] = defaultdict(list)
        self.producers: dict[str, Node] = {}
        self.data = set(graph.inputs)  # What depends on the inputs' elements, not just on shapes.
        self.results = set(graph.outputs)
        for node in graph.walk():
            self.producers.update(dict.fromkeys(node.outputs, node))
            for position, name in enumerate(node.inputs):
                self.readers[name].append((node, position))
            for inner in node.subgraphs.values():
                self.data.update(inner.inputs)
                self.results.update(inner.outputs)
            reads_data = not self.data.isdisjoint(node.inputs[: _data_inputs(node)])
            if reads_data or node.subgraphs or (node.operator.random and not node.inputs):
                self.data.update(filter(None, node.outputs))
        self.effective = self._effective(list(graph.walk()))

    def _effective(self, nodes: list[Node]) -> set[str]:
        """The values that reach data or a result, other than to configure an operator."""
        effective = self.data | self.results
        for node in reversed(nodes):
            if not effective.isdisjoint(node.outputs):
                effective.update(n for at, n in enumerate(node.inputs) if not _configures(node, at))
        return effective

    def uses(self, name: str, through: Container[str]) -> list[Use]:
        """The readers of a value, where one of the kinds `through` stands for its own readers."""
        uses, pending, seen = [], [name], {name}
        while pending:
            for node, position in self.readers[pending.pop()]:
                if node.op_type not in through or (position and node.op_type != "Concat"):
                    uses.append((node, position))
                elif node.outputs[0] not in seen:
                    seen.add(node.outputs[0])
                    pending.append(node.outputs[0])
        return uses

    def learns(self, name: str, tensor: Any, trained: bool | None) -> bool:
        uses = self.uses(name, _MOVES)
        if trained is False or name not in self.effective or any(_is_static(*use) for use in uses):
            return False
        nodes = [node for node, position in uses if not _configures(node, position)]
        is_vector = tensor.size == max(tensor.shape, default=1)
        if is_vector and nodes and all(map(self.is_formula, nodes)):
            return False
        # A single number that is spread out on its way is a fill, such as a zero initial state.
        direct = self.uses(name, _KEEP_SIZE) if tensor.size == 1 else uses
        if any(_is_layer(node) and not _configures(node, position) for node, position in direct):
            return True
        if tensor.size == 1:  # An epsilon, a factor or a threshold, unless there is a sign.
            return bool(trained or (tensor.ndim and any(map(self.adds_bias, nodes))))
        return not _is_mask(tensor)

    def is_formula(self, node: Node) -> bool:
        """Whether the node's constant is a fixed vector of a well-known formula."""
        followers = {reader.op_type for reader, _ in self.uses(node.outputs[0], _MOVES)}
        source = self.producers.get(node.inputs[0])
        is_frequency = followers == {"Sin", "Cos"}
        is_input_mean = followers == {"Div"} and self.centres_input(node)
        is_input_deviation = node.op_type == "Div" and self.centres_input(source)
        dequantizes = node.op_type == "Mul" and any(map(self.is_integer_product, node.inputs))
        return is_frequency or is_input_mean or is_input_deviation or dequantizes

    def centres_input(self, node: Node | None) -> bool:
        return node is not None and node.op_type == "Sub" and node.inputs[0] in self.inputs

    def is_integer_product(self, name: str) -> bool:
        """Whether the value is such a product, or the scale that its input was quantised by."""
        node = self.producers.get(name)
        if node and node.op_type == "Cast":
            node = self.producers.get(node.inputs[0])
        kinds = ("DynamicQuantizeLinear", "MatMulInteger", "ConvInteger")
        return node is not None and node.op_type in kinds

    def adds_bias(self, node: Node) -> bool:
        """Whether it is the only reader of a layer that has weights but no bias of its own."""
        layers = (self.producers.get(name) for name in node.inputs if len(self.readers[name]) == 1)
        return node.op_type == "Add" and any(
            layer.op_type in _LAYERS
            and len(layer.inputs) == 2
            and not self.data.issuperset(layer.inputs)
            for layer in filter(None, layers)
        )


def _data_inputs(node: Node) -> int | None:
    """How many of the inputs a node takes elements from, if not from all."""
    return {"Shape": 0, "Size": 0, "CastLike": 1}.get(node.op_type)


def _is_layer(node: Node) -> bool:
    return node.op_type in _LAYERS or "Norm" in node.op_type


def _is_static(node: Node, position: int) -> bool:
    return node.operator.input_name(position) in node.operator.static


def _configures(node: Node, position: int) -> bool:
    listed = position in _STRUCTURAL.get(node.op_type, ())
    return listed or node.op_type.startswith(("QLinear", "QGemm")) or _is_static(node, position)


def _is_mask(tensor: Any) -> bool:
    """Whether it holds an infinity, or a number that stands for one."""
    array = np.asarray(tensor)
    huge = min(float(ml_dtypes.finfo(array.dtype).max), 1e9)
    return not -huge < float(array.min()) <= float(array.max()) < huge
