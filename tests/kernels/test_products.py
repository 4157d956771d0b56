"""Products at the shapes that are split into parts, against NumPy in float64."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_same, node_model, normal


@pytest.mark.parametrize(
    ("a", "b"), [((2, 9, 768), (768, 40)), ((49, 320), (320, 16)), ((1, 1, 258), (258, 512))]
)
def test_values_and_gradients(a, b):
    a, b = normal(*a), normal(*b)
    y, (_, pull_back) = onnx_jax.op("MatMul")(a, b), jax.vjp(onnx_jax.op("MatMul"), a, b)
    cotangent = normal(*y.shape).astype(float)
    rows = cotangent.reshape(-1, b.shape[1])
    expected = a.astype(float) @ b, cotangent @ b.T, a.reshape(len(rows), -1).T @ rows
    for got, wanted in zip((y, *pull_back(cotangent.astype(np.float32))), expected):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-5 * np.abs(wanted).max())


@pytest.mark.parametrize("shape", [(40,), (1, 40), (1, 1, 40)])
def test_one_row_in_bfloat16(shape):
    a, b = (normal(*each).astype(jax.numpy.bfloat16).astype("f") for each in (shape, (40, 7)))
    model, feeds = node_model("MatMul", [a, b], stored=[1])
    assert_same(onnx_jax.load(model, precision="bfloat16")(feeds), a @ b, atol=1e-5)


@pytest.mark.parametrize("rows", [0, 1, 3, 70])
def test_a_large_transposed_weight_is_not_copied(rows):
    a, b = normal(rows, 2048), normal(2048, 2048)
    proto, feeds = node_model("Gemm", [a, b], stored=[1], transB=1)
    model = onnx_jax.load(proto)
    before = sum(x.nbytes for x in jax.live_arrays())
    assert_same(model(feeds), (a @ b.T.astype(float)).astype("f"), atol=5e-4)
    if jax.default_backend() == "cpu":
        assert sum(x.nbytes for x in jax.live_arrays()) - before < b.nbytes / 2
