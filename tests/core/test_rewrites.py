"""Rewrites change no value and no gradient, and they do fire on what exporters write."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.tracing import interpreter
from tests.core.random_graphs import RandomGraph
from tests.helpers import assert_matches_onnx_runtime, normal, onnx_runtime, parse


def assert_close(actual, expected):
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4 * max(np.abs(wanted).max(), 1))


def seeds(quick, thorough):
    return [s if s < quick else pytest.param(s, marks=pytest.mark.large) for s in range(thorough)]


@pytest.mark.parametrize("seed", seeds(40, 600))
def test_random_graphs_keep_their_values(seed):
    graph = RandomGraph(seed)
    x = normal(*graph.input_shape)
    plain = onnx_jax.load(graph.model(), optimize=False)(x)
    assert_close(onnx_jax.load(graph.model())(x), plain)
    assert_close(plain, onnx_runtime(graph.model(), {"x": x}))


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_random_graphs_keep_their_gradients(seed):
    graph = RandomGraph(1000 + seed)

    def gradients(model):
        def loss(params, x):
            return sum(
                (y * normal(*y.shape)).sum() for y in jax.tree.leaves(model.apply(params, x))
            )

        return jax.jit(jax.grad(loss, (0, 1)))(model.params, normal(*graph.input_shape))

    fast, plain = (onnx_jax.load(graph.model(), optimize=each) for each in (True, False))
    assert_close(gradients(fast), gradients(plain))


@pytest.fixture
def rewritten(monkeypatch):
    """Checks a model against ONNX Runtime, and gives the nodes that each call of it runs."""
    graphs, rewrite = [], interpreter.rewrite
    monkeypatch.setattr(interpreter, "rewrite", lambda g: graphs.append(rewrite(g)) or graphs[-1])

    def run(model, **feeds):
        assert_matches_onnx_runtime(model, feeds)
        [graph] = graphs
        nodes = [node for node in graph.nodes if node.outputs[0] not in graph.fixed]
        return {node: graph.specs[node.outputs[0]] for node in nodes if node.op_type != "Output"}

    return run


def op_types(nodes):
    return [node.op_type for node in nodes]


STATISTICS = {"s": normal(4), "b": normal(4, seed=1), "m": normal(4, seed=2), "v": normal(4) ** 2}


@pytest.mark.parametrize(
    ("layer", "x", "w"),
    [
        ("Conv", (2, 4, 5), (4, 4, 3)),
        ("ConvTranspose <group = 2>", (2, 4, 5), (4, 2, 3)),
        ("Gemm <transB = 1>", (2, 4), (4, 4)),
    ],
)
def test_batch_normalization_is_folded(rewritten, layer, x, w):
    dims = ",".join(map(str, x))
    text = (
        f"g (float[{dims}] x) => (y) {{ h = {layer} (x, w) y = BatchNormalization(h, s, b, m, v) }}"
    )
    nodes = rewritten(parse(text, w=normal(*w), **STATISTICS), x=normal(*x))
    assert set(op_types(nodes)) - {"Transpose"} == {layer.split()[0]}


def test_a_network_is_transposed_only_at_its_ends(rewritten):
    text = """g (float[2,4,6,6] x) => (y) {
        a = Conv(x, w)
        r = Relu(a)
        p = MaxPool <kernel_shape = [2, 2]> (r)
        gate = ReduceMean(p, spatial)
        gated = Mul(p, gate)
        both = Concat <axis = 1> (gated, p)
        half = Slice(both, two, six, one)
        padded = Pad(half, pads)
        y = Conv(padded, w)
    }"""
    ints = {"spatial": [2, 3], "two": [2], "six": [6], "one": [1], "pads": [0, 0, 1, 0, 0, 0, 0, 2]}
    nodes = rewritten(parse(text, w=normal(4, 4, 3, 3), **ints), x=normal(2, 4, 6, 6))
    assert op_types(nodes).count("Transpose") == 2


BLOCK = """
    mean = ReduceMean <axes = [-1]> (x)
    centred = Sub(x, mean)
    squares = Pow(centred, two)
    variance = ReduceMean <axes = [-1]> (squares)
    guarded = Add(variance, epsilon)
    deviation = Sqrt(guarded)
    n = Div(centred, deviation)
    keys = Transpose <perm = [0, 2, 1]> (n)
    products = MatMul(n, keys)
    scores = Div(products, two)
    weights = Softmax <axis = 2> (scores)
    mixed = MatMul(weights, n)
    h = MatMul(mixed, w)
    scaled = Div(h, root)
    erf = Erf(scaled)
    gate = Add(erf, one)
    gated = Mul(h, gate)
    out = Mul(gated, half)
"""
NUMBERS = {"two": 2, "epsilon": 1e-5, "root": 2**0.5, "one": 1, "half": 0.5}
BLOCK_TENSORS = {name: np.float32(n) for name, n in NUMBERS.items()} | {"w": normal(8, 8)}


def test_decomposed_transformer_layers_are_recognised(rewritten):
    model = parse(f"g (float[2,5,8] x) => (out) {{ {BLOCK} }}", opset=12, **BLOCK_TENSORS)
    nodes = rewritten(model, x=normal(2, 5, 8))
    assert op_types(nodes) == ["LayerNormalization", "Transpose", "attention", "MatMul", "Gelu"]


def test_only_the_class_token_goes_through_the_last_layer(rewritten):
    text = f"g (float[2,5,8] x) => (y) {{ {BLOCK} y = Gather <axis = 1> (out, last) }}"
    nodes = rewritten(parse(text, opset=12, last=-1, **BLOCK_TENSORS), x=normal(2, 5, 8))
    shapes = {node.op_type: spec.shape for node, spec in nodes.items()}
    assert shapes["attention"] == shapes["MatMul"] == shapes["Gelu"] == (2, 1, 8)
