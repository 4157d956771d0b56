"""The standard quantisation operators, and gradients through a quantised model."""

import jax
import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import onnx_jax
from onnx_jax.kernels import integers
from onnx_jax.kernels.target import Target, tracing_for
from onnx_jax.kernels.window import Window
from onnx_jax.ops.gguf.blocks import FORMATS
from onnx_jax.tracing.weights import Weights
from tests.devices import ON_CPU
from tests.helpers import (
    assert_matches_onnx_runtime,
    assert_same,
    node_model,
    normal,
    onnx_runtime,
    parse,
    run,
)
from tests.ops.quantized_helpers import assert_within_one_step, codes, scales

U8, I8 = np.uint8, np.int8


def test_ties_round_to_even_with_a_stored_scale():
    """Multiplying by the scale's reciprocal would miss some of them."""
    halves = np.arange(-120, 120, dtype=np.float32) + 0.5
    model = node_model("QuantizeLinear", [halves * 49, np.float32(49), I8(1)], stored=(1, 2))
    assert_same(run(*model), [(np.rint(halves) + 1).astype(I8)])


@pytest.mark.parametrize(
    "x", [normal(3, 50), -np.abs(normal(7)), np.float32(2.5), np.zeros(3, "f")]
)
def test_dynamic_quantize(x):
    assert_matches_onnx_runtime(*node_model("DynamicQuantizeLinear", [x], outputs=3), 0, 0)


def test_a_last_block_may_be_short():
    inputs = [codes(2, 5, 3), scales(2, 3, 3), codes(2, 3, 3, seed=1)]
    assert_matches_onnx_runtime(*node_model("DequantizeLinear", inputs, axis=-2, block_size=2))


def test_scales_that_fit_no_axis_are_refused():
    with pytest.raises(onnx_jax.Error, match=r"must have shape \(3,\), not \(2,\)"):
        run(*node_model("QuantizeLinear", [normal(2, 3), scales(2)]))


@pytest.mark.parametrize("stored", [(), (1, 2, 3)])
@pytest.mark.parametrize(
    ("a", "b", "a_zero", "b_zero"),
    [
        (codes(5, 9), codes(9, 4), U8(3), U8(200)),
        (codes(2, 5, 9), codes(9, 4, dtype=I8), U8(128), codes(4, dtype=I8)),
        (codes(2, 5, 9, dtype=I8), codes(2, 9, 4, dtype=I8), I8(-7), I8(0)),
        (codes(9), codes(2, 9, 4), U8(1), U8(2)),
        (codes(5, 9), codes(9), None, U8(2)),
        (codes(0, 9), codes(9, 4), U8(1), None),
    ],
)
def test_matmul_integer(a, b, a_zero, b_zero, stored):
    assert_matches_onnx_runtime(*node_model("MatMulInteger", [a, b, a_zero, b_zero], stored=stored))


def test_matmul_integer_with_a_zero_point_for_each_row():
    a, b, rows, columns = codes(4, 9), codes(9, 4), codes(4), codes(4, seed=1)
    expected = (a.astype(np.int32) - rows[:, None]) @ (b.astype(np.int32) - columns)
    assert_same(run(*node_model("MatMulInteger", [a, b, rows, columns])), [expected])


