"""Each convolution kernel, at a shape that selects it, against XLA's own convolution in float64."""

import jax
import numpy as np
import pytest
from jax import lax

from onnx_jax.kernels.convolution import convolve
from onnx_jax.kernels.target import Target, tracing_for
from onnx_jax.kernels.window import Window
from tests.helpers import normal

# The data's shape, the filters' shape, stride, dilation, padding and groups.
CASES = {
    "winograd": ((2, 13, 18, 32), (3, 3, 32, 40), 1, 1, (1, 1), 1),
    "winograd, uneven padding": ((4, 9, 9, 32), (3, 3, 32, 32), 1, 1, (0, 3), 1),
    "pointwise, strided": ((2, 7, 7, 5), (1, 1, 5, 3), 2, 1, (0, 1), 1),
    "depthwise with a multiplier": ((2, 9, 8, 3), (3, 2, 1, 6), 2, 2, (2, 1), 3),
    "narrow pointwise": ((1, 5, 5, 128), (1, 1, 128, 8), 1, 1, (0, 0), 1),
    "depthwise, dilated": ((2, 9, 8, 3), (3, 2, 1, 3), 1, 2, (2, 1), 3),
    "depthwise, mostly padding": ((1, 1, 2, 3), (3, 3, 1, 3), 2, 3, (4, 3), 3),
    "few positions": ((1, 4, 4, 8), (3, 3, 8, 32), 1, 1, (1, 1), 1),
    "image stem": ((2, 15, 16, 3), (7, 7, 3, 8), 2, 1, (3, 3), 1),
    "wide image stem": ((1, 15, 16, 3), (3, 3, 3, 24), 2, 1, (0, 1), 1),
    "patch embedding": ((2, 13, 12, 3), (4, 4, 3, 8), 4, 1, (0, 0), 1),
    "grouped": ((2, 6, 6, 8), (3, 3, 4, 6), 1, 1, (1, 1), 2),
    "grouped, strided and dilated": ((2, 9, 8, 6), (3, 2, 2, 9), 2, 2, (2, 1), 3),
    "grouped, one dimension": ((2, 11, 6), (4, 3, 4), 1, 1, (0, 2), 2),
    "grouped, pointwise": ((2, 5, 4, 6), (1, 1, 2, 9), 2, 1, (0, 0), 3),
    "wide groups": ((2, 7, 8, 96), (3, 3, 32, 15), 2, 1, (1, 1), 3),
    "wide groups by winograd": ((2, 13, 10, 96), (3, 3, 32, 120), 1, 1, (1, 1), 3),
    "depthwise, many rows": ((2, 14, 8, 3), (3, 2, 1, 3), 1, 2, (2, 1), 3),
    "depthwise, one dimension": ((2, 14, 3), (5, 1, 3), 1, 1, (0, 0), 3),
    "planar": ((2, 12, 12, 20), (5, 3, 20, 4), 2, 1, (2, 1), 1),
    "output larger than input": ((3, 2, 6, 20), (3, 3, 20, 2), 1, 1, (2, 3), 1),
    "one dimension": ((2, 40, 20), (5, 20, 3), 1, 3, (6, 2), 1),
    "three dimensions": ((2, 5, 6, 7, 3), (2, 3, 2, 3, 4), 2, 1, (1, 0), 1),
}


TARGETS = {
    "cpu": Target("cpu", "float32"),
    "cpu, for input gradients": Target("cpu", "float32", derivatives=True),
    "cpu, for weight gradients": Target("cpu", "float32", prepared=False, derivatives=True),
    "cpu, with traced weights": Target("cpu", "float32", prepared=False),
    "gpu": Target("gpu", "float32"),
}


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, target):
    x_shape, filter_shape, stride, dilation, padding, groups = CASES[name]
    rank = len(x_shape) - 2
    window = Window(filter_shape[:rank], (stride,) * rank, (dilation,) * rank, (padding,) * rank)
    spatial = "DHW"[:rank]

    def reference(x, filters):
        layouts = (f"N{spatial}C", f"{spatial}IO", f"N{spatial}C")
        return lax.conv_general_dilated(
            x, filters, window.strides, window.padding, None, window.dilations, layouts, groups
        )

    def results(function, dtype):
        def both(x, filters):
            y, pull_back = jax.vjp(function, x, filters)
            return y, *pull_back(normal(*y.shape).astype(dtype))

        return jax.jit(both)(normal(*x_shape).astype(dtype), normal(*filter_shape).astype(dtype))

    with tracing_for(TARGETS[target]):
        actual = results(lambda x, filters: convolve(x, filters, window, groups), np.float32)
        expected = results(reference, np.float64)
    for got, wanted in zip(actual, expected):
        assert got.dtype == np.float32
        wanted = np.asarray(wanted)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
