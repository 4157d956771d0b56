"""The attention operators of com.microsoft against ONNX Runtime."""

import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, assert_same, normal, onnx_runtime, run
from tests.ops.quantized_helpers import assert_jit_matches_onnx_runtime, codes, microsoft, scales


def int32(*values):
    return np.array(values, np.int32)


PADDING = int32([1, 1, 0], [0, 0, 0])
COS, SIN = np.cos(normal(12, 8)), np.sin(normal(12, 8))


@pytest.mark.parametrize(
    ("others", "attributes"),
    [
        ([], {"scale": 0.7}),
        ([int32(2, 3)], {}),
        ([int32(2, 3, 1, 0)], {}),
        ([int32([1, 1, 0], [0, 1, 1])], {"mask_filter_value": -2.0}),
        ([codes(2, 3, 3).astype(np.int32) % 2 | np.eye(3, dtype=np.int32)], {}),
        ([None, None, normal(1, 2, 3, 3)], {"qkv_hidden_sizes": [6, 6, 12]}),
        ([int32([1, 0, 1, 1, 1], [1, 1, 1, 0, 1]), normal(2, 2, 2, 2, 4)], {"unidirectional": 1}),
    ],
)
def test_attention(others, attributes):
    inputs = [normal(2, 3, 5), normal(5, 24), normal(24), *others]
    outputs = 2 if len(others) == 2 else 1
    model = microsoft("Attention", inputs, num_heads=2, outputs=outputs, **attributes)
    assert_jit_matches_onnx_runtime(*model)


def test_a_row_of_padding_alone_still_attends():
    inputs = [normal(2, 3, 5), normal(5, 24), normal(24), PADDING]
    # Scores next to -10000 keep three decimals.
    assert_matches_onnx_runtime(*microsoft("Attention", inputs, num_heads=2), atol=3e-3)


@pytest.mark.parametrize("per_column", [(), (24,)])
def test_quantized_attention(per_column):
    weight = [codes(5, 24, dtype=np.int8), normal(24), scales(), scales(*per_column, size=0.005)]
    zeros = [np.uint8(120), codes(*per_column, dtype=np.int8)]
    inputs = [codes(2, 3, 5), *weight, int32(2, 3), *zeros, normal(2, 2, 2, 0, 4)]
    model = microsoft("QAttention", inputs, num_heads=2, unidirectional=1, outputs=2)
    assert_jit_matches_onnx_runtime(*model)


Q, K, V = normal(2, 3, 8), normal(2, 3, 8, seed=1), normal(2, 3, 8, seed=2)
PAST = [normal(2, 2, 2, 4), normal(2, 2, 2, 4, seed=1)]


@pytest.mark.parametrize(
    ("inputs", "attributes"),
    [
        ([Q, normal(2, 5, 8), normal(2, 5, 6), normal(22), int32(4, 5)], {}),
        ([Q, normal(2, 2, 5, 4), normal(2, 2, 5, 4, seed=1), normal(24)], {}),
        ([Q, K, V, None, int32([1, 1, 0], [0, 1, 1]), normal(2, 1, 3, 3)], {"scale": 0.2}),
        ([Q, K, V, normal(24), None, None, *PAST], {"unidirectional": 1, "outputs": 3}),
        ([Q[:, :1], K[:, :1], V[:, :1], None, None, None, *PAST], {"outputs": 3}),
    ],
)
def test_multi_head_attention(inputs, attributes):
    model = microsoft("MultiHeadAttention", inputs, num_heads=2, **attributes)
    assert_jit_matches_onnx_runtime(*model)


def test_packed_multi_head_attention():
    """ONNX Runtime has the packed forms on GPU only, so it runs the same values unpacked."""
    expected = onnx_runtime(*microsoft("MultiHeadAttention", [Q, K, V], num_heads=2))
    packed = np.stack([x.reshape(2, 3, 2, 4) for x in (Q, K, V)], 3)
    for inputs in ([packed], [Q, packed[:, :, :, 1:]]):
        assert_same(run(*microsoft("MultiHeadAttention", inputs, num_heads=2)), expected, 1e-4)


@pytest.mark.parametrize(
    ("x", "positions", "attributes"),
    [
        (normal(2, 3, 32), [4], {}),
        (normal(2, 2, 3, 16), [[3, 1, 0], [9, 10, 11]], {"interleaved": 1}),
        (normal(2, 3, 48), [[3, 1, 0], [5, 6, 7]], {"num_heads": 2, "rotary_embedding_dim": 16}),
    ],
)
def test_rotary_embedding(x, positions, attributes):
    model = microsoft("RotaryEmbedding", [x, np.array(positions), COS, SIN], **attributes)
    assert_matches_onnx_runtime(*model)


