"""A depthwise layer's own gradient kernels, under each transformation, against a dense layer's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import onnx_jax
from tests.helpers import assert_same, node_model, normal

CHANNELS, STRIDES, DILATIONS = 3, (2, 1), (1, 2)
ATTRIBUTES = {"strides": STRIDES, "dilations": DILATIONS, "pads": [1, 0, 0, 2], "group": CHANNELS}
X, W = normal(2, CHANNELS, 19, 6), normal(CHANNELS, 1, 3, 2)


def dense(w):
    return w * np.eye(CHANNELS, dtype=w.dtype)[..., None, None]


def conv(x, w):
    padding = [(1, 0), (0, 2)]
    return lax.conv_general_dilated(
        x, dense(w), STRIDES, padding, None, DILATIONS, precision="highest"
    )


def conv_transpose(x, w):
    """With an `output_padding` of one row."""
    flipped, padding = dense(w)[..., ::-1, ::-1], [(1, 3), (2, 0)]
    return lax.conv_general_dilated(
        x, flipped, (1, 1), padding, STRIDES, DILATIONS, precision="highest"
    )


def layer(op_type, dtype=np.float32, **more):
    operands = [X.astype(dtype), W.astype(dtype)]
    model = onnx_jax.load(node_model(op_type, operands, stored=[1], **ATTRIBUTES, **more)[0])
    return lambda x, w: model.apply({"x1": w}, x)


def gradient(function):
    return jax.grad(lambda x, w: jnp.sin(function(x, w)).sum(), (0, 1))


def twice(function):
    return gradient(lambda x, w: jnp.concatenate([*map(jnp.ravel, gradient(function)(x, w))]) / 9)


def pair(x):
    return jnp.stack([x, x[::-1] / 2])


TRANSFORMATIONS = {
    "forward": lambda f: lambda *both: jax.jvp(f, both, both),
    "backward twice": twice,
    "a gradient for each sample": lambda f: (
        lambda x, w: jax.vmap(gradient(f), (0, None))(pair(x), w)
    ),
    "an ensemble's gradient": lambda f: (
        lambda x, w: gradient(jax.vmap(f, (None, 1)))(x, pair(w).swapaxes(0, 1))
    ),
}


@pytest.mark.parametrize("name", TRANSFORMATIONS)
def test_transformations(name):
    actual, expected = (jax.jit(TRANSFORMATIONS[name](f))(X, W) for f in (layer("Conv"), conv))
    assert_same(actual, expected, rtol=1e-4, atol=1e-3)


def test_a_transposed_layer():
    layers = layer("ConvTranspose", output_padding=[1, 0]), conv_transpose
    actual, expected = (jax.jit(gradient(f))(X, W) for f in layers)
    assert_same(actual, expected, rtol=1e-4, atol=1e-4)


def test_a_float16_filter_gradient_is_not_summed_in_float16():
    """Each sample's terms overflow it, and nearly cancel the other's."""
    x, scales = np.full(X.shape, 300), np.float32([256, -255]).reshape(2, 1, 1, 1)
    actual, expected = (
        jax.grad(lambda w, f=f: (f(x.astype(w.dtype), w) * scales).sum())(W.astype(dtype))
        for f, dtype in ((layer("Conv", np.float16), np.float16), (conv, np.float32))
    )
    assert_same(actual, expected.astype(np.float16), rtol=0, atol=0)
