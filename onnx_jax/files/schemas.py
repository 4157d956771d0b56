"""What `onnx.defs` says of a node: its version, arity, attributes and types."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache

import onnx
from onnx import AttributeProto, TensorProto
from onnx.defs import OpSchema

from onnx_jax.errors import ModelError, UnsupportedError
from onnx_jax.files.declarations import DTYPES
from onnx_jax.graph import Node, TypeRule

_TENSOR_TYPES = {
    f"tensor({TensorProto.DataType.Name(number).lower()})": dtype
    for number, dtype in DTYPES.items()
}
_NEWEST_OPSETS = {
    domain: newest for domain, (_, newest) in onnx.defs.C.schema_version_map().items()
}
_OPTION = OpSchema.FormalParameterOption


@dataclass(frozen=True)
class Schema:
    version: int
    input_counts: range
    output_counts: range
    required_inputs: Mapping[int, str]
    attribute_types: Mapping[str, int]
    required_attributes: frozenset[str]
    defaults: Mapping[str, AttributeProto]
    type_rules: tuple[TypeRule, ...]

    def check(self, node: Node, attributes: Mapping[str, AttributeProto]) -> None:
        for what, count, counts in (
            ("inputs", len(node.inputs), self.input_counts),
            ("outputs", len(node.outputs), self.output_counts),
        ):
            if count not in counts:
                raise ModelError(f"{node.label} has {count} {what}; it takes {_say(counts)}.")
        for position, given in enumerate(node.inputs):
            name = self.required_inputs.get(min(position, len(self.type_rules) - 1))
            if name and not given:
                raise ModelError(f"{node.label} skips its required input {name!r}.")
        # `consumed_inputs` is an early hint about memory, with no effect. It is often left out.
        for name in self.required_attributes - attributes.keys() - {"consumed_inputs"}:
            raise ModelError(f"{node.label} lacks its required attribute {name!r}.")
        for name, attribute in attributes.items():
            if name not in self.attribute_types:
                allowed = ", ".join(sorted(self.attribute_types)) or "none"
                raise ModelError(
                    f"{node.label} has the attribute {name!r}, which this version doesn't have. "
                    f"Its attributes are: {allowed}."
                )
            if attribute.type != self.attribute_types[name]:
                say = AttributeProto.AttributeType.Name
                raise ModelError(
                    f"{node.label}: attribute {name!r} must be of type "
                    f"{say(self.attribute_types[name])}, not {say(attribute.type)}."
                )
        if node.op_type == "BatchNormalization" and self.version >= 14 and any(node.outputs[1:]):
            _check_training_mode(node, attributes.get("training_mode"))


def _check_training_mode(node: Node, mode: AttributeProto | None) -> None:
    if mode is None or not mode.i:
        raise ModelError(f"{node.label} has outputs for statistics, which need training_mode=1.")


def _say(counts: range) -> str:
    if len(counts) == 1:
        return str(counts[0])
    return f"at least {counts[0]}" if len(counts) > 1000 else f"{counts[0]} to {counts[-1]}"


def newest_opset(domain: str) -> int:
    return _NEWEST_OPSETS.get(domain, 1)


@lru_cache(maxsize=4096)
def find_schema(domain: str, op_type: str, opset: int) -> Schema | None:
    if opset > _NEWEST_OPSETS.get(domain, opset):
        raise UnsupportedError(
            f"the model uses opset {opset} of {domain or 'ai.onnx'}, but onnx {onnx.__version__} "
            f"only knows up to {newest_opset(domain)}. Try `pip install --upgrade onnx`."
        )
    if opset < 1:
        raise ModelError(
            f"the model uses opset {opset} of {domain or 'ai.onnx'!r}; they start at 1."
        )
    if opset >= 2**31 or not onnx.defs.has(op_type, opset, domain):
        return None
    schema = onnx.defs.get_schema(op_type, opset, domain)
    attributes = schema.attributes
    return Schema(
        version=schema.since_version,
        input_counts=range(schema.min_input, schema.max_input + 1),
        output_counts=range(schema.min_output, schema.max_output + 1),
        required_inputs={
            position: each.name
            for position, each in enumerate(schema.inputs)
            if each.option != _OPTION.Optional
        },
        attribute_types={name: int(each.type) for name, each in attributes.items()},  # type: ignore[call-overload]
        # BatchNormalization-1 requires `consumed_inputs`, which has no effect.
        required_attributes=frozenset(name for name, each in attributes.items() if each.required)
        - {"consumed_inputs"},
        defaults={
            name: each.default_value for name, each in attributes.items() if each.default_value.type
        },
        type_rules=tuple(
            TypeRule(
                each.name,
                each.type_str if each.is_homogeneous else None,
                frozenset(_TENSOR_TYPES[name] for name in each.types if name in _TENSOR_TYPES),
            )
            for each in schema.inputs
        ),
    )
