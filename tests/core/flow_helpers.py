"""Checks of whole graphs against ONNX Runtime."""

import jax
import jax.numpy as jnp
import numpy as np

import onnx_jax
from tests.helpers import assert_same, onnx_runtime, parse

NUMBERS = {"zero": 0, "one": 1, "two": 2, "first": [0], "half": np.float32(0.5)}


def graph(text, opset=21, domains=None, **constants):
    """A model that may use `NUMBERS`."""
    numbers = {name: value for name, value in NUMBERS.items() if name in text}
    return parse(text, opset, domains, **numbers | constants)


def check(source, *feeds, jit=True):
    """One loaded model agrees with ONNX Runtime on each set of inputs, and under jit too."""
    model = onnx_jax.load(source)
    for inputs in feeds:
        inputs = {name: np.asarray(x) for name, x in inputs.items()}
        expected = jax.tree.leaves(onnx_runtime(source, inputs))
        with jax.enable_x64(True):
            assert_same(jax.tree.leaves(model(inputs)), expected, 1e-4, 1e-5)
        if jit:
            narrowed = [np.asarray(jnp.asarray(y)) for y in expected]
            assert_same(jax.tree.leaves(jax.jit(model)(inputs)), narrowed, 1e-4, 1e-5)


def check_gradient(source, x, *, transform=lambda f: f, **others):
    """The gradient of the outputs' sum agrees with central differences in ONNX Runtime."""
    others = {name: np.asarray(value) for name, value in others.items()}
    model = onnx_jax.load(source)

    def total(x):
        return sum(
            y.sum() for y in jax.tree.leaves(onnx_runtime(source, {"x": np.asarray(x), **others}))
        )

    steps = np.eye(x.size, dtype=x.dtype).reshape(-1, *x.shape) * 1e-2
    expected = np.array([(total(x + h) - total(x - h)) / 2e-2 for h in steps]).reshape(x.shape)
    gradient = jax.grad(lambda x: sum(y.sum() for y in jax.tree.leaves(model(x=x, **others))))
    np.testing.assert_allclose(transform(gradient)(x), expected, rtol=1e-2, atol=1e-3)


X = np.float32([0.5, -1.0, 2.0])
