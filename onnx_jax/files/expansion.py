"""Measures what inlining a model's functions would make, without making it.

Thirty functions that each call the next twice fit in a kilobyte and stand for a billion nodes.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto

from onnx_jax import limits
from onnx_jax.errors import ModelError
from onnx_jax.files.names import FunctionKey, called
from onnx_jax.graph import Graph

Size = Counter[int | str]
"""Nodes, bytes, and under an attribute's name the number of copies of the caller's value."""

_NODES, _BYTES = 0, 1


def check_expansion(graph: GraphProto, functions: Mapping[FunctionKey, FunctionProto]) -> None:
    if not functions:
        return
    written = _Measure({})
    size = _Measure(functions).of_nodes(graph.node)
    for nodes in (graph.node, *(function.node for function in functions.values())):
        size.subtract(written.of_nodes(nodes))
    for key, unit, name in ((_NODES, "nodes", "INLINED_NODES"), (_BYTES, "bytes", "INLINED_BYTES")):
        if size[key] > (limit := getattr(limits, name)):
            raise ModelError(
                f"the model's functions expand to {size[key]:,} more {unit}; "
                f"limits.{name} is {limit:,}."
            )


def check_depth(depth: int) -> None:
    if depth > limits.NESTING_DEPTH:
        raise ModelError(
            f"graphs and functions nest too deep; limits.NESTING_DEPTH is {limits.NESTING_DEPTH}."
        )


def check_loop_depth(graph: Graph, loops: int = 0) -> None:
    if loops > limits.LOOP_DEPTH:
        raise ModelError(f"loops nest too deep; limits.LOOP_DEPTH is {limits.LOOP_DEPTH}.")
    for node in graph.nodes:
        for body in node.subgraphs.values():
            check_loop_depth(body, loops + (node.op_type == "Loop"))


class _Measure:
    def __init__(self, functions: Mapping[FunctionKey, FunctionProto]) -> None:
        self._functions = functions
        self._bodies: dict[FunctionKey, tuple[Size, dict[str, Size]]] = {}
        self._open: list[FunctionKey] = []

    def of_nodes(self, nodes: Iterable[NodeProto], depth: int = 1) -> Size:
        check_depth(depth)
        size = Size()
        for node in nodes:
            size.update({_NODES: 1, _BYTES: _of_names([*node.input, *node.output])})
            given = self._of_attributes(node.attribute, depth)
            if called(node) in self._functions:
                body, defaults = self._of_function(called(node), depth)
                for key, count in body.items():
                    if key in (_NODES, _BYTES):
                        size[key] += count
                    else:  # A reference may turn out to be absent, so the default counts too.
                        argument = given.get(key, Size()) | defaults.get(key, Size())  # type: ignore[arg-type]
                        size.update({each: n * count for each, n in argument.items()})
            else:
                for attribute in given.values():
                    size.update(attribute)
        return size

    def _of_function(self, key: FunctionKey, depth: int) -> tuple[Size, dict[str, Size]]:
        function = self._functions[key]
        if key in self._open:
            raise ModelError(f"function {function.name!r} is recursive.")
        if key not in self._bodies:
            self._open.append(key)
            body = self.of_nodes(function.node, depth + 1)
            defaults = self._of_attributes(function.attribute_proto, depth + 1)
            body[_NODES] += len(function.output)
            body[_BYTES] += _of_names([*function.input, *defaults, *function.opset_import])
            self._bodies[self._open.pop()] = body, defaults
        return self._bodies[key]

    def _of_attributes(self, attributes: Iterable[AttributeProto], depth: int) -> dict[str, Size]:
        return {each.name: self._of_attribute(each, depth) for each in attributes}

    def _of_attribute(self, attribute: AttributeProto, depth: int) -> Size:
        if attribute.ref_attr_name:
            return Size({attribute.ref_attr_name: 1})
        if attribute.type not in (AttributeProto.GRAPH, AttributeProto.GRAPHS):
            return Size({_BYTES: attribute.ByteSize()})
        size = Size()
        for graph in (attribute.g, *attribute.graphs):
            parts = (*graph.initializer, *graph.sparse_initializer, *graph.input, *graph.output)
            size.update(self.of_nodes(graph.node, depth + 1))
            size[_BYTES] += _of_names(parts) + sum(part.ByteSize() for part in parts)
        return size


def _of_names(names: Iterable[object]) -> int:
    """A name counts as the pointer that stands for it."""
    return 8 * len(list(names))
