"""Each type that a schema allows gives what float32 gives, on numbers that all types hold."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.helpers import assert_same, parse, run

X = np.float32([[1, 0, 1], [0, 0, 1]])
CONSTANTS = {
    "one": np.int64(1),
    "ones": np.int64([1]),
    "ends": np.int64([9]),
    "pair": np.int64([2, 1]),
    "row": np.int64([[1, 0, 1]]),
    "pads": np.int64([0, 2, 1, -1]),
    "lengths": np.int64([2, 1, 0]),
    "swap": np.int64([[1], [0]]),
    "keep": np.array([False, True]),
}
NODES = [
    *(f"{name}(x)" for name in ("Abs", "Sign", "Relu", "Clip", "Shrink", "Trilu", "EyeLike")),
    *(f"Reduce{kind}(x, ones)" for kind in ("Max", "Min", "Prod", "Sum", "L1", "SumSquare")),
    *("ArgMax(x)", "ArgMin(x)", "TopK<largest=0>(x, ones)", "CumSum(x, one)", "CumProd(x, one)"),
    *("Gather<axis=1>(x, pair)", "GatherElements(x, row)", "GatherND(x, swap)"),
    *("ScatterND(x, swap, x)", "ReverseSequence(x, lengths)", "Slice(x, ones, ends)"),
    *("Pad(x, pads)", 'Pad<mode="wrap">(x, pads)', "CenterCropPad(x, pair)", "Compress(x, keep)"),
    *("NonZero(x)", "Unique(x)"),
]
POSITIONS = ("ArgM", "NonZero")
SKIPPED = {TensorProto.STRING, TensorProto.FLOAT, TensorProto.FLOAT8E8M0}  # The last has no zero.


def allowed(node, element_type):
    schema = onnx.defs.get_schema(node.replace("<", "(").partition("(")[0])
    return f"tensor({TensorProto.DataType.Name(element_type).lower()})" in schema.inputs[0].types


def results(nodes, element_type):
    outputs = [f"y{at}" for at in range(len(nodes))]
    body = " ".join(
        f"{y}{', unused' * node.startswith('TopK')} = {node}" for y, node in zip(outputs, nodes)
    )
    declared = TensorProto.DataType.Name(element_type).lower()
    model = parse(f"g({declared}[2, 3] x) => ({', '.join(outputs)}) {{ {body} }}", 28, **CONSTANTS)
    return run(model, {"x": X.astype(helper.tensor_dtype_to_np_dtype(element_type))})


@pytest.fixture(scope="module")
def in_float32():
    return dict(zip(NODES, map(np.asarray, results(NODES, TensorProto.FLOAT))))


@pytest.mark.parametrize(
    "element_type",
    [
        each
        for each in sorted(set(helper.get_all_tensor_dtypes()) - SKIPPED)
        if any(allowed(node, each) for node in NODES)
    ],
    ids=TensorProto.DataType.Name,
)
def test_element_type(element_type, in_float32):
    nodes = [node for node in NODES if allowed(node, element_type)]
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    expected = [in_float32[n].astype(np.int64 if n.startswith(POSITIONS) else dtype) for n in nodes]
    assert_same(results(nodes, element_type), expected)
