"""The test cases that ship in the onnx package, and the few that aren't expected to pass."""

import copy
import warnings

import jax
import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from tests.helpers import assert_same

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node")}

NUMPY_STREAM = "The expected values come from NumPy's random stream. Its distribution is tested."
NUMPY_ROUNDING = (
    "Where the true value is 0, the expected one is 1.9e-7, the rounding error of NumPy's float32 "
    "transform. The transform of jaxlib 0.12 gives 0, and the tolerance is 1e-7."
)

MISSES = {
    "test_bernoulli": NUMPY_STREAM,
    "test_bernoulli_double": NUMPY_STREAM,
    "test_bernoulli_double_expanded": NUMPY_STREAM,
    "test_bernoulli_expanded": NUMPY_STREAM,
    "test_bernoulli_seed": NUMPY_STREAM,
    "test_bernoulli_seed_expanded": NUMPY_STREAM,
    "test_training_dropout": NUMPY_STREAM,
    "test_training_dropout_default": NUMPY_STREAM,
    "test_training_dropout_default_mask": NUMPY_STREAM,
    "test_training_dropout_mask": NUMPY_STREAM,
}
if jax.__version_info__ >= (0, 12):
    MISSES |= {"test_dft_inverse": NUMPY_ROUNDING, "test_dft_inverse_opset19": NUMPY_ROUNDING}


def unpacked(value):
    """A data set's value as arrays, lists and None."""
    if isinstance(value, onnx.TensorProto):
        return numpy_helper.to_array(value)
    if isinstance(value, list | tuple):
        return [unpacked(item) for item in value]
    if value is None:
        return None
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def assert_passes(case, actual, expected):
    """At the suite's tolerances. Its runner allows a bfloat16 two units in the last place."""
    assert len(actual) == len(expected)
    for got, wanted in zip(actual, expected):
        is_coarse = getattr(wanted, "dtype", None) == ml_dtypes.bfloat16
        assert_same(got, wanted, max(case.rtol, 2**-6 * is_coarse), case.atol)


def first_data_set(case):
    """The inputs by name, and the expected outputs."""
    inputs, outputs = unpacked(case.data_sets[0])
    return {info.name: x for info, x in zip(case.model.graph.input, inputs)}, outputs


def with_initializers(model, arrays):
    """A copy of the model in which some inputs have become initializers."""
    model = copy.deepcopy(model)
    inputs = [info for info in model.graph.input if info.name not in arrays]
    model.graph.ClearField("input")
    model.graph.input.extend(inputs)
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in arrays.items())
    return model


def by_operator():
    """For each operator, the cases that should pass and hold a node of it alone."""
    groups = {}
    for name, case in sorted(CASES.items()):
        nodes = [node for node in case.model.graph.node if node.op_type != "Constant"]
        if len(nodes) == 1 and "_expanded" not in name and name not in MISSES:
            groups.setdefault(nodes[0].op_type, []).append(name)
    return groups
