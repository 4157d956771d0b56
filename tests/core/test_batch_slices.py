"""On CPU, a large batch runs a few samples at a time, with the same values and gradients."""

import re

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.tracing import batch_slices
from tests.core.agreement import assert_close, assert_keeps_gradients
from tests.core.random_graphs import RandomGraph
from tests.devices import TAKES_SLICES, only_on_cpu
from tests.helpers import normal, onnx_runtime, parse, seeds


def test_a_large_batch_runs_in_slices_with_the_same_values_and_gradients():
    text = """g (float[N,4,128,128] x, float[N,1,1,1] gain) => (y, r) {
        a = Conv <pads = [1, 1, 1, 1]> (x, w)
        r = Relu(a)
        shifted = Add(r, per_sample)
        p = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (r)
        mixed = Softmax <axis = 0> (p)
        scaled = Mul(mixed, gain)
        total = ReduceMax(shifted)
        y = Add(scaled, total)
    }"""
    proto = parse(text, w=normal(32, 4, 3, 3), per_sample=normal(6, 1, 1, 1))
    feeds = {"x": normal(6, 4, 128, 128), "gain": normal(6, 1, 1, 1, seed=1)}
    fast, plain = (onnx_jax.load(proto, optimize=each) for each in (True, False))
    assert ("scan" in str(jax.make_jaxpr(fast)(feeds))) == TAKES_SLICES
    assert_close(fast(feeds), onnx_runtime(proto, feeds))

    def gradient(model):
        return jax.grad(lambda params: (model.apply(params, feeds)[0] ** 2).mean())(model.params)

    assert_close(gradient(fast), gradient(plain))


@pytest.fixture
def tiny_slices(monkeypatch):
    sizes = {"_IMAGE_BYTES": 1024, "_ROW_BYTES": 1024, "_SMALLEST_BYTES": 0, "_COST_OF_WEIGHT": 0}
    for name, size in sizes.items():
        monkeypatch.setattr(batch_slices, name, size)


@pytest.mark.parametrize("seed", seeds(25, 400))
def test_random_graphs_keep_their_values_in_slices(seed, tiny_slices):
    graph = RandomGraph(2000 + seed, batches=(4, 5, 6))
    x = normal(*graph.input_shape)
    assert_close(onnx_jax.load(graph.model())(x), onnx_runtime(graph.model(), {"x": x}))


@pytest.mark.parametrize("seed", seeds(6, 300))
def test_random_graphs_keep_their_gradients_in_slices(seed, tiny_slices):
    assert_keeps_gradients(RandomGraph(2000 + seed, batches=(4, 5, 6)))


@only_on_cpu
@pytest.mark.parametrize(("taps", "is_kept"), [(1, False), (5, True)])
def test_a_gradient_runs_cheap_layers_again_and_keeps_dear_ones(taps, is_kept):
    text = "g (float[8,16,128,128] x) => (y) { h = Conv(x, w) s = Sin(h) y = Conv(s, w) }"
    model = onnx_jax.load(parse(text, w=normal(16, 16, taps, taps)))
    x = jax.ShapeDtypeStruct((8, 16, 128, 128), np.float32)
    _, pull_back = jax.eval_shape(lambda x: jax.vjp(lambda p: model.apply(p, x), model.params), x)
    assert (sum(kept.size for kept in jax.tree.leaves(pull_back)) > 1.5 * x.size) == is_kept


@pytest.mark.parametrize(
    ("node", "argument", "is_sliced"),
    [
        ('Pad <mode = "reflect"> (h, argument)', [0, 0, 1, 2, 0, 0, 2, 1], True),
        ("Pad(h, argument)", [1, 0, 0, 0, -1, 0, 0, 0], False),
        ('Resize <mode = "linear"> (h, , argument)', np.float32([1, 1, 1.5, 2]), True),
        ('Resize <mode = "linear"> (h, , argument)', np.float32([1.1, 1, 1.5, 2]), False),
        ("Resize(h, , , argument)", [5, 4, 9, 12], True),
        ("Resize(h, , , argument)", [10, 4, 9, 12], False),
        ("Tile(h, argument)", [1, 1, 2, 3], True),
        ("Tile(h, argument)", [2, 1, 1, 1], False),
        ("Unsqueeze(h, argument) moved = Squeeze(first)", [2], True),
        ("GlobalMaxPool(h) moved = Expand(first, argument)", [5, 1, 9, 9], True),
        ("Expand(h, argument)", [5, 5, 4, 6, 6], False),
        ("Flatten <axis = 2> (h)", 0, True),
        ("DepthToSpace <blocksize = 2> (h)", 0, True),
        ("LpNormalization <axis = 1> (h)", 0, True),
        ("LpNormalization <axis = 0> (h)", 0, False),
        ("Relu(h) a, b = Split <axis = 1> (first, argument) moved = Mul(a, b)", [1, 3], True),
        ("Relu(h) a, b = Split <axis = 0> (first, argument) moved = Mul(a, b)", [1, 4], False),
        ("Relu(h) moved = BatchNormalization(first, v, v, v, v)", 0, True),
        (
            "Relu(h) moved, m, s = BatchNormalization <training_mode = 1> (first, v, v, v, v)",
            0,
            False,
        ),
        (
            "QuantizeLinear(h, argument) moved = DequantizeLinear(first, argument)",
            np.float32(1),
            True,
        ),
        ("QuantizeLinear <axis = 0> (h, argument) moved = Cast <to = 1> (first)", normal(5), False),
    ],
)
def test_slices_go_on_where_samples_stay_apart(node, argument, is_sliced, tiny_slices):
    nodes = f"first = {node}" if "moved" in node else f"moved = {node}"
    text = f"g (float[5,4,6,6] x) => (y) {{ h = Conv(x, w) {nodes} y = Sin(moved) }}"
    proto = parse(text, w=normal(4, 4, 1, 1), v=normal(4) ** 2, argument=argument)
    x = normal(5, 4, 6, 6)
    model = onnx_jax.load(proto)
    assert_close(model(x), onnx_jax.load(proto, optimize=False)(x))
    if TAKES_SLICES:
        assert (sine_size(model, x) == model(x).size / 5) == is_sliced


