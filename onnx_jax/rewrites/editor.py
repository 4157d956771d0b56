"""What a rewrite uses to look at a graph and to add nodes to it."""

import itertools
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from onnx_jax import limits
from onnx_jax.calls import Inference, call
from onnx_jax.graph import Node, needed_for
from onnx_jax.ops.registry import Operator, find
from onnx_jax.ops.values import is_small
from onnx_jax.specs import StaticGraph, TensorSpec, spec_of

_NEWEST = 2**31

PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
"""The kinds of node that multiply their first input by weights."""

Rule = Callable[["Editor", Node], bool]
"""Adds nodes that give all the node's outputs and returns True, or returns False to keep it."""


def kind(node: Node) -> str:
    """The name of the standard operator whose present-day meaning the node has, or else ""."""
    aligns_by_axis = "broadcast" in node.attributes and "axis" in node.attributes
    return "" if aligns_by_axis else kind_in("", node)


def kind_in(domain: str, node: Node) -> str:
    """The name of our own operator of that domain, if the node is one, or else ""."""
    is_ours = node.domain == domain and node.linked is find(domain, node.op_type, node.version)
    return node.op_type if is_ours else ""


def is_layer(node: Node) -> bool:
    """Whether the node is a product or a convolution, quantised ones included."""
    return node.operator.channels_last or kind(node) in PRODUCTS


def argument(node: Node, parameter: str, known: Mapping[str, np.ndarray]) -> Any:
    """An attribute, or the known input that it became in later versions, or else None."""
    for position, name in enumerate(node.inputs):
        if name and node.operator.input_name(position) == parameter:
            return known.get(name)
    return node.attributes.get(parameter)


def is_added(node: Node) -> bool:
    """Whether a rewrite made the node."""
    return node.version == _NEWEST


class Editor:
    def __init__(self, graph: StaticGraph) -> None:
        self.graph = replace(
            graph, specs=dict(graph.specs), known=dict(graph.known), fixed=set(graph.fixed)
        )
        self._infer = Inference()
        self._numbers = itertools.count()
        self._nodes: list[Node] = []
        self._producers: dict[str, Node] = {}
        self._readers: Counter[str] = Counter()
        self._label = ""

    def apply(self, rule: Rule) -> None:
        """Offers each node to the rule, in order, and then drops what nothing reads any more."""
        graph = self.graph
        self._nodes, self._producers = [], {}
        self._readers = Counter(name for node in graph.nodes for name in node.reads)
        self._readers.update(graph.outputs)
        for node in graph.nodes:
            self._label = node.name or next(filter(None, node.outputs))
            if not rule(self, node):
                self._append(node)
        graph.nodes = needed_for(graph.outputs, self._nodes, graph.known)

    def spec(self, name: str) -> TensorSpec:
        return self.graph.specs[name]

    def producer(self, name: str) -> Node | None:
        return self._producers.get(name)

    def source(self, name: str, *kinds: str) -> Node | None:
        """The node that makes the value, if it is of one of these kinds."""
        node = self._producers.get(name)
        return node if node and kind(node) in kinds else None

    def private_source(self, name: str, *kinds: str) -> Node | None:
        """The same, but only if a single node reads the value, so that replacing it saves work."""
        return self.source(name, *kinds) if self._readers[name] <= 1 else None

    def is_fixed(self, *names: str) -> bool:
        return all(name in self.graph.fixed for name in names if name)

    def number(self, name: str) -> float | None:
        """The value, if it is one known number."""
        value = self.graph.known.get(name)
        is_number = value is not None and value.size == 1 and value.dtype != object
        return float(value.item()) if is_number else None  # type: ignore[union-attr]

    def argument(self, node: Node, parameter: str) -> Any:
        return argument(node, parameter, self.graph.known)

    def constant(self, value: Any) -> str:
        name = self.fresh_name()
        self._set_known(name, np.asarray(value))
        return name

    def fresh_name(self) -> str:
        return f"#{next(self._numbers)}"

    def add(self, what: str | Operator, *inputs: str, output: str = "", **attributes: Any) -> str:
        """Adds a node with one output: the newest version of an operator, or a rewrite's own."""
        operator = find("", what, _NEWEST) if isinstance(what, str) else what
        op_type = what if isinstance(what, str) else what.function.__name__
        outputs = (output or self.fresh_name(),)
        self.add_node(
            Node(op_type, inputs, outputs, attributes, self._label, "", _NEWEST, linked=operator)
        )
        return outputs[0]

    def add_node(self, node: Node) -> None:
        graph = self.graph
        for name, result in self._infer(node, graph).items():
            assert graph.specs.setdefault(name, result.spec) == result.spec, f"{node.label} changed"
            if self.is_fixed(*node.inputs) and not node.operator.random:
                graph.fixed.add(name)
        if self._can_fold(node):
            [(output, value)] = call(node, graph.known, traced=False).items()
            self._set_known(output, np.asarray(value, self.spec(output).dtype))
        self._append(node)

    def _can_fold(self, node: Node) -> bool:
        inputs = (self.graph.known.get(name) for name in node.reads)
        plain = all(x is not None and x.dtype != object for x in inputs)
        if not (plain and node.operator.folds and len(node.outputs) == 1):
            return False
        return is_small(self.spec(node.outputs[0]).shape, limits.KNOWN_SIZE)

    def _append(self, node: Node) -> None:
        self._nodes.append(node)
        self._producers.update(dict.fromkeys(node.outputs, node))

    def _set_known(self, name: str, value: np.ndarray) -> None:
        self.graph.known[name], self.graph.specs[name] = value, spec_of(value)
        self.graph.fixed.add(name)
