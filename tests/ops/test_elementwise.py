"""Unary maths, activations and softmax: the corners that the node suite leaves out."""

import jax
import ml_dtypes
import numpy as np
import pytest
import scipy.special

import onnx_jax
from onnx_jax import op
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, normal, parse, run

ACTIVATIONS = [
    *("Relu", "LeakyRelu", "Elu", "Selu", "Celu", "Sigmoid", "HardSigmoid", "HardSwish"),
    *("Softplus", "Softsign", "Mish", "Swish", "Gelu", "Tanh"),
]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_nan_passes_through_and_gradients_are_finite_far_out(name):
    x = np.float32([np.nan, -200, 0, 200])
    y, slopes = jax.jit(lambda x: jax.jvp(op(name), (x,), (np.ones(4, np.float32),)))(x)
    assert np.isnan(y).tolist() == [True, False, False, False]
    assert np.isfinite(slopes[1:]).all()


@pytest.mark.parametrize(
    ("name", "bounds", "x", "slope"),
    [
        ("Relu", (), 0, 0),
        ("LeakyRelu", (), 0, 0.01),
        ("Abs", (), 0, 0),
        ("Clip", (0, 6), 0, 1),
        ("Clip", (0, 6), 6, 1),
        ("Softplus", (), 0, 0.5),
    ],
)
def test_gradient_at_a_kink_is_pytorchs(name, bounds, x, slope):
    gradient = jax.grad(op(name))(np.float32(x), *np.float32(bounds))
    assert_same(gradient, np.float32(slope))


def test_clip_keeps_nan_and_lets_max_win():
    x = np.float32([np.nan, -5, 5])
    assert_same(op("Clip")(x, np.float32(2), np.float32(1)), np.float32([np.nan, 1, 1]))


@pytest.mark.filterwarnings("error")
def test_clip_6_default_bounds_exceed_float16():
    x = np.float16([-60000, 3])
    assert_same(op("Clip", 6)(x, max=2.0), np.float16([-60000, 2]))


def test_prelu_before_opset_7_has_a_slope_per_channel():
    x, slope = normal(2, 3, 3), normal(3)
    assert_same(op("PRelu", 6)(x, slope), np.where(x > 0, x, slope[:, None] * x))
    assert_same(op("PRelu", 7)(x, slope), np.where(x > 0, x, slope * x))


@pytest.mark.parametrize(
    ("name", "dtype", "attributes"),
    [
        ("Relu", np.int8, {}),
        ("Sign", np.int64, {}),
        ("Abs", np.int16, {}),
        ("Shrink", np.int32, {"bias": 1.5, "lambd": 2.5}),
        ("Round", np.float16, {}),
    ],
)
@pytest.mark.parametrize("stored", [(), (0,)])
def test_other_element_types(name, dtype, attributes, stored):
    x = np.arange(-5, 5, 0.5).astype(dtype)
    assert_matches_onnx_runtime(*node_model(name, [x], stored=stored, **attributes))


def test_erf_of_an_integer_keeps_its_type():
    assert_same(op("Erf", 9)(np.int32([-9, 0, 9])), np.int32([-1, 0, 1]))


def test_predicates_read_float8():
    x = np.array([np.nan, -np.inf, np.inf, 1], ml_dtypes.float8_e5m2)
    assert op("IsNaN")(x).tolist() == [True, False, False, False]
    assert op("IsInf")(x, detect_positive=0).tolist() == [False, True, False, False]


def test_gates_refuse_to_broadcast():
    with pytest.raises(onnx_jax.Error, match="same shape"):
        op("SwiGLU")(normal(2, 3), normal(3))


def test_gelu_refuses_an_unknown_approximation():
    with pytest.raises(onnx_jax.Error, match="'fast'"):
        op("Gelu")(normal(2), approximate="fast")


@pytest.mark.parametrize(
    ("name", "gradient"), [("Softmax", [0.25, 0, -0.25]), ("LogSoftmax", [0.5, 0, -0.5])]
)
def test_gradient_through_a_mask_and_a_tie(name, gradient):
    x = np.float32([3, -np.inf, 3])
    assert_same(jax.grad(lambda x: op(name)(x)[0])(x), np.float32(gradient))


def test_log_softmax_keeps_a_tiny_result():
    assert_same(op("LogSoftmax")(np.float32([0, -40]))[0], np.float32(-np.exp(-40)), atol=0)


@pytest.mark.parametrize("spread", [0.01, 1, 5, 30])
def test_log_softmax_has_the_digits_and_derivatives_of_float64(spread):
    x = spread * normal(40, 7)
    x[:10, 0], x[10:20, 1] = x[:10].max(1), -np.inf
    expected = scipy.special.log_softmax(x.astype(np.float64), -1)
    assert_same(op("LogSoftmax")(x), expected.astype(np.float32), atol=1e-15)
    p = np.exp(expected[0])
    hessian = jax.hessian(lambda row: op("LogSoftmax")(row)[2])(x[0])
    assert_same(hessian, (np.outer(p, p) - np.diag(p)).astype(np.float32))


def test_float16_softmax_accumulates_in_float32():
    (y,) = run(*node_model("Softmax", [np.zeros(2**17, np.float16)]))
    assert_same(y, np.full(2**17, 2**-17, np.float16), atol=0)


@pytest.mark.parametrize(
    ("reduction", "minuend"),
    [
        ("<axes=[0]>", "x"),
        ("<axes=[-1]>", "x"),
        ("<axes=[1], keepdims=0>", "x"),
        ("<axes=[0, 1]>", "x"),
        ("", "x"),
        ("<axes=[1]>", "z"),
    ],
)
def test_log_softmax_spelled_out_and_its_lookalikes(reduction, minuend):
    body = f"z = Neg(x) e = Exp(x) s = ReduceSum{reduction}(e) l = Log(s) y = Sub({minuend}, l)"
    assert_matches_onnx_runtime(
        parse(f"g(float[3, 3] x) => (y) {{ {body} }}", 11), {"x": normal(3, 3)}
    )
