"""Stored tensors, whether inline, external or sparse, as NumPy arrays."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, numpy_helper

from onnx_jax.errors import ModelError

StoredTensor = TensorProto | SparseTensorProto


def read_tensor(tensor: StoredTensor, folder: Path | None) -> np.ndarray:
    if isinstance(tensor, SparseTensorProto):
        return _densify(tensor, folder)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            data = _external_bytes(tensor, folder)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError, OSError) as error:
        raise ModelError(
            f"tensor {tensor.name!r} of shape {tuple(tensor.dims)} can't be read: {error}"
        ) from error


def _densify(tensor: SparseTensorProto, folder: Path | None) -> np.ndarray:
    values, indices = read_tensor(tensor.values, folder), read_tensor(tensor.indices, folder)
    shape = tuple(tensor.dims)
    dense = np.full(math.prod(shape), "" if values.dtype == object else 0, values.dtype)
    dense[np.ravel_multi_index(tuple(indices.T), shape) if indices.ndim == 2 else indices] = values
    return dense.reshape(shape)


def _external_bytes(tensor: TensorProto, folder: Path | None) -> bytes:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = entries.get("location", "")
    if folder is None:
        raise ValueError(f"its data is in {location!r}; load the model by its path")
    path = (folder / location).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise ValueError(f"its data file {location!r} is outside the model's folder")
    with path.open("rb") as file:
        file.seek(int(entries.get("offset", 0)))
        return file.read(int(entries.get("length", -1)))


def external_locations(model: onnx.ModelProto) -> set[str]:
    entries = (entry for tensor in all_tensors(model.graph) for entry in tensor.external_data)
    return {entry.value for entry in entries if entry.key == "location"}


def all_tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("t"):
            yield attribute.t
        if attribute.HasField("g"):
            yield from all_tensors(attribute.g)
