"""Results that IEEE arithmetic gives exactly, and that XLA's own algebra would change."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax import op
from onnx_jax.kernels.division import refine
from tests.helpers import assert_same, node_model, normal, onnx_runtime, parse

WHOLE = np.arange(1, 9, dtype=np.float32)


def assert_exact(model, feeds, expected):
    model = onnx_jax.load(model)
    for function in (model, jax.jit(model)):
        assert_same(function(feeds), expected, rtol=0, atol=0)


@pytest.mark.parametrize("stored", [(), (0,), (1,)])
@pytest.mark.parametrize("shape", [(), (8,), (3, 1)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_whole_quotient_is_exact(dtype, shape, stored):
    x, divisor = (41 * WHOLE).astype(dtype), np.full(shape, 41, dtype)
    assert_exact(*node_model("Div", [x, divisor], stored=stored), x / divisor)


def test_a_reciprocal_is_whole_where_ieee_rounds_it_so():
    x = 1 / np.arange(1, 200, dtype=np.float32)
    assert_exact(*node_model("Reciprocal", [x]), 1 / x)


@pytest.mark.parametrize("steps", [-2, -1, 0, 1, 2])
def test_a_quotient_that_is_off_as_on_a_gpu_is_mended(steps):
    whole = np.random.default_rng(0).integers(1, 4096, (2, 5000)).astype(np.float32)
    divisor = whole[1] * np.exp2(np.rint(20 * normal(5000)))
    rough = (whole[0].view(np.int32) + steps).view(np.float32)
    assert_same(jax.jit(refine)(rough, whole[0] * divisor, divisor), whole[0], rtol=0, atol=0)


def test_mending_a_quotient_keeps_extreme_values():
    limits = np.finfo(np.float32)
    sizes = np.float32([0, 3 * limits.tiny, 1e-35, 0.3, 7, 1e35, limits.max, np.inf, np.nan])
    x, divisor = np.meshgrid(*[np.concatenate([sizes, -sizes])] * 2)
    with np.errstate(all="ignore"):
        expected = x / divisor
    mended = np.asarray(jax.jit(refine)(expected, x, divisor))
    np.testing.assert_allclose(mended, expected, rtol=limits.eps)
    np.testing.assert_array_equal(np.signbit(mended[x == 0]), np.signbit(expected[x == 0]))


def test_an_image_over_its_maximum_reaches_255():
    graph = """g (float[8] x) => (uint8[8] y) {
        top = ReduceMax(x)  unit = Div(x, top)
        scaled = Mul(unit, full)  y = Cast<to=2>(scaled) }"""
    model, feeds = parse(graph, full=np.float32(255)), {"x": WHOLE + 33}
    assert_exact(model, feeds, *onnx_runtime(model, feeds))


@pytest.mark.parametrize(
    ("name", "attributes"),
    [("ReduceMean", {}), ("GlobalAveragePool", {}), ("AveragePool", {"kernel_shape": [41]})],
)
def test_the_mean_of_ones_is_one(name, attributes):
    model, feeds = node_model(name, [np.ones((1, 1, 41), np.float32)], **attributes)
    assert_exact(model, feeds, np.ones((1, 1, 1), np.float32))


@pytest.mark.parametrize("p", [1, 2])
def test_a_vector_along_an_axis_is_normalised_to_one(p):
    unit = np.eye(8, dtype=np.float32)
    assert_exact(*node_model("LpNormalization", [41 * unit], p=p), unit)


@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel", "align_corners"])
def test_an_exported_resize_picks_the_neighbours_that_onnx_runtime_does(transform):
    graph = f"""g (float[1, n] x, float[1, m] like) => (y) {{
        sizes = Shape(like)
        y = Resize<nearest_mode="floor", coordinate_transformation_mode="{transform}">(
            x, "", "", sizes) }}"""
    model = parse(graph)
    exported = onnx_jax.load(model).export()
    for old, new in [(5, 235), (14, 46), (42, 42)]:
        feeds = {"x": np.arange(old, dtype="f4")[None], "like": np.zeros((1, new), "f4")}
        assert_same(exported.call(*feeds.values()), *onnx_runtime(model, feeds))


def test_a_quotient_has_its_derivatives_where_both_operands_are_equal():
    slopes = jax.grad(op("Div"), (0, 1))(np.float32(4), np.float32(4))
    assert_same(list(slopes), list(np.float32([0.25, -0.25])))


def test_an_infinite_dividend_has_a_finite_slope():
    x = np.float32([-np.inf, 1])
    _, slopes = jax.jvp(lambda x: op("Div")(x, np.float32(2)), (x,), (np.ones_like(x),))
    assert_same(slopes, np.float32([0.5, 0.5]))


@pytest.mark.parametrize(
    ("first", "second", "x", "constant", "expected"),
    [
        ("Add", "Sub", np.float32([0.3, 1.7]), 3 * 2**22, [0, 2]),
        ("Mul", "Mul", np.float16([2**-10, 0]), 512, [256, 0]),
        ("Div", "Div", np.float16([2**15, 0]), 512, [0.125, 0]),
    ],
)
def test_two_steps_by_a_constant_keep_their_order(first, second, x, constant, expected):
    kind = {np.float16: "float16", np.float32: "float"}[x.dtype.type]
    graph = f"g ({kind}[2] x) => (y) {{ a = {first}(x, c)  y = {second}(a, c) }}"
    model = parse(graph, c=np.array(constant, x.dtype))
    assert_exact(model, {"x": x}, np.array(expected, x.dtype))
