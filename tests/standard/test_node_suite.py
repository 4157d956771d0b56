"""The node tests that ship in the onnx package, at their own tolerances and with x64 off."""

import functools
import warnings

import jax
import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

import onnx_jax
from onnx_jax import backend
from tests.helpers import assert_same

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node")}


def unpacked(value):
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list):
        return [unpacked(item) for item in value]
    if value is None:
        return None
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


@pytest.mark.parametrize("name", CASES)
def test_node(name):
    case = CASES[name]
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        actual = prepared.run(unpacked(list(inputs)))
        assert_same(actual, unpacked(list(outputs)), case.rtol, case.atol)