CONVOLUTIONS = [
    ((1, 3, 9, 8), (5, 3, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
    ((2, 32, 6, 5), (24, 32, 3, 2), {"pads": [1, 2, 0, 2], "dilations": [1, 2]}),
    ((1, 32, 4, 5), (40, 32, 3, 3), {"pads": [1, 1, 0, 2], "strides": [1, 2]}),
    ((1, 20, 5, 5), (6, 20, 1, 1), {"strides": [2, 2]}),
    ((1, 4, 6, 6), (8, 1, 3, 3), {"group": 4, "pads": [1, 1, 1, 1]}),
    ((2, 6, 5, 7), (6, 1, 3, 3), {"group": 6, "pads": [1, 0, 1, 2], "strides": [1, 2]}),
    ((1, 40, 7), (6, 20, 3), {"group": 2, "pads": [2, 1]}),
    ((1, 18, 3, 4, 3), (2, 18, 2, 2, 2), {"pads": [1, 0, 0, 0, 1, 0]}),
]


@pytest.mark.parametrize(("data", "weight", "attributes"), CONVOLUTIONS)
def test_conv_integer(data, weight, attributes):
    inputs = [codes(*data), codes(*weight), U8(9), U8(250)]
    assert_matches_onnx_runtime(*node_model("ConvInteger", inputs, **attributes))


@pytest.mark.parametrize(("data", "weight", "attributes"), CONVOLUTIONS)
def test_qlinear_conv(data, weight, attributes):
    outputs = weight[0]
    inputs = [
        *(codes(*data), scales(), U8(120)),
        *(codes(*weight, dtype=I8), scales(outputs), np.zeros(outputs, I8)),
        *(scales(size=0.4), U8(131), codes(outputs).astype(np.int32) * 20),
    ]
    assert_within_one_step(*node_model("QLinearConv", inputs, stored=range(1, 9), **attributes))


@pytest.mark.parametrize("channels", [3, 16, 32])
def test_every_device_s_convolution_is_exact_at_the_extremes(channels):
    x, filters = np.full((1, 18, 18, channels), 255, U8), np.zeros((3, 3, channels, 32), U8)
    window = Window((3, 3), (1, 1), (1, 1), ((0, 0), (0, 0)))
    for platform in ("cpu", "gpu"):
        with tracing_for(Target(platform, "bfloat16")):
            convolve = jax.jit(lambda x, w: integers.convolve(x, None, w, U8(255), window, 1))
            assert (np.asarray(convolve(x, filters)) == -255 * 255 * 9 * channels).all()


def test_integer_weights_on_a_gpu_have_a_row_for_each_output(monkeypatch):
    monkeypatch.setattr(Weights, "platform", "gpu")
    proto, feeds = node_model(
        "MatMulInteger", [codes(2, 5, 300), codes(300, 60, dtype=I8)], stored=[1]
    )
    assert_matches_onnx_runtime(proto, feeds, 0, 0)
    program = str(jax.make_jaxpr(onnx_jax.load(proto))(feeds))
    assert "i8[60,300]" in program and "i8[300,60]" not in program


def test_qlinear_matmul_with_a_scale_for_each_column():
    b = [codes(30, 6), scales(6), codes(6)]
    inputs = [codes(2, 5, 30), scales(), U8(127), *b, scales(size=1), U8(101)]
    assert_within_one_step(*node_model("QLinearMatMul", inputs))


PAIR = """g (float[N] x) => (float[N] y, float[N] twice, int8[N] q) {
    q = QuantizeLinear(x, scale, zero)
    y = DequantizeLinear(q, scale, zero)
    twice = DequantizeLinear(q, double, zero)
}"""


@pytest.mark.parametrize("optimize", [True, False])
def test_a_pair_passes_gradients_straight_through_inside_its_range(optimize):
    proto = parse(PAIR, scale=np.float32(0.5), double=np.float32(1), zero=I8(100))
    model = onnx_jax.load(proto, optimize=optimize)
    x = np.array([-np.inf, -115, -114, -0.3, 0, 13.6, 13.9, 1e30], np.float32)
    inside = np.array([0, 0, 1, 1, 1, 1, 0, 0], np.float32)
    assert_same(model(x), onnx_runtime(proto, {"x": x}))
    assert not model.params
    assert_same(jax.grad(lambda x: model(x)["y"].sum())(x), inside)
    assert_same(jax.jit(jax.grad(lambda x: model(x)["twice"].sum()))(x), 2 * inside)
    curvature = jax.jit(jax.hessian(lambda x: (model(x)["y"] ** 2).sum()))(x)
    assert_same(curvature, np.diag(2 * inside))


@pytest.mark.parametrize("dtype", [ml_dtypes.float8_e4m3fn, ml_dtypes.int4])
def test_a_pair_of_a_narrow_type_passes_gradients_once(dtype):
    graph = """g (float[N] x) => (float[N] y) {
        q = QuantizeLinear(x, s, z)
        y = DequantizeLinear(q, s, z)
    }"""
    model = onnx_jax.load(parse(graph, s=np.float32(0.5), z=np.zeros((), dtype)))
    assert jax.grad(lambda x: model(x).sum())(np.float32([0.3, 1e6])).tolist() == [1, 0]


def layer_between_pairs(layer, weight, axis, *, trainable):
    """A layer as ONNX Runtime's quantiser writes it or, if `trainable`, as QAT exports do."""
    outputs = weight.shape[axis]
    weight_scale, weight_zero = scales(outputs, size=0.03), np.zeros(outputs, I8)
    along = [-1 if at == axis else 1 for at in range(weight.ndim)]
    stored = weight if trainable else np.rint(weight / weight_scale.reshape(along)).astype(I8)
    rounding = f"QuantizeLinear<axis={axis}>(w, ws, wz)" if trainable else "Identity(w)"
    graph = f"""g (float[] x) => (float[] y) {{
        xq = QuantizeLinear(x, xs, xz)
        xf = DequantizeLinear(xq, xs, xz)
        wq = {rounding}
        wf = DequantizeLinear<axis={axis}>({"wq" if trainable else "w"}, ws, wz)
        y = {layer}
    }}"""
    grids = {"xs": np.float32(0.015), "xz": U8(100), "ws": weight_scale, "wz": weight_zero}
    return parse(graph, w=stored, b=normal(outputs), **grids)


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize(
    ("layer", "data", "weight", "axis", "is_integer"),
    [
        ("Conv<pads=[1,1,1,1]>(xf, wf, b)", (2, 20, 5, 5), (18, 20, 3, 3), 0, True),
        ("MatMul(xf, wf)", (2, 3, 8), (8, 5), 1, True),
        ("Gemm<transB=1>(xf, wf, b)", (3, 8), (5, 8), 0, True),
        ("MatMul(xf, wf)", (3, 8), (8, 8), 0, False),  # The scales vary along the sum.
    ],
)
def test_qdq_layers_run_on_integers_with_the_float_gradients(
    layer, data, weight, axis, is_integer, trainable
):
    proto, x = layer_between_pairs(layer, normal(*weight), axis, trainable=trainable), normal(*data)
    fast, plain = onnx_jax.load(proto), onnx_jax.load(proto, optimize=False)
    assert_same(fast(x), onnx_runtime(proto, {"x": x})[0], 1e-4, 1e-4)
    has_integer_product = "preferred_element_type=int32" in str(jax.make_jaxpr(fast)(x))
    assert has_integer_product == (is_integer and ON_CPU)
    assert ("w" in fast.params) == trainable

    def gradients(model):
        loss = jax.grad(lambda params, x: (model.apply(params, x) ** 2).mean(), (0, 1))
        return jax.tree.leaves(jax.jit(loss)(model.params, x))

    expected = gradients(plain)
    assert all(np.abs(each).max() > 0 for each in expected)
    assert_same(gradients(fast), expected, 1e-3, 1e-5)


@pytest.mark.parametrize(
    "before", ["Relu(x)", "Clip(x, zero, six)", "Clip(x, minus, six)", "Clip(x, , six)"]
)
def test_dynamic_quantize_after_an_activation(before):
    graph = f"""g (float[N] x) => (uint8[N] y, float scale, uint8 offset) {{
        a = {before}
        y, scale, offset = DynamicQuantizeLinear(a)
    }}"""
    proto = parse(graph, zero=np.float32(0), six=np.float32(6), minus=np.float32(-1))
    assert_matches_onnx_runtime(proto, {"x": normal(40)}, 0, 0)


@pytest.mark.parametrize(
    ("dtype", "rows", "has_zeros"),
    [(ml_dtypes.int4, 1, False), (ml_dtypes.uint4, 6, True), (I8, 2, True)],
)
def test_a_weight_that_is_dequantised_in_blocks(dtype, rows, has_zeros):
    graph = f"""g (float[M, 40] x) => (float[M, 5] y) {{
        w = DequantizeLinear<axis=0, block_size=16>(q, scale{", zero" * has_zeros})
        y = MatMul(x, w)
    }}"""
    stored = {"q": codes(40, 5).astype(dtype), "zero": codes(3, 5).astype(dtype)}
    proto = parse(graph, scale=scales(3, 5), **stored)
    assert_matches_onnx_runtime(proto, {"x": normal(rows, 40)}, atol=1e-4)


needs_opset_29 = pytest.mark.skipif(not onnx.defs.has("Pack"), reason="onnx is older than opset 29")


@needs_opset_29
@pytest.mark.parametrize("name", FORMATS)
def test_gguf_formats_match_the_reference_decoder(name):
    elements, size, _ = FORMATS[name]
    attributes = {"format": name, "shape": [32, 2 * elements]}
    model, feeds = node_model("DequantizePacked", [codes(64 * size)], opset=29, **attributes)
    with np.errstate(all="ignore"):  # Random bytes make some scales infinite.
        [expected] = ReferenceEvaluator(model).run(None, feeds)
    assert np.isfinite(expected).mean() > 0.8
    assert_same(run(model, feeds), [expected], 1e-6, 1e-35)


@needs_opset_29
@pytest.mark.parametrize(
    ("numbering", "word"),
    [({"bits": 3}, 12), ({"radix": 3, "group_size": 5}, 2), ({"radix": 255, "group_size": 7}, 12)],
)
def test_pack_and_unpack(numbering, word):
    x, options = codes(23, 2) % numbering.get("radix", 8), {"opset": 29, "axis": 0, **numbering}
    model, feeds = node_model("Pack", [x], output_type=word, **options)
    [packed] = ReferenceEvaluator(model).run(None, feeds)
    assert_same(jax.jit(onnx_jax.load(model))(x), packed)
    assert_same(run(*node_model("Unpack", [packed, np.int64(23)], **options)), [x])
