"""No NaN comes from an untaken branch, a mask or padding, where the function itself is smooth."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from tests.helpers import node_model, normal, parse

MASKED = np.float32([[0, -np.inf, 0, -np.inf], [-np.inf, 0, 0, -1e30]])


def assert_finite_derivatives(function, x):
    def total(x):
        y = function(x)
        return (jnp.where(y < -1e20, 0, y) * normal(*y.shape)).sum()

    first, second = jax.jit(lambda x: jax.jvp(jax.grad(total), (x,), (normal(*x.shape),)))(x)
    assert np.isfinite(first).all() and np.isfinite(second).all() and first.any()


def operator(op_type, x, **attributes):
    return onnx_jax.load(node_model(op_type, [x], opset=24, **attributes)[0])


@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "ReduceLogSumExp"])
def test_masked_scores(name):
    assert_finite_derivatives(operator(name, MASKED), MASKED)


@pytest.mark.parametrize("name", ["AveragePool", "LpPool", "MaxPool"])
def test_padded_window(name):
    x = normal(1, 2, 4)
    assert_finite_derivatives(operator(name, x, kernel_shape=[3], pads=[2, 2]), x)


def test_untaken_branch_of_an_if():
    graph = """g (float[2] x) => (float[2] y) {
        total = ReduceSum<keepdims = 0>(x)
        positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float[2] p) { p = Sqrt(x) },
            else_branch = b () => (float[2] q) { q = Sin(x) }>
    }"""
    assert_finite_derivatives(onnx_jax.load(parse(graph, zero=np.float32(0))), np.float32([-1, 0]))
