"""Derivatives go through a program that is tuned for them, and nothing else shows it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from tests.devices import only_on_cpu
from tests.helpers import assert_same, normal, parse

W = normal(6, 6)


def test_a_result_that_does_not_move_is_not_differentiated_later():
    graph = "g (float[2, 6] x, float[2, 6] c) => (y, z) { y = MatMul(x, w)  z = Abs(c) }"
    model, x = onnx_jax.load(parse(graph, w=W)), normal(2, 6)

    def function(x):
        y, z = model(x, np.zeros((2, 6), np.float32))
        return y + jnp.sqrt(z)  # A zero tangent would meet an infinite slope here.

    assert_same(jax.jvp(function, (x,), (x,))[1], x @ W, atol=1e-5)


def test_a_bad_index_is_named_under_grad():
    graph = (
        "g (float[2, 6] x, int64[1] i) => (y) { h = MatMul(x, w)  y = Gather <axis = 1> (h, i) }"
    )
    model = onnx_jax.load(parse(graph, w=W))
    with pytest.raises(onnx_jax.InputError, match=r"Gather.*got 9"):
        jax.grad(lambda x: model(x, np.array([9])).sum())(normal(2, 6))


@pytest.mark.parametrize("around", [jax.jit, jax.checkpoint, lambda f: f])
def test_first_and_second_derivatives_through_other_transformations(around):
    graph = "g (float[2, 6] x) => (y) { h = MatMul(x, w)  r = Relu(h)  y = Gelu(r) }"
    model = onnx_jax.load(parse(graph, w=W))

    def by_hand(w, x):
        return jax.nn.gelu(jax.nn.relu(x @ w), approximate=False)

    def derivatives(function):
        def loss(w, xs):
            return (jax.vmap(around(function), (None, 0))(w, xs) ** 2).sum()

        arguments = W, normal(3, 2, 6)
        return [*jax.grad(loss, (0, 1))(*arguments), jax.hessian(loss)(*arguments)]

    ours = derivatives(lambda w, x: model.apply({"w": w}, x))
    assert_same(ours, derivatives(by_hand), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("by_weights", [False, True])
def test_the_first_of_equal_maxima_gets_the_gradient(by_weights):
    graph = """g (float[1, 1, 5] x) => (y) {
        h = Conv(x, w)
        y = MaxPool <kernel_shape = [3], strides = [2], pads = [1, 1]> (h)
    }"""
    model = onnx_jax.load(parse(graph, w=np.ones((1, 1, 1), np.float32)))
    x = np.array([[[-2, -2, -3, -1, -1]]], np.float32)
    if by_weights:
        gradient = jax.grad(lambda x, params: model.apply(params, x).sum())(x, model.params)
    else:
        gradient = jax.grad(lambda x: model(x).sum())(x)
    assert gradient.ravel().tolist() == [1, 0, 0, 2, 0]


@only_on_cpu
def test_a_gradient_keeps_neither_patches_nor_attention_weights():
    graph = """g (float[1, 8, 32, 32] x) => (y) {
        c = Conv <pads = [2, 2, 2, 2]> (x, w)
        k = Reshape(c, shape)
        q = Transpose <perm = [0, 2, 1]> (k)
        s = MatMul(q, k)
        p = Softmax <axis = -1> (s)
        y = MatMul(p, q)
    }"""
    model = onnx_jax.load(parse(graph, w=normal(8, 8, 5, 5), shape=np.array([1, 8, 1024])))
    x = normal(1, 8, 32, 32)
    _, pull_back = jax.vjp(lambda params: model.apply(params, x), model.params)
    assert 0 < sum(np.size(kept) for kept in jax.tree.leaves(pull_back)) < 8 * x.size


def test_an_export_with_symbolic_sizes_keeps_its_gradient():
    graph = """g (float[N, 3, H, W] x) => (y) {
        h = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)
        r = Relu(h)
        y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (r)
    }"""
    model, x = onnx_jax.load(parse(graph, w=normal(4, 3, 3, 3))), normal(2, 3, 9, 12)
    restored = jax.export.deserialize(model.export().serialize(vjp_order=1))
    ours, direct = (jax.grad(lambda x, f=f: f(x).sum())(x) for f in (restored.call, model))
    assert_same(ours, direct, atol=1e-5)
