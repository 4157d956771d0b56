"""From protobuf to `Graph`: names made unique, functions inlined, stored tensors set aside."""

from collections import ChainMap
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, numpy_helper

from onnx_jax.errors import ModelError
from onnx_jax.files.declarations import read_type
from onnx_jax.files.expansion import check_depth, check_expansion, check_loop_depth
from onnx_jax.files.names import called, domain_of, opsets_of, text
from onnx_jax.files.ordering import in_execution_order
from onnx_jax.files.schemas import find_schema, newest_opset
from onnx_jax.files.tensors import Storage, StoredTensor
from onnx_jax.graph import Graph, Node, operator_key

_LITERAL_TYPES: dict[str, Any] = {"float": np.float32, "int": np.int64, "string": object}
_FIELD_TYPES = {
    "f": AttributeProto.FLOAT,
    "i": AttributeProto.INT,
    "s": AttributeProto.STRING,
    "t": AttributeProto.TENSOR,
    "floats": AttributeProto.FLOATS,
    "ints": AttributeProto.INTS,
    "strings": AttributeProto.STRINGS,
}


@dataclass(frozen=True)
class _Scope:
    """What the nodes of one graph or function body can refer to."""

    opsets: Mapping[str, int]
    names: ChainMap[str, str] = field(default_factory=ChainMap)
    arguments: Mapping[str, "_Attribute"] = field(default_factory=dict)
    inlined: bool = False
    depth: int = 0


class _Attribute(NamedTuple):
    proto: AttributeProto
    scope: _Scope
    """Where it was written. A graph that is passed to a function reads its caller's values."""


