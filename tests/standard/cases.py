"""The test cases that ship in the onnx package, and the few that aren't expected to pass."""

import copy
import warnings

import ml_dtypes
import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests

from tests.helpers import assert_same

with warnings.catch_warnings(action="ignore"):
    CASES = {case.name: case for case in load_model_tests(kind="node")}

NUMPY_STREAM = "The expected values come from NumPy's random stream. Its distribution is tested."
LOST_DIGITS = (
    "Before opset 29, the expanded graph takes Log(ReduceSum(Exp(x))), which rounds to 0 where "
    "the expected value is tiny. LogSoftmax itself keeps those digits, and passes."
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
} | {
    name: LOST_DIGITS
    for name in CASES
    if name.startswith("test_logsoftmax_small_log_probability")
    and name.endswith(("_expanded", "_expanded_ver18"))
}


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
