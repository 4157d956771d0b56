"""Holds a rewritten model to what it must agree with."""

import jax
import numpy as np

import onnx_jax
from tests.helpers import normal


def assert_close(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 1))


def assert_keeps_gradients(graph):
    def gradients(model):
        def loss(params, x):
            return sum(
                (y * normal(*y.shape)).sum() for y in jax.tree.leaves(model.apply(params, x))
            )

        return jax.jit(jax.grad(loss, (0, 1)))(model.params, normal(*graph.input_shape))

    fast, plain = (onnx_jax.load(graph.model(), optimize=each) for each in (True, False))
    assert_close(gradients(fast), gradients(plain))
