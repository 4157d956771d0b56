"""From protobuf to `Graph`: names made unique, functions inlined, stored tensors set aside."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from onnx_jax import limits
from onnx_jax.errors import ModelError
from onnx_jax.files.declarations import read_type
from onnx_jax.files.ordering import in_execution_order
from onnx_jax.files.schemas import find_schema
from onnx_jax.files.tensors import StoredTensor, read_tensor
from onnx_jax.graph import Graph, Node

_LITERAL_TYPES: dict[str, Any] = {"float": np.float32, "int": np.int64, "string": object}


@dataclass(frozen=True)
class _Scope:
    """What the nodes of one graph or function body can refer to."""

    opsets: Mapping[str, int]
    names: ChainMap[str, str] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    calls: tuple[tuple[str, str, str], ...] = ()
    depth: int = 0


class Parser:
    """Parses one model. The same message always gives the same names."""

    def __init__(self, model: onnx.ModelProto, folder: Path | None) -> None:
        self.tensors: dict[str, StoredTensor] = {}
        """Initializers and the values of Constant nodes, as parts of the message."""
        self.initializers: set[str] = set()
        self.literals: set[str] = set()
        """Constants with no tensor of their own in the message, so that `save` can't set them."""
        self._folder = folder
        self._functions = {(_domain(f.domain), f.name, f.overload): f for f in model.functions}
        self._uses: dict[str, int] = {}
        self._node_count = 0
        opsets = _opsets(model.opset_import) or {"": 1}
        self.graph = self._graph(model.graph, _Scope(opsets))

    def _graph(self, proto: onnx.GraphProto, outer: _Scope) -> Graph:
        scope = replace(outer, names=outer.names.new_child(), depth=outer.depth + 1)
        stored: dict[str, StoredTensor] = {tensor.name: tensor for tensor in proto.initializer}
        stored.update({tensor.values.name: tensor for tensor in proto.sparse_initializer})
        for name, tensor in stored.items():
            self._store(self._define(name, scope), tensor, scope)
            self.initializers.add(scope.names[name])
        inputs = [self._define(each.name, scope) for each in proto.input if each.name not in stored]
        nodes = in_execution_order(self._nodes(proto.node, scope))
        outputs = [self._resolve(each.name, scope, "the graph's output") for each in proto.output]
        types = tuple(read_type(each.name, each.type) for each in proto.output)
        return Graph(nodes, tuple(inputs), tuple(outputs), types)

    def _nodes(self, protos: Iterable[onnx.NodeProto], scope: _Scope) -> list[Node]:
        if scope.depth > limits.NESTING_DEPTH:
            raise ModelError(f"subgraphs and functions nest deeper than {limits.NESTING_DEPTH}.")
        # All outputs are defined first, because a file may list its nodes in any order.
        for name in (name for proto in protos for name in proto.output if name):
            self._define(name, scope)
        return [node for proto in protos for node in self._node(proto, scope)]

    def _node(self, proto: onnx.NodeProto, scope: _Scope) -> list[Node]:
        self._node_count += 1
        if self._node_count > limits.NODES:
            raise ModelError(f"the model expands to more than {limits.NODES:,} nodes.")
        domain, reader = _domain(proto.domain), f"an input of node {proto.name or proto.op_type!r}"
        inputs = [name and self._resolve(name, scope, reader) for name in proto.input]
        outputs = tuple(name and scope.names[name] for name in proto.output)
        attributes = _attributes(proto, scope)
        opset = scope.opsets.get(domain, 1)
        schema = find_schema(domain, proto.op_type, opset)
        function = (domain, proto.op_type, proto.overload)
        if function in self._functions and not schema:
            return self._inline(function, inputs, outputs, attributes, scope)

        node = Node(proto.op_type, tuple(inputs), outputs, {}, proto.name, domain, opset)
        if schema:
            node = replace(node, version=schema.version, type_rules=schema.type_rules)
            schema.check(node, attributes)
            if (domain, node.op_type) == ("", "Constant"):
                self._constant(node, attributes, scope)
                return []
            node = replace(node, defaulted=frozenset(schema.defaults.keys() - attributes.keys()))
            attributes = {**schema.defaults, **attributes}
            attributes.pop("consumed_inputs", None)  # An early hint about memory, with no effect.
        values = {name: self._value(each, scope) for name, each in attributes.items()}
        return [replace(node, attributes=values)]

    def _inline(
        self,
        key: tuple[str, str, str],
        inputs: list[str],
        outputs: tuple[str, ...],
        arguments: dict[str, AttributeProto],
        caller: _Scope,
    ) -> list[Node]:
        function = self._functions[key]
        if key in caller.calls:
            raise ModelError(f"function {function.name!r} is recursive.")
        if len(inputs) > len(function.input) or len(outputs) > len(function.output):
            raise ModelError(
                f"a call of function {function.name!r} has too many inputs or outputs."
            )
        given = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs))
        scope = _Scope(
            opsets={**caller.opsets, **_opsets(function.opset_import)},
            names=ChainMap(given, *caller.names.maps),
            arguments={each.name: each for each in function.attribute_proto} | arguments,
            calls=(*caller.calls, key),
            depth=caller.depth + 1,
        )
        nodes = self._nodes(function.node, scope)
        for inner, outer in zip(function.output, outputs):
            result = self._resolve(inner, scope, f"the output of function {function.name!r}")
            nodes.append(Node("Identity", (result,), (outer,)))
        return nodes

    def _constant(self, node: Node, attributes: dict[str, AttributeProto], scope: _Scope) -> None:
        if len(attributes) != 1:
            raise ModelError(f"{node.label} must have exactly one attribute.")
        [(name, attribute)] = attributes.items()
        if name in ("value", "sparse_value"):
            self._store(node.outputs[0], onnx.helper.get_attribute_value(attribute), scope)
        else:
            dtype = _LITERAL_TYPES[name.removeprefix("value_").removesuffix("s")]
            array = np.array(self._value(attribute, scope), dtype)
            self.tensors[node.outputs[0]] = numpy_helper.from_array(array)
            self.literals.add(node.outputs[0])

    def _store(self, name: str, tensor: StoredTensor, scope: _Scope) -> None:
        self.tensors[name] = tensor
        if scope.calls:
            self.literals.add(name)

    def _value(self, attribute: AttributeProto, scope: _Scope) -> Any:
        def convert(value: Any) -> Any:
            match value:
                case bytes():
                    return value.decode(errors="surrogateescape")
                case onnx.TensorProto() | onnx.SparseTensorProto():
                    return read_tensor(value, self._folder)
                case onnx.GraphProto():
                    return self._graph(value, scope)
                case onnx.TypeProto():
                    return read_type("", value)
            return value

        value = onnx.helper.get_attribute_value(attribute)
        if attribute.type in (AttributeProto.INTS, AttributeProto.FLOATS):
            return tuple(value)
        return tuple(map(convert, value)) if isinstance(value, list) else convert(value)

    def _define(self, name: str, scope: _Scope) -> str:
        if name in scope.names.maps[0]:
            raise ModelError(f"value {name!r} is defined twice.")
        unique = name
        while unique in self._uses:
            self._uses[name] += 1
            unique = f"{name}#{self._uses[name]}"
        self._uses[unique] = 1
        scope.names[name] = unique
        return unique

    @staticmethod
    def _resolve(name: str, scope: _Scope, role: str) -> str:
        if name not in scope.names:
            raise ModelError(f"value {name!r}, {role}, is not defined.")
        return scope.names[name]


def _attributes(node: onnx.NodeProto, scope: _Scope) -> dict[str, AttributeProto]:
    """The node's attributes. One that refers to a function's argument is absent if that is."""
    return {
        each.name: scope.arguments[each.ref_attr_name] if each.ref_attr_name else each
        for each in node.attribute
        if not each.ref_attr_name or each.ref_attr_name in scope.arguments
    }


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}
