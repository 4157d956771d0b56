"""The relatives of BatchNormalization."""

from functools import partial

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.ops.registry import find
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, normal, run

X = normal(2, 6, 3, 4)
CASES = [
    ("InstanceNormalization", 6, [X, normal(6), normal(6, seed=1)], {"epsilon": 0.1}),
    ("GroupNormalization", 18, [X, normal(2), normal(2, seed=1)], {"num_groups": 2}),
    ("GroupNormalization", 21, [X, normal(6), normal(6, seed=1)], {"num_groups": 3}),
    ("LRN", 13, [X], {"size": 3, "alpha": 0.5}),
    ("LRN", 13, [X], {"size": 15, "alpha": 0.5, "beta": 0.4, "bias": 2.0}),
    ("LayerNormalization", 17, [X, normal(3, 4), normal(3, 4, seed=1)], {"axis": 2, "outputs": 3}),
    ("LayerNormalization", 12, [X, normal(4)], {}),
    ("RMSNormalization", 23, [X, normal(3, 4)], {"axis": -2}),
    ("MeanVarianceNormalization", 13, [X], {"axes": [1, -1]}),
    ("LpNormalization", 1, [X * (X > 1)], {"p": 1, "axis": 1}),
    ("LpNormalization", 1, [X * (X > 1)], {}),
]


@pytest.mark.parametrize(("name", "opset", "inputs", "settings"), CASES)
def test_matches_onnx_runtime(name, opset, inputs, settings):
    model, feeds = node_model(name, inputs, opset=opset, **settings)
    for output in model.graph.output:  # ONNX Runtime infers no type for a deprecated operator.
        output.type.tensor_type.elem_type = 1
    assert_matches_onnx_runtime(model, feeds)


@pytest.mark.parametrize(("name", "opset", "inputs", "attributes"), CASES[:4])
def test_channels_last(name, opset, inputs, attributes):
    function = partial(find("", name, opset).function, channel_axis=-1, **attributes)
    y = jax.jit(function)(np.moveaxis(X, 1, -1), *inputs[1:])
    assert_same([np.moveaxis(y, -1, 1)], run(*node_model(name, inputs, opset=opset, **attributes)))


def test_an_even_window_reaches_further_up_than_down():
    y = onnx_jax.op("LRN")(np.float32([[1, 2, 3]]), size=2, alpha=2.0, beta=1.0, bias=0.0)
    assert_same(y, np.float32([[1 / 5, 2 / 13, 3 / 9]]))


def test_float64_is_not_stashed_in_float32():
    x = normal(3, 8, dtype=np.float64)
    expected = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5)
    actual = run(*node_model("LayerNormalization", [x, np.ones(8)], epsilon=0.5))
    assert_same(actual, [expected], 1e-13, 1e-14)


@pytest.mark.parametrize("name", ["LpNormalization", "MeanVarianceNormalization"])
def test_zeros_have_a_finite_gradient(name):
    gradient = jax.grad(lambda x: (onnx_jax.op(name)(x) ** 2).sum())(np.zeros_like(X))
    assert_same(gradient, np.zeros_like(X))


@pytest.mark.parametrize(
    ("opset", "length", "groups", "rule"),
    [
        (21, 6, 4, "don't split into 4"),
        (21, 2, 2, "one value a channel"),
        (18, 6, 2, "one value a group"),
    ],
)
def test_groups_that_do_not_fit(opset, length, groups, rule):
    with pytest.raises(onnx_jax.ModelError, match=rule):
        onnx_jax.op("GroupNormalization", opset)(
            X, normal(length), normal(length), num_groups=groups
        )
