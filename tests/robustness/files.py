"""Small models and files for the tests of loading."""

import numpy as np
import onnx
from onnx import TensorProto

from tests.helpers import normal, parse

X, W = normal(2, 80), normal(80, 80)
"""W is large enough to be read straight from a file, and to go to the device."""


def layer():
    return parse("g (float[N, 80] x) => (float[N, 80] y) { y = MatMul(x, w) }", w=W)


def assert_is_layer(model):
    np.testing.assert_allclose(model(X), X @ W, 1e-4, 1e-4)


def externalized(tensor, **entries):
    """Takes the data out of a tensor, and returns it."""
    data = tensor.raw_data
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))
    return data


def external_layer(folder, location="w.bin", **entries):
    """Writes `layer` with its weight at `location`, but not that file. Returns the model's path."""
    model = layer()
    externalized(model.graph.initializer[0], location=location, **entries)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def with_functions(graph, *functions):
    header = '<domain: "f", opset_import: ["": 21, "f": 1]>'
    return parse(" ".join([graph, *(f"{header} {each}" for each in functions)]), domains={"f": 1})


def returning(tensor):
    """A model whose output is this initializer."""
    model = parse("g () => (y) { y = Identity(t) }")
    is_sparse = isinstance(tensor, onnx.SparseTensorProto)
    (model.graph.sparse_initializer if is_sparse else model.graph.initializer).append(tensor)
    return model


def sparse(values, indices, shape, name="t"):
    values = onnx.numpy_helper.from_array(np.asarray(values), name)
    indices = onnx.numpy_helper.from_array(np.asarray(indices))
    return onnx.helper.make_sparse_tensor(values, indices, shape)
