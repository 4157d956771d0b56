"""Products at the shapes and on the processors that have kernels of their own."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.kernels import products, target
from tests.devices import ON_CPU
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, normal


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


def test_first_and_second_derivatives_of_weights_that_many_rows_share():
    x, w, direction = normal(1536, 6), normal(6, 5), (normal(1536, 6, seed=1), normal(6, 5, seed=1))
    model = onnx_jax.load(node_model("MatMul", [x, w], stored=[1])[0])

    def derivatives(product):
        gradient = jax.grad(lambda x, w: jax.numpy.sin(product(x, w)).sum(), (0, 1))
        return jax.jvp(gradient, (x, w), direction)

    actual = derivatives(lambda x, w: model.apply({"x1": w}, x))
    expected = derivatives(lambda x, w: jax.numpy.matmul(x, w, precision="highest"))
    assert_same(actual, expected, 1e-4, 1e-3)


@pytest.fixture(params=[{"AVX2"}, {"X86_V3", "X86_V4"}], ids=["AVX2", "AVX-512"])
def processor(request, monkeypatch):
    """Kernels are chosen as for this one, whatever the tests run on."""
    monkeypatch.setattr(target, "_cpu_features", lambda: request.param)
    products._kernels.cache_clear()


@pytest.mark.parametrize("rows", [(1,), (2,), (3, 7), (2, 40), (2, 600)])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_stored_weights_for_any_count_of_rows(processor, rows, precision):
    a, b = normal(*rows, 300), normal(300, 260)
    proto, feeds = node_model("MatMul", [a, b], stored=[1])
    rounded = [x.astype(jax.numpy.dtype(precision)).astype(float) for x in (a, b)]
    actual = onnx_jax.load(proto, precision=precision)(feeds)
    assert_same(actual, np.matmul(*rounded).astype("f"), atol=2e-4)


@pytest.mark.parametrize("rows", [1, 5, 70])
@pytest.mark.parametrize("transposed", [0, 1])
def test_gradients_for_any_count_of_rows(processor, rows, transposed):
    a, b, cotangent = normal(rows, 300), normal(300, 260), normal(rows, 260)
    stored = b.T if transposed else b
    model = onnx_jax.load(node_model("Gemm", [a, stored], stored=[1], transB=transposed)[0])

    def gradients(a, params):
        _, of_both = jax.vjp(model.apply, params, a)
        return jax.tree.leaves((of_both(cotangent), jax.vjp(model, a)[1](cotangent)))

    of_a, of_b = cotangent @ b.T, a.T @ cotangent
    expected = [of_b.T if transposed else of_b, of_a, of_a]
    assert_same(jax.jit(gradients)(a, model.params), expected, atol=2e-4)


@pytest.mark.parametrize("attributes", [{}, {"transA": 1}, {"transB": 1}])
def test_gemm_keeps_its_attributes(processor, attributes):
    inputs = [normal(260, 260), normal(260, 260, seed=1), normal(260)]
    proto, feeds = node_model("Gemm", inputs, stored=[1], alpha=0.5, beta=2.0, **attributes)
    assert_matches_onnx_runtime(proto, feeds, atol=2e-4)


@pytest.mark.parametrize("inner", [8704, 8209])
@pytest.mark.parametrize("transposed", [0, 1])
def test_a_long_sum(processor, inner, transposed):
    a, b = normal(40, inner), normal(inner, 9)
    proto, feeds = node_model("Gemm", [a, b.T if transposed else b], stored=[1], transB=transposed)
    assert_same(onnx_jax.load(proto)(feeds), (a.astype(float) @ b).astype("f"), atol=1e-3)


@pytest.mark.parametrize("size", [3, 9])
def test_a_convolution_as_a_product(processor, size):
    inputs = [normal(1, 300, size, size), normal(260, 300, 1, 1)]
    assert_matches_onnx_runtime(*node_model("Conv", inputs, stored=[1]), atol=2e-4)


@pytest.mark.parametrize("placement", [{}, {"strides": [2, 3]}, {"pads": [1, 0, 2, 1]}])
def test_wide_1x1_filters_are_not_copied_for_avx2(placement, monkeypatch):
    monkeypatch.setattr(target, "_cpu_features", lambda: {"AVX2"})
    inputs = [normal(2, 1024, 7, 7), normal(1024, 1024, 1, 1) / 32, normal(1024)]
    proto, feeds = node_model("Conv", inputs, stored=[1, 2], **placement)
    assert_matches_onnx_runtime(proto, feeds, atol=2e-4)
    model, before = onnx_jax.load(proto), {id(x): x for x in jax.live_arrays()}
    model(feeds)
    if ON_CPU:
        assert (
            sum(x.nbytes for x in jax.live_arrays() if id(x) not in before) < inputs[1].nbytes / 2
        )


@pytest.mark.parametrize("shape", [(40,), (1, 40), (1, 1, 40)])
def test_one_row_in_bfloat16(processor, shape):
    a, b = (normal(*each).astype(jax.numpy.bfloat16).astype("f") for each in (shape, (40, 7)))
    model, feeds = node_model("MatMul", [a, b], stored=[1])
    assert_same(onnx_jax.load(model, precision="bfloat16")(feeds), a @ b, atol=1e-5)


@pytest.mark.parametrize("rows", [0, 1, 3, 70])
def test_a_large_transposed_weight_is_not_copied(processor, rows):
    a, b = normal(rows, 2048), normal(2048, 2048)
    proto, feeds = node_model("Gemm", [a, b], stored=[1], transB=1)
    model = onnx_jax.load(proto)
    before = sum(x.nbytes for x in jax.live_arrays())
    assert_same(model(feeds), (a @ b.T.astype(float)).astype("f"), atol=5e-4)
    if ON_CPU:
        assert sum(x.nbytes for x in jax.live_arrays()) - before < b.nbytes / 2


@pytest.mark.parametrize("batch", [1, 3, 5, 20, 40])
@pytest.mark.parametrize(("kind", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_wide_recurrent_layers(processor, kind, gates, batch):
    size = 260
    w, r = (normal(2, gates * size, size, seed=seed) / size**0.5 for seed in (1, 2))
    inputs = [normal(4, batch, size), w.astype("f"), r.astype("f"), normal(2, 2 * gates * size)]
    attributes = {"hidden_size": size, "direction": "bidirectional"}
    proto, feeds = node_model(kind, inputs, stored=[1, 2, 3], **attributes)
    assert_matches_onnx_runtime(proto, feeds, atol=1e-5)
