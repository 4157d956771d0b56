"""What the node tests leave out of the standard attention operators: gradients, faults, export."""

import jax
import numpy as np
import onnx
import pytest
from jax.test_util import check_grads

import onnx_jax
from onnx_jax.kernels import attention
from tests.helpers import (
    assert_matches_onnx_runtime,
    assert_same,
    node_model,
    normal,
    onnx_runtime,
    parse,
    run,
)

needs_opset_29 = pytest.mark.skipif(not onnx.defs.has("Pack"), reason="onnx is older than opset 29")


def doubles(*shapes):
    return [normal(*shape, seed=at, dtype=np.float64) for at, shape in enumerate(shapes)]


@pytest.mark.parametrize("is_bias", [False, True])
def test_a_row_that_sees_nothing_is_zero_with_finite_gradients(is_bias):
    mask = np.array([[1, 0, 1], [0, 0, 0]], bool)
    mask = np.where(mask, 0.5, -np.inf) if is_bias else mask
    inputs = doubles((1, 4, 2, 3), (1, 2, 3, 3), (1, 2, 3, 5))
    with jax.enable_x64(True):
        attend = jax.jit(lambda *x: onnx_jax.op("Attention")(*x, mask, softcap=2.0))
        assert not attend(*inputs)[:, :, 1].any()
        check_grads(attend, inputs, order=2, modes=["rev"])


@pytest.mark.parametrize("mask", [None, normal(5, 7), normal(2, 4, 5, 7), normal(2, 1, 5, 7) > -1])
def test_attention_a_head_at_a_time(monkeypatch, mask):
    monkeypatch.setattr(attention, "_suits_one_head", lambda query, key: key.shape[1] > 1)
    inputs = [normal(2, 4, 5, 3), normal(2, 2, 7, 3), normal(2, 2, 7, 6), mask]
    assert_matches_onnx_runtime(*node_model("Attention", inputs, opset=23))


def test_attention_exports_with_symbolic_lengths():
    proto = parse(
        """g (float[B, S, 8] x, float[B, 2, P, 4] past) => (float[] y, float[] k, float[] v) {
            y, k, v = Attention<is_causal=1, q_num_heads=2, kv_num_heads=2>(x, x, x, , past, past)
        }""",
        opset=23,
    )
    feeds = {"x": normal(2, 3, 8), "past": normal(2, 2, 5, 4)}
    exported = onnx_jax.load(proto).export()
    assert_same(exported.call(*feeds.values()), onnx_runtime(proto, feeds), 1e-4, 1e-5)


@pytest.mark.parametrize("position", [-1, 5])
def test_a_position_outside_the_rotary_table_is_a_fault(position):
    inputs = [normal(1, 1, 2, 4), normal(5, 2), normal(5, 2), np.array([[0, position]])]
    with pytest.raises(onnx_jax.InputError, match=f"5 rotary angles; got {position}"):
        run(*node_model("RotaryEmbedding", inputs, opset=23))


@needs_opset_29
def test_linear_attention_in_two_calls_equals_one():
    q, k, v, decay, beta = (normal(2, 6, n, seed=n) / 2 for n in (8, 4, 6, 2, 1))
    layer = onnx_jax.op("LinearAttention")

    def call(part, state):
        sliced = [x[:, part] for x in (q, k, v, -abs(decay), beta)]
        return layer(*sliced[:3], state, *sliced[3:], q_num_heads=4, kv_num_heads=2)

    whole, final = call(slice(6), None)
    _, state = call(slice(2), None)
    assert_same(call(slice(2, 6), state), [whole[:, 2:], final])


@needs_opset_29
@pytest.mark.parametrize(("rows", "groups"), [(1, 9), (40, 3), (17, 5)])
def test_grouped_matmul_with_uneven_groups(rows, groups):
    x, weights, bias = doubles((rows, 4), (groups, 3, 4), (groups, 3))
    chosen = np.minimum(np.random.default_rng(0).geometric(0.5, (rows, 2)), groups) - 1
    with jax.enable_x64(True):
        layer = jax.jit(lambda x, w, b: onnx_jax.op("GroupedMatMul")(x, w, chosen, b, transB=1))
        expected = np.einsum("mk,msnk->msn", x, weights[chosen]) + bias[chosen]
        assert_same(layer(x, weights, bias), expected)
        check_grads(layer, (x, weights, bias), order=1, modes=["rev"])


@needs_opset_29
def test_a_negative_group_is_a_fault():
    inputs = [normal(1, 4), normal(2, 4, 3), np.array([[-1]])]
    with pytest.raises(onnx_jax.InputError, match="outside the 2 groups; got -1"):
        run(*node_model("GroupedMatMul", inputs, opset=29))
