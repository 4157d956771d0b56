"""Products at the shapes that are split into parts, against NumPy in float64."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import normal


@pytest.mark.parametrize(("a", "b"), [((2, 9, 768), (768, 40)), ((49, 320), (320, 16))])
def test_values_and_gradients(a, b):
    a, b = normal(*a), normal(*b)
    y, pull_back = jax.vjp(onnx_jax.op("MatMul"), a, b)
    cotangent = normal(*y.shape).astype(float)
    rows = cotangent.reshape(-1, b.shape[1])
    expected = a.astype(float) @ b, cotangent @ b.T, a.reshape(len(rows), -1).T @ rows
    for got, wanted in zip((y, *pull_back(cotangent.astype(np.float32))), expected):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())