def grouped(ends, new, held, total, *others, packed=False, size=16, **attributes):
    """Four query heads on two key heads. Like ONNX Runtime, the cache is zero past its ends."""
    batch = len(ends)
    q, k, v = (normal(batch, new, heads * size, seed=at) for at, heads in enumerate((4, 2, 2)))
    filled = np.arange(held)[:, None] < np.reshape(ends, (-1, 1, 1, 1)) - new
    past = [normal(batch, 2, held, size, seed=at) * filled if held else None for at in range(2)]
    first = [np.concatenate([q, k, v], -1), None, None] if packed else [q, k, v]
    inputs = [*first, *past, int32(*ends) - 1, np.int32(total), *others]
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3} | attributes
    return microsoft("GroupQueryAttention", inputs, **options)


@pytest.mark.parametrize(
    "model",
    [
        grouped([4, 4], 4, 0, 4, COS, SIN, do_rotary=1, packed=True),
        grouped([6, 3], 1, 5, 6, COS, SIN, do_rotary=1, rotary_interleaved=1, size=32),
        grouped([7], 3, 4, 7, local_window_size=2, softcap=1.5, scale=0.4),
        grouped([5, 2], 1, 9, 5, COS, SIN, np.array([[7], [3]]), do_rotary=1),
        grouped([5], 2, 3, 5, None, None, None, normal(1, 4, 2, 5), normal(4)),
        grouped([5], 2, 3, 5, smooth_softmax=1, qk_output=2, outputs=4),
        grouped([5], 2, 3, 5, qk_output=1, outputs=4),
        grouped([3], 3, 0, 3, causal=0),
    ],
)
def test_group_query_attention(model):
    assert_matches_onnx_runtime(*model)


def test_a_right_padded_prompt():
    model = grouped([2, 4], 4, 0, 4)
    (actual, *_), (expected, *_) = run(*model), onnx_runtime(*model)
    assert_same([actual[0, :2], actual[1]], [expected[0, :2], expected[1]], 1e-4, 1e-5)


def test_a_right_padded_chunk_equals_the_same_tokens_unpadded():
    model, feeds = grouped([6], 3, 9, 9, *[None] * 9, int32(2))
    unpadded = {name: feeds[name][:, :2] for name in ("x0", "x1", "x2")}
    short, short_feeds = grouped([6], 2, 9, 6)
    expected, *_ = onnx_runtime(short, short_feeds | unpadded | {n: feeds[n] for n in ("x3", "x4")})
    assert_same(run(model, feeds)[0][:, :2], expected, 1e-4, 1e-5)


def test_query_and_key_norms():
    """ONNX Runtime has them on GPU only, so it is given inputs that are normalised already."""
    weights = normal(16), normal(16, seed=1)
    model, feeds = grouped([3], 3, 0, 3)
    for name, weight in zip(("x0", "x1"), weights):
        heads = feeds[name].reshape(1, 3, -1, 16)
        normed = heads / np.sqrt((heads**2).mean(-1, keepdims=True) + 0.5) * weight
        feeds[name] = normed.reshape(1, 3, -1)
    actual = run(*grouped([3], 3, 0, 3, *[None] * 7, *weights, qk_norm_epsilon=0.5))
    assert_same(actual, onnx_runtime(model, feeds), 1e-4, 1e-5)


def test_a_fixed_cache_needs_no_known_value():
    assert_jit_matches_onnx_runtime(*grouped([6, 3], 1, 9, 6, COS, SIN, do_rotary=1))


def test_direct_calls_with_a_fixed_cache_share_one_program(caplog):
    model = onnx_jax.load(grouped([4], 1, 9, 4)[0])
    model(grouped([4], 1, 9, 4)[1])
    with jax.log_compiles():
        model(grouped([5], 1, 9, 5)[1])
    assert "Compiling" not in caplog.text


def test_a_full_cache_is_a_fault():
    model, feeds = grouped([6], 1, 5, 5)
    with pytest.raises(onnx_jax.InputError, match=r"must fit a cache of 5.*got 6"):
        run(model, feeds)
    # Under jit the length that would make the cache grow is hidden.
    y, *_ = jax.jit(onnx_jax.load(model))(feeds | {"x6": np.int32(6)})
    assert np.isnan(y).all()


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (grouped([3], 3, 0, 3, k_quant_type="PER_TENSOR"), "k_quant_type"),
        (grouped([3], 3, 4, 3, sliding_window_cache=1), "sliding_window_cache"),
        (microsoft("Attention", [Q, normal(8, 24)], num_heads=2, do_rotary=1), "do_rotary"),
        (grouped([3], 3, 0, 3, newfangled=1), "newfangled"),
        (microsoft("MultiHeadAttention", [Q, K, V], num_heads=2, outputs=4), "qk"),
        (microsoft("RotaryEmbedding", [Q, int32(0), COS, SIN], scale=2.0), "scale"),
    ],
)
def test_unsupported_variants_are_refused_by_name(model, name):
    with pytest.raises(onnx_jax.UnsupportedError, match=name):
        run(*model)
