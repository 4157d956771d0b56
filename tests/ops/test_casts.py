"""Cast, CastLike and BitCast. A stored input is cast by NumPy and a fed one by XLA."""

import jax
import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, assert_same, node_model, parse, run

ONNX_TYPES = helper.get_all_tensor_dtypes()
NOT_NUMBERS = {TensorProto.STRING, TensorProto.COMPLEX64, TensorProto.COMPLEX128}
NUMBERS = sorted(set(ONNX_TYPES) - NOT_NUMBERS)

either_way = pytest.mark.parametrize("stored", [(), (0,)], ids=["fed", "stored"])


def cast(x, to, stored=(), opset=28, **attributes):
    return run(*node_model("Cast", [x], opset=opset, to=to, stored=stored, **attributes))[0]


@pytest.mark.parametrize("source", NUMBERS, ids=TensorProto.DataType.Name)
def test_one_survives_a_cast_to_every_type(source):
    outputs = ", ".join(f"y{to}" for to in NUMBERS)
    casts = " ".join(f"y{to} = Cast<to={to}>(a)" for to in NUMBERS)
    model = parse(f"g(float[3] x) => ({outputs}) {{ a = Cast<to={source}>(x) {casts} }}", 28)
    expected = [np.ones(3, helper.tensor_dtype_to_np_dtype(to)) for to in NUMBERS]
    assert_same(run(model, {"x": np.ones(3, np.float32)}), expected)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn])
def test_a_round_trip_loses_digits(dtype):
    to, x = helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), np.float32([1.00001, 3e-6, np.pi])
    model = parse(f"g(float[3] x) => (y) {{ a = Cast<to={to}>(x) y = Cast<to=1>(a) }}")
    assert_same(run(model, {"x": x}), [x.astype(dtype).astype(np.float32)], rtol=0, atol=0)


@either_way
def test_float_to_narrow_integer_truncates(stored):
    x = np.float32([-1.9, -0.5, 2.9, 127.5, 200])
    assert_matches_onnx_runtime(*node_model("Cast", [x], to=TensorProto.INT8, stored=stored))


@either_way
def test_integers_keep_their_low_bits(stored):
    actual = cast(np.int64([-9, 8, 2**40 + 3]), TensorProto.INT4, stored)
    assert_same(actual, np.array([7, -8, 3], ml_dtypes.int4))


@either_way
def test_float6_saturates(stored):
    actual = cast(np.float32([1.3, 100, -np.inf]), TensorProto.FLOAT6E2M3, stored)
    assert_same(actual, np.array([1.25, 7.5, -7.5], ml_dtypes.float6_e2m3fn))


@pytest.mark.parametrize("size", [4, 8192])
def test_float6_weights_are_dequantised(size):
    codes = np.resize(np.array([1.25, -7.5, 0, 3], ml_dtypes.float6_e2m3fn), size)
    body = "w = DequantizeLinear<axis=0, block_size=4>(codes, scales) y = Add(x, w)"
    scales = np.full(size // 4, 2, np.float32)
    model = onnx_jax.load(parse(f"g(float x) => (y) {{ {body} }}", 28, codes=codes, scales=scales))
    assert_same(model(1), 2 * codes.astype(np.float32) + 1)


@either_way
def test_quantising_to_float6(stored):
    inputs = [np.float32([2.6, 99]), np.float32(2)]
    to = TensorProto.FLOAT6E2M3
    actual = run(*node_model("QuantizeLinear", inputs, opset=28, stored=stored, output_dtype=to))
    assert_same(actual, [np.array([1.25, 7.5], ml_dtypes.float6_e2m3fn)])


@either_way
@pytest.mark.parametrize(
    ("round_mode", "saturate", "exponents"),
    [
        ("up", 1, [0, 1, 1, -127, -127, 127, 127, None]),
        ("down", 1, [0, 0, 0, -127, -127, 127, 127, None]),
        ("nearest", 0, [0, 0, 1, -127, None, None, None, None]),
    ],
)
def test_float8e8m0(round_mode, saturate, exponents, stored):
    x = np.float32([1, 1.25, 1.5, 2.0**-127, 2.0**-130, 3e38, np.inf, np.nan])
    y = cast(x, TensorProto.FLOAT8E8M0, stored, round_mode=round_mode, saturate=saturate)
    codes = [255 if exponent is None else exponent + 127 for exponent in exponents]
    assert np.asarray(y).view(np.uint8).tolist() == codes


@either_way
@pytest.mark.parametrize(
    ("x", "to"),
    [
        (np.array(["1e-5", "-INF", "+inf", "NaN", "3.25"], object), TensorProto.FLOAT),
        (np.array([str(2**62 + 1), "-7", "100.5"], object), TensorProto.INT64),
        (np.float32([0.5, -3, 314.25, np.nan, -np.inf]), TensorProto.STRING),
        (np.int64([2**62 + 1, -7]), TensorProto.STRING),
        (np.array([True, False]), TensorProto.STRING),
    ],
)
def test_strings(x, to, stored):
    assert_matches_onnx_runtime(*node_model("Cast", [x], to=to, stored=stored))


def test_text_that_is_no_number_is_refused():
    with pytest.raises(onnx_jax.InputError, match="'twelve' can't be read as float32"):
        cast(np.array(["twelve"], object), TensorProto.FLOAT)


def test_opset_1_names_its_type():
    assert_same(cast(np.float32([2.5]), "INT32", opset=1), np.int32([2]))


def test_cast_like_a_traced_value_stays_known():
    model = parse(
        "g(float[6] x, int64 n) => (y) { shape = CastLike(sizes, n) y = Reshape(x, shape) }",
        sizes=np.int32([2, 3]),
    )
    assert jax.jit(onnx_jax.load(model))(np.ones(6, np.float32), 0).shape == (2, 3)


@pytest.mark.parametrize(
    ("x", "dtype"),
    [
        (np.complex64([1 - 2j]), np.int64),
        (np.float64(-0.1), np.complex64),
        (np.uint8([0, 1]), np.bool_),
        (np.array([True, False]), np.int8),
        (np.array([-1, 3], ml_dtypes.int4), ml_dtypes.float4_e2m1fn),
    ],
)
def test_bit_cast(x, dtype):
    to = numpy_helper.from_array(np.zeros(1, dtype)).data_type
    assert_same(run(*node_model("BitCast", [x], opset=26, to=to)), [x.view(dtype)])


def test_bit_cast_needs_equal_widths():
    with pytest.raises(onnx_jax.Error, match="differ in width"):
        onnx_jax.op("BitCast")(np.float32([1]), to=TensorProto.INT8)
