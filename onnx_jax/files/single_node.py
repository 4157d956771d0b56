"""Models of one node, for `op` and `backend.run_node`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

from onnx_jax.errors import ModelError
from onnx_jax.files.schemas import find_schema


def single_node_model(
    op_type: str,
    opset: int,
    domain: str,
    present: Sequence[bool],
    output_count: int,
    attributes: Mapping[str, Any],
) -> onnx.ModelProto:
    inputs = [f"input_{position}" if given else "" for position, given in enumerate(present)]
    outputs = [f"output_{position}" for position in range(output_count)]
    node = helper.make_node(op_type, inputs, outputs, op_type, domain=domain)
    schema = find_schema(domain, op_type, opset)
    for name, value in attributes.items():
        kind = schema.attribute_types.get(name) if schema else None
        try:
            node.attribute.append(_attribute(name, value, kind))
        except (TypeError, ValueError) as error:
            raise ModelError(
                f"{op_type}: attribute {name!r} can't be {value!r}: {error}"
            ) from error
    return model_of(node, opset)


def model_of(node: onnx.NodeProto, opset: int) -> onnx.ModelProto:
    """The node in a model whose inputs have no declared types."""
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (dict.fromkeys(node.input), node.output)
    )
    opsets = {"": onnx.defs.onnx_opset_version(), node.domain: opset}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(
        helper.make_graph([node], "node", inputs, outputs), opset_imports=imports
    )


def _attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    if kind in (AttributeProto.FLOAT, AttributeProto.FLOATS):
        value = np.asarray(value, float).tolist()
    elif isinstance(value, np.ndarray):
        is_tensor = kind == AttributeProto.TENSOR
        value = numpy_helper.from_array(value) if is_tensor else value.tolist()
    return helper.make_attribute(name, value, attr_type=kind)