class Parser:
    """Parses one model. The same message always gives the same names."""

    def __init__(
        self, model: onnx.ModelProto, storage: Storage | None = None, replaced: Iterable[str] = ()
    ) -> None:
        """Calls of the functions that are `replaced`, as "domain::Name", stay nodes."""
        if model.ir_version >= 3 and not model.opset_import:
            raise ModelError("the model imports no opset. The file may be truncated.")
        opsets = opsets_of(model.opset_import) or {"": 1}
        self.tensors: dict[str, StoredTensor] = {}
        """Initializers and the values of Constant nodes, as parts of the message."""
        self.initializers: set[str] = set()
        self.literals: set[str] = set()
        """Constants with no tensor of their own in the message, so that `save` can't set them."""
        self._storage = storage or Storage()
        self._functions = {
            (domain_of(each.domain), text(each.name), each.overload): each
            for each in model.functions
            if not find_schema(
                domain_of(each.domain), text(each.name), opsets.get(domain_of(each.domain), 1)
            )
        }
        self._replaced = set(map(operator_key, replaced))
        self._uses: dict[str, int] = {}
        check_expansion(model.graph, self._functions)
        self.graph = self._graph(model.graph, _Scope(opsets))
        check_loop_depth(self.graph)

    def _graph(self, proto: onnx.GraphProto, outer: _Scope) -> Graph:
        scope = replace(outer, names=outer.names.new_child(), depth=outer.depth + 1)
        tensors: list[tuple[str, StoredTensor]] = [(each.name, each) for each in proto.initializer]
        tensors += [(each.values.name, each) for each in proto.sparse_initializer]
        for name, tensor in tensors:
            self._store(self._define(name, scope), tensor, scope)
            self.initializers.add(scope.names[name])
        stored = set(scope.names.maps[0])
        inputs = [self._define(each.name, scope) for each in proto.input if each.name not in stored]
        nodes = in_execution_order(self._nodes(proto.node, scope))
        outputs = [self._resolve(each.name, scope, "the graph's output") for each in proto.output]
        types = tuple(read_type(each.name, each.type) for each in proto.output)
        return Graph(nodes, tuple(inputs), tuple(outputs), types)

    def _nodes(self, protos: Iterable[onnx.NodeProto], scope: _Scope) -> list[Node]:
        check_depth(scope.depth)
        # All outputs are defined first, because a file may list its nodes in any order.
        for name in (name for proto in protos for name in proto.output if name):
            self._define(name, scope)
        return [node for proto in protos for node in self._node(proto, scope)]

    def _node(self, proto: onnx.NodeProto, scope: _Scope) -> list[Node]:
        reader = f"an input of node {proto.name or proto.op_type!r}"
        inputs = [name and self._resolve(name, scope, reader) for name in proto.input]
        outputs = tuple(name and scope.names[name] for name in proto.output)
        attributes = _attributes(proto, scope)
        domain, op_type, _ = key = called(proto)
        function = self._functions.get(key)
        if function and (domain, op_type) not in self._replaced:
            return self._inline(function, inputs, outputs, attributes, scope)

        opset = scope.opsets.get(domain, newest_opset(domain))  # As ONNX Runtime has it.
        node = Node(op_type, tuple(inputs), outputs, {}, text(proto.name), domain, opset)
        if schema := find_schema(domain, op_type, opset):
            node = replace(node, version=schema.version, type_rules=schema.type_rules)
            schema.check(node, {name: each.proto for name, each in attributes.items()})
            if (domain, node.op_type) == ("", "Constant"):
                self._constant(node, attributes, scope)
                return []
            node = replace(node, defaulted=frozenset(schema.defaults.keys() - attributes.keys()))
            attributes = {k: _Attribute(v, scope) for k, v in schema.defaults.items()} | attributes
            attributes.pop("consumed_inputs", None)  # An early hint about memory, with no effect.
        elif function:
            defaults = {text(x.name): _Attribute(x, scope) for x in function.attribute_proto}
            node = replace(node, defaulted=frozenset(defaults.keys() - attributes.keys()))
            attributes = defaults | attributes
        values = {name: self._value(each, scope) for name, each in attributes.items()}
        return [replace(node, attributes=values)]

    def _inline(
        self,
        function: onnx.FunctionProto,
        inputs: list[str],
        outputs: tuple[str, ...],
        arguments: dict[str, _Attribute],
        caller: _Scope,
    ) -> list[Node]:
        if len(inputs) > len(function.input) or len(outputs) > len(function.output):
            raise ModelError(
                f"a call of function {function.name!r} has too many inputs or outputs."
            )
        given = dict.fromkeys(function.input, "") | dict(zip(function.input, inputs))
        opsets = {**caller.opsets, **opsets_of(function.opset_import)}
        scope = _Scope(opsets, ChainMap(given), inlined=True, depth=caller.depth + 1)
        defaults = {text(each.name): _Attribute(each, scope) for each in function.attribute_proto}
        scope = replace(scope, arguments=defaults | arguments)
        nodes = self._nodes(function.node, scope)
        for inner, outer in zip(function.output, outputs):
            result = self._resolve(inner, scope, f"the output of function {function.name!r}")
            if outer and not result:
                raise ModelError(f"function {function.name!r} returns an input that is skipped.")
            if outer:
                nodes.append(Node("Identity", (result,), (outer,)))
        return nodes

    def _constant(self, node: Node, attributes: dict[str, _Attribute], scope: _Scope) -> None:
        if len(attributes) != 1 or not node.outputs[0]:
            raise ModelError(f"{node.label} must have exactly one attribute and one output.")
        [(name, attribute)] = attributes.items()
        if name in ("value", "sparse_value"):
            self._store(node.outputs[0], onnx.helper.get_attribute_value(attribute.proto), scope)
        else:
            dtype = _LITERAL_TYPES[name.removeprefix("value_").removesuffix("s")]
            array = np.array(onnx.helper.get_attribute_value(attribute.proto), dtype)
            self.tensors[node.outputs[0]] = numpy_helper.from_array(array)
            self.literals.add(node.outputs[0])

    def _store(self, name: str, tensor: StoredTensor, scope: _Scope) -> None:
        self.tensors[name] = tensor
        if scope.inlined:
            self.literals.add(name)

    def _value(self, attribute: _Attribute, scope: _Scope) -> Any:
        def convert(value: Any) -> Any:
            match value:
                case bytes():
                    return value.decode(errors="surrogateescape")
                case onnx.TensorProto() | onnx.SparseTensorProto():
                    self._storage.embed(value)
                    return self._storage.read(value)
                case onnx.GraphProto():
                    inner = replace(attribute.scope, inlined=scope.inlined, depth=scope.depth)
                    return self._graph(value, inner)
                case onnx.TypeProto():
                    return read_type("", value)
            return value

        value = onnx.helper.get_attribute_value(attribute.proto)
        if attribute.proto.type in (AttributeProto.INTS, AttributeProto.FLOATS):
            return tuple(value)
        return tuple(map(convert, value)) if isinstance(value, list) else convert(value)

    def _define(self, name: str, scope: _Scope) -> str:
        if name in scope.names.maps[0]:
            raise ModelError(f"value {name!r} is defined twice.")
        if not name:
            raise ModelError("an input or an initializer has no name.")
        unique = base = text(name)
        while unique in self._uses:
            self._uses[base] += 1
            unique = f"{base}#{self._uses[base]}"
        self._uses[unique] = 1
        scope.names[name] = unique
        return unique

    @staticmethod
    def _resolve(name: str, scope: _Scope, role: str) -> str:
        if name not in scope.names:
            raise ModelError(f"value {name!r}, {role}, is not defined.")
        return scope.names[name]


def _attributes(node: onnx.NodeProto, scope: _Scope) -> dict[str, _Attribute]:
    """The node's attributes. One that refers to a function's argument is absent if that is."""
    attributes = {}
    for each in node.attribute:
        name, reference = text(each.name), text(each.ref_attr_name)
        where = f"attribute {name!r} of node {node.name or node.op_type!r}"
        if name in attributes:
            raise ModelError(f"{where} is given twice.")
        if name.startswith("__"):  # A tool's own note, which ONNX lets any node have.
            continue
        if not reference:
            attributes[name] = _Attribute(_typed(each), scope)
        elif not scope.inlined:
            raise ModelError(f"{where} refers to {reference!r}, but the node is in no function.")
        elif reference in scope.arguments:
            attributes[name] = scope.arguments[reference]
    return attributes


def _typed(attribute: AttributeProto) -> AttributeProto:
    """Early files, and text written by hand, leave the type to the field that is set."""
    if not attribute.type:
        fields = (each.name for each, _ in attribute.ListFields() if each.name in _FIELD_TYPES)
        attribute.type = _FIELD_TYPES.get(next(fields, ""), AttributeProto.UNDEFINED)
    return attribute
