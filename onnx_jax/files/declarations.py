"""The declared types of inputs and outputs."""

from dataclasses import replace

import numpy as np
import onnx

from onnx_jax.files.names import text
from onnx_jax.graph import ValueInfo

DTYPES: dict[int, np.dtype] = {
    number: np.dtype(onnx.helper.tensor_dtype_to_np_dtype(number))
    for number in onnx.helper.get_all_tensor_dtypes()
}


def read_type(name: str, declared: onnx.TypeProto) -> ValueInfo:
    name = text(name)
    match declared.WhichOneof("value"):
        case "tensor_type" | "sparse_tensor_type" as field:
            tensor = getattr(declared, field)
            shape = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
            return ValueInfo(name, DTYPES.get(tensor.elem_type), shape)
        case "sequence_type":
            item = read_type(name, declared.sequence_type.elem_type)
            return replace(ValueInfo(name) if item.kind == "map" else item, kind="sequence")
        case "optional_type":
            return replace(read_type(name, declared.optional_type.elem_type), optional=True)
        case "map_type":
            return ValueInfo(name, read_type(name, declared.map_type.value_type).dtype, kind="map")
    return ValueInfo(name)


def _dimension(dimension: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dimension.HasField("dim_value"):
        return dimension.dim_value if dimension.dim_value >= 0 else None
    return None if dimension.dim_param in ("", "?", "-1") else text(dimension.dim_param)