def sine_size(model, *inputs):
    """The elements that the model's only Sin takes at a time."""
    [shape] = re.findall(r"f32\[([\d,]+)\] = sin", str(jax.make_jaxpr(model)(*inputs)))
    return np.prod([*map(int, shape.split(","))])


TRANSFORMERS = {
    "fused by ONNX Runtime": """
        h = MatMul(x, w)
        a = com.microsoft.Attention <num_heads = 2> (h, qkv, qkv_bias, lengths)
        n, "", "", sum = com.microsoft.SkipLayerNormalization(a, h, gain)
        mixed = Mul(n, sum)""",
    "a list of tokens": """
        rows = Reshape(x, as_rows)
        h = Gemm(rows, w)
        q = Reshape(h, as_samples)
        k = Transpose <perm = [0, 2, 1]> (q)
        scores = MatMul(q, k)
        weights = Softmax(scores)
        mixed = MatMul(weights, q)""",
}


@pytest.mark.parametrize("name", TRANSFORMERS)
def test_a_transformer_runs_in_slices_that_its_vocabulary_does_not_shrink(name, tiny_slices):
    text = f"""g (float[10,6,8] x, int32[10] lengths) => (y) {{
        {TRANSFORMERS[name]}  last = Sin(mixed)  y = MatMul(last, words) }}"""
    stored = {"w": normal(8, 8) / 3, "qkv": normal(8, 24) / 3, "words": normal(8, 99)}
    stored |= {"qkv_bias": normal(24), "gain": normal(8), "as_rows": [60, 8]}
    proto = parse(text, domains={"com.microsoft": 1}, as_samples=[10, 6, 8], **stored)
    feeds = {"x": normal(10, 6, 8), "lengths": np.arange(10, dtype=np.int32) % 6 + 1}
    model = onnx_jax.load(proto)
    assert_close(model(feeds), onnx_runtime(proto, feeds))
    if TAKES_SLICES:
        assert sine_size(model, feeds) == 5 * 6 * 8


def test_attention_runs_in_uneven_slices_with_each_samples_mask(tiny_slices):
    text = """g (float[7,6,8] x, float[7,1,1,6] mask) => (y) {
        h = MatMul(x, w)
        split = Reshape(h, by_head)
        q = Transpose <perm = [0, 2, 1, 3]> (split)
        merged = Reshape(q, all_heads)
        flipped = Transpose <perm = [0, 2, 1]> (merged)
        k = Reshape(flipped, as_keys)
        products = MatMul(q, k)
        scores = Add(products, mask)
        weights = Softmax(scores)
        y = MatMul(weights, q)
    }"""
    shapes = {"by_head": [7, 6, 2, 4], "all_heads": [14, 6, 4], "as_keys": [7, 2, 4, 6]}
    proto = parse(text, w=normal(8, 8) / 3, **shapes)
    model, feeds = onnx_jax.load(proto), {"x": normal(7, 6, 8), "mask": normal(7, 1, 1, 6)}
    assert_close(model(feeds), onnx_runtime(proto, feeds))
    if TAKES_SLICES:
        assert "f32[4,2,6,6] = exp" in str(jax.make_jaxpr(model)(feeds))


@pytest.mark.parametrize("size", [2, 24, 29])
def test_vmap_runs_in_slices_and_leaves_unmapped_results_alone(size):
    text = """g (float[1,4,64,64] x, int64[3] flags) => (y, found) {
        y = Conv(x, w)
        shifted = Abs(flags)
        found = NonZero(shifted)
    }"""
    w, xs = normal(32, 4, 1, 1), normal(size, 1, 4, 64, 64)
    model, flags = onnx_jax.load(parse(text, w=w)), np.array([2**40, 0, 1])
    ys, found = jax.vmap(lambda x: tuple(model(x, flags)), out_axes=(0, None))(xs)
    assert_close(ys, np.einsum("nbihw,oi->nbohw", xs, w[..., 0, 0]))
    assert found.tolist() == [[0, 2]]

    mapped = jax.vmap(onnx_jax.load(parse(text, w=w), outputs=["y"]))
    is_sliced = TAKES_SLICES and size > 2
    assert ("scan" in str(jax.make_jaxpr(mapped)(xs))) == is_sliced
    gradient = jax.grad(lambda x: mapped(x).sum())(xs)
    assert_close(gradient, np.broadcast_to(w.sum(0), xs.shape))
