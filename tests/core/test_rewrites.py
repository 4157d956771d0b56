"""Rewrites change no value and no gradient, and they do fire on what exporters write."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.tracing import interpreter
from onnx_jax.tracing.weights import Weights
from tests.core.agreement import assert_close, assert_keeps_gradients
from tests.core.random_graphs import RandomGraph
from tests.devices import only_on_cpu
from tests.helpers import assert_matches_onnx_runtime, normal, onnx_runtime, parse, seeds


@pytest.mark.parametrize("seed", seeds(40, 600))
def test_random_graphs_keep_their_values(seed):
    graph = RandomGraph(seed)
    x = normal(*graph.input_shape)
    plain = onnx_jax.load(graph.model(), optimize=False)(x)
    assert_close(onnx_jax.load(graph.model())(x), plain)
    assert_close(plain, onnx_runtime(graph.model(), {"x": x}))


@pytest.mark.parametrize("seed", seeds(8, 100))
def test_random_graphs_keep_their_gradients(seed):
    assert_keeps_gradients(RandomGraph(1000 + seed))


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


@pytest.mark.parametrize("axes", [[2, 3], [-1], [1], [0, 2], []])
def test_a_reduction_that_drops_axes_reads_channels_last(rewritten, axes):
    text = "g (float[2,4,6,5] x) => (y) { a = Conv(x, w) y = ReduceMax <keepdims = 0> (a, axes) }"
    nodes = rewritten(parse(text, w=normal(3, 4, 1, 1), axes=np.int64(axes)), x=normal(2, 4, 6, 5))
    assert (2, 3, 6, 5) not in [spec.shape for spec in nodes.values()]


@pytest.mark.parametrize(
    ("grouped", "is_fused"),
    [([2, 3, -1], True), ([2, 3, 2, -1], True), ([2, 4, -1], False), ([1, 3, -1], False)],
)
def test_group_normalization_is_recognised(rewritten, grouped, is_fused):
    text = """g (float[2,6,4,5] x) => (y) {
        a = Conv(x, w)
        groups = Reshape(a, grouped)
        normalized = InstanceNormalization <epsilon = 0.1> (groups, s, b)
        shape = Shape(a)
        back = Reshape(normalized, shape)
        y = Conv(back, w)
    }"""
    stored = {"w": normal(6, 6, 1, 1), "s": normal(grouped[1]), "b": normal(grouped[1], seed=1)}
    nodes = rewritten(parse(text, grouped=grouped, **stored), x=normal(2, 6, 4, 5))
    assert op_types(nodes).count("Transpose") == (2 if is_fused else 4)


@only_on_cpu
@pytest.mark.parametrize("read", ["Slice({}, one, end, one)", "Gather <axis = 1> ({}, order)"])
def test_each_step_of_a_stencil_is_fenced(rewritten, read):
    steps = "".join(
        f"r{n} = {read.format(f'x{n}')} p{n} = Pad(r{n}, pads) x{n + 1} = Sub(p{n}, x{n})\n"
        for n in range(4)
    )
    ints = {"one": [1], "end": [99], "order": np.arange(79)[::-1], "pads": [0, 0, 0, 1]}
    proto = parse(f"g (float[80,80] x0) => (x4) {{ {steps} }}", **ints)
    assert op_types(rewritten(proto, x0=normal(80, 80))).count("optimization_barrier") == 3


@only_on_cpu
def test_a_residual_stream_is_fenced(rewritten):
    text = """g (float[1,8,32,32] x) => (y) {
        first = Conv(x, w)
        stream = Relu(first)
        second = Conv(stream, w)
        y = Add(stream, second)
    }"""
    nodes = op_types(rewritten(parse(text, w=normal(8, 8, 1, 1)), x=normal(1, 8, 32, 32)))
    assert nodes[nodes.index("Relu") + 1] == "optimization_barrier"


@only_on_cpu
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_interpolation_is_fenced_from_a_transpose(rewritten, mode):
    text = f"""g (float[1,8,32,32] x) => (y) <float[4] scales = {{1, 1, 2, 2}}> {{
        scores = Conv(x, w)
        y = Resize <mode = "{mode}"> (scores, , scales)
    }}"""
    nodes = op_types(rewritten(parse(text, w=normal(8, 8, 1, 1)), x=normal(1, 8, 32, 32)))
    follower = "Transpose" if mode == "nearest" else "optimization_barrier"
    assert nodes[nodes.index("Resize") + 1] == follower


@only_on_cpu
@pytest.mark.parametrize(
    ("conv", "x", "w", "rest", "is_fused"),
    [
        ("<strides = [2, 2], pads = [0, 0, 1, 1]> (x, w, b)", (2, 3, 130, 128), (3, 3), "", True),
        ('<auto_pad = "SAME_LOWER", strides = [1, 2]> (x, w)', (1, 2, 70, 131), (2, 4), "", True),
        ("<dilations = [3]> (x, w, b)", (1, 4, 4200), (5,), "", True),
        ("(x, w, b)", (1, 16, 16, 16, 16), (1, 1, 1), "", True),
        ("(x, w)", (1, 1, 64, 64), (1, 1), "", True),
        ("(x, w, b)", (1, 3, 70, 70), (3, 3), "unpadded", False),
        ("(x, w, b)", (1, 3, 70, 70), (3, 3), "shared", False),
        ("(x, w, b)", (1, 4, 70, 70), (3, 3), "", False),
    ],
)
def test_a_thin_layer_joins_the_padding_after_it(conv, x, w, rest, is_fused):
    pads = [int(rest != "unpadded")] * 2 * len(w)
    outputs = "y, swish" if rest == "shared" else "y"
    text = f"""g (float[{",".join(map(str, x))}] x) => ({outputs}) {{
        h = Conv {conv}
        gate = Sigmoid(h)
        swish = Mul(h, gate)
        y = Conv <group = 24, pads = {pads}> (swish, depthwise)
    }}"""
    weights = {
        "w": normal(24, x[1], *w),
        "b": normal(24),
        "depthwise": normal(24, 1, *[3] * len(w)),
    }
    proto, feeds = parse(text, **weights), {"x": normal(*x)}
    assert_matches_onnx_runtime(proto, feeds)
    program = str(jax.make_jaxpr(onnx_jax.load(proto))(feeds))
    assert ("dot_general" in program or "conv_general" in program) != is_fused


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


def test_a_wholly_masked_row_of_a_guarded_softmax_has_no_gradient():
    text = """g (float[3,4] x, float[3,4] mask) => (y) {
        scores = Add(x, mask)
        weights = Softmax(scores)
        is_nan = IsNaN(weights)
        y = Where(is_nan, zero, weights)
    }"""
    proto, x, gains = parse(text, zero=np.float32(0)), normal(3, 4), normal(3, 4, seed=1)
    mask = np.where(np.tri(3, 4, -1), 0, -np.inf).astype(np.float32)
    assert_matches_onnx_runtime(proto, {"x": x, "mask": mask})
    [y] = onnx_runtime(proto, {"x": x, "mask": mask})
    gradient = jax.grad(lambda x: (onnx_jax.load(proto)(x, mask) * gains).sum())(x)
    assert_close(gradient, y * (gains - (y * gains).sum(1, keepdims=True)))


def test_only_the_class_token_goes_through_the_last_layer(rewritten):
    text = f"g (float[2,5,8] x) => (y) {{ {BLOCK} y = Gather <axis = 1> (out, last) }}"
    nodes = rewritten(parse(text, opset=12, last=-1, **BLOCK_TENSORS), x=normal(2, 5, 8))
    shapes = {node.op_type: spec.shape for node, spec in nodes.items()}
    assert shapes["attention"] == shapes["MatMul"] == shapes["Gelu"] == (2, 1, 8)


@pytest.mark.parametrize(("image", "transposes"), [([2, 6, 3, 4], 1), ([2, 3, 6, 4], 3)])
def test_tokens_laid_out_as_an_image_are_already_channels_last(rewritten, image, transposes):
    text = """g (float[2,12,6] x) => (y) {
        turned = Transpose <perm = [0, 2, 1]> (x)
        planes = Reshape(turned, image)
        larger = Resize <mode = "linear"> (planes, , scales)
        y = Conv(larger, w)
    }"""
    proto = parse(text, image=image, scales=np.float32([1, 1, 2, 2]), w=normal(5, image[1], 1, 1))
    assert op_types(rewritten(proto, x=normal(2, 12, 6))).count("Transpose") == transposes


def test_bfloat16_between_products_stays_near_float32(monkeypatch):
    monkeypatch.setattr(Weights, "platform", "gpu")  # Its rewrites and kernels run anywhere.
    heads = "p = MatMul(out, w) q = MatMul(out, v) y = Add(p, q)"
    text = f"g (float[2,5,8] x) => (y) {{ {BLOCK} {heads} }}"
    proto, x = parse(text, opset=12, v=normal(8, 8, seed=1), **BLOCK_TENSORS), normal(2, 5, 8)
    [expected], actual = (
        onnx_runtime(proto, {"x": x}),
        onnx_jax.load(proto, precision="bfloat16")(x),
    )
    assert actual.dtype == np.float32
    assert 1e-4 < np.abs(actual - expected).max() / np.abs(expected).max() < 2e-2


@pytest.mark.parametrize(("shape", "aligned"), [((1, 13, 8), 16), ((4, 13, 8), 14), ((1, 1, 8), 1)])
def test_spare_rows_on_a_gpu_change_no_value_or_gradient(monkeypatch, shape, aligned):
    text = f"""g (float[{",".join(map(str, shape))}] x) => (y, placed) {{
        h = MatMul(x, w)
        placed = Add(h, positions)
        n = LayerNormalization <epsilon = 0.0> (h, gain)
        ratio = Div(n, placed)
        stream = Add(ratio, x)
        y = MatMul(stream, w)
    }}"""
    proto = parse(text, w=normal(8, 8) / 8, positions=normal(shape[1], 8) + 9, gain=normal(8))
    x = normal(*shape)

    def results(model):
        loss = jax.grad(lambda params, x: (model.apply(params, x)[0] ** 2).sum(), (0, 1))
        return jax.tree.leaves((model(x), loss(model.params, x)))

    expected = results(onnx_jax.load(proto, optimize=False))
    monkeypatch.setattr(Weights, "platform", "gpu")
    fast = onnx_jax.load(proto, precision="bfloat16")
    assert str(jax.make_jaxpr(fast)(x)).count(f"[{shape[0]},{aligned},8] = dot_general") == 2
    for got, wanted in zip(results(fast), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-2 * np.abs(wanted).max())


def test_tensorfloat_weights_on_a_gpu_have_a_row_for_each_output(monkeypatch):
    monkeypatch.setattr(Weights, "platform", "gpu")
    text = """g (float[2,5,8] x) => (y) {
        p = MatMul(x, w)  q = MatMul(x, v)  h = Mul(p, q)  y = MatMul(h, u)
    }"""
    proto = parse(text, w=normal(8, 6), v=normal(8, 6, seed=1), u=normal(6, 3))
    model, x = onnx_jax.load(proto, precision="tensorfloat32"), normal(2, 5, 8)
    [expected] = onnx_runtime(proto, {"x": x})
    np.testing.assert_allclose(model(x), expected, rtol=0, atol=4e-3 * np.abs(expected).max())
    assert str(jax.make_jaxpr(model)(x)).count("dimension_numbers=(([1], [1]),") == 2


@pytest.mark.parametrize(
    ("bias", "shape", "remaining"),
    [("", (1, 4, 1, 1), []), (", b", (4, 1, 1), []), (", b", (4,), ["Mul", "Add"])],
)
def test_a_frozen_normalization_joins_the_convolution_on_a_gpu(
    monkeypatch, rewritten, bias, shape, remaining
):
    text = f"""g (float[2,4,4,4] x) => (y) {{
        h = Conv <group = 2, pads = [1, 1, 1, 1]> (x, w{bias})
        scaled = Mul(gain, h)
        y = Add(scaled, shift)
    }}"""
    stored = {"gain": normal(*shape), "shift": normal(*shape, seed=1), "b": normal(4, seed=2)}
    proto, x = parse(text, w=normal(4, 2, 3, 3), **stored), normal(2, 4, 4, 4)
    monkeypatch.setattr(Weights, "platform", "gpu")
    assert [each for each in op_types(rewritten(proto, x=x)) if each in ("Mul", "Add")] == remaining

    def gradients(model):
        return jax.grad(lambda params: (model.apply(params, x) ** 2).sum())(model.params)

    assert_close(gradients(onnx_jax.load(proto)), gradients(onnx_jax.load(proto, optimize=False)))


@pytest.mark.parametrize("seed", seeds(6, 60))
def test_random_graphs_keep_their_values_on_the_path_for_a_gpu(seed, monkeypatch):
    monkeypatch.setattr(Weights, "platform", "gpu")
    graph = RandomGraph(2000 + seed)
    x = normal(*graph.input_shape)
    assert_close(onnx_jax.load(graph.model())(x), onnx_runtime(graph.model(), {"x": x}))
