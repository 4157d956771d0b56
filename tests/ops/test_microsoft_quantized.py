"""The operators that ONNX Runtime's quantisers write, against ONNX Runtime."""

import jax
import ml_dtypes
import numpy as np
import pytest
from onnx import helper

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, assert_same, normal, onnx_runtime, parse, run
from tests.ops.quantized_helpers import (
    assert_jit_matches_onnx_runtime,
    assert_within_one_step,
    codes,
    microsoft,
    scales,
)

U8, I8 = np.uint8, np.int8


def grid(size=0.02, dtype=U8, seed=0):
    return [scales(size=size, seed=seed), dtype(117 + seed if dtype == U8 else seed - 9)]


def tensor(*shape, dtype=U8, seed=0):
    return [codes(*shape, dtype=dtype, seed=seed), *grid(dtype=dtype, seed=seed)]


A, B, IMAGE = tensor(4, 30), tensor(4, 30, seed=1), tensor(2, 9, 7, 6)
WINDOW = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 1, 1]}
COLUMNS = [codes(30, 8, dtype=I8), scales(8), codes(8, dtype=I8)]


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("QuantizeLinear", [normal(4, 30), scales(4), codes(4)], {"axis": 0}),
        ("QLinearAdd", [*A, *tensor(30, seed=1), *grid(0.03)], {}),
        ("QLinearAdd", [*tensor(99, dtype=I8), *tensor(99, dtype=I8, seed=1), scales()], {}),
        ("QLinearMul", [*A, *B, *grid(0.05)], {}),
        ("QLinearSigmoid", [*A, scales(size=0.004), U8(0)], {}),
        ("QLinearLeakyRelu", [*A, *grid(seed=2)], {"alpha": 0.2}),
        ("QLinearConcat", [*grid(seed=2), *A, *B], {"axis": -1}),
        ("QLinearWhere", [codes(4, 30, seed=3) > 99, *A, *B, *grid(seed=2)], {}),
        ("QLinearSoftmax", [*IMAGE, np.float32(1 / 256), U8(0)], {"opset": 13, "axis": 1}),
        ("QLinearSoftmax", [*IMAGE, np.float32(1 / 256), U8(0)], {"opset": 11, "axis": 2}),
        ("QLinearAveragePool", [*IMAGE, *grid(seed=2)], WINDOW),
        (
            "QLinearAveragePool",
            [*IMAGE, *grid(seed=2)],
            {"channels_last": 1, "count_include_pad": 1, **WINDOW},
        ),
        ("QLinearGlobalAveragePool", [*IMAGE, *grid(0.01)], {"channels_last": 0}),
        ("QLinearGlobalAveragePool", [*IMAGE, *grid(0.01)], {"channels_last": 1}),
        ("QGemm", [*A, *COLUMNS, codes(8).astype(np.int32) * 9, *grid(0.2)], {"alpha": 0.5}),
    ],
)
def test_quantized_results(op_type, inputs, attributes):
    version = attributes.get("opset")
    model, feeds = microsoft(
        op_type, inputs, **{k: v for k, v in attributes.items() if k != "opset"}
    )
    if version:
        model.graph.node[0].attribute.append(helper.make_attribute("opset", version))
    assert_within_one_step(model, feeds)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        ("DequantizeLinear", [codes(4, 3).astype(np.uint16) * 200, scales(), np.uint16(9)], {}),
        ("QGemm", [*tensor(30, 4), *tensor(8, 30, dtype=I8)], {"transA": 1, "transB": 1}),
        ("DynamicQuantizeMatMul", [normal(2, 3, 30), *COLUMNS, normal(8)], {}),
        ("DynamicQuantizeMatMul", [normal(3, 30), codes(30, 8), scales()], {}),
        (
            "MatMulIntegerToFloat",
            [A[0], COLUMNS[0], A[1], COLUMNS[1], A[2], COLUMNS[2], normal(8)],
            {},
        ),
    ],
)
def test_float_results(op_type, inputs, attributes):
    assert_jit_matches_onnx_runtime(*microsoft(op_type, inputs, **attributes))


@pytest.mark.parametrize(("direction", "channels"), [("forward", ()), ("bidirectional", (16,))])
def test_dynamic_quantize_lstm(direction, channels):
    count = 1 + (direction == "bidirectional")
    weights = [codes(count, size, 16, dtype=I8) for size in (5, 4)]
    state = [normal(count, 2, 4, seed=seed) / 3 for seed in range(2)]
    grids = [scales(count, *channels, size=0.005), np.zeros((count, *channels), I8)] * 2
    inputs = [normal(3, 2, 5), *weights, normal(count, 32), None, *state, None, *grids]
    model = microsoft("DynamicQuantizeLSTM", inputs, outputs=3, hidden_size=4, direction=direction)
    assert_jit_matches_onnx_runtime(*model)


def n_bits(rows, bits=4, zeros=None, *others, size=72, dtype=np.float32, **attributes):
    """With blocks of 32, the last is short and their count is odd."""
    blocks = -(-size // 32)
    zeros = {
        "packed": codes(10, -(-blocks * bits // 8)),
        "float": (normal(10, blocks) + 7).astype(dtype),
    }.get(zeros)
    weights = [codes(10, blocks, 4 * bits), scales(10, blocks).astype(dtype), zeros, *others]
    attributes |= {"K": size, "N": 10, "bits": bits, "block_size": 32}
    inputs = [normal(*rows, size, dtype=dtype), *weights]
    return microsoft("MatMulNBits", inputs, stored=range(1, 6), **attributes)


@pytest.mark.parametrize("rows", [(1, 2), (2, 5)])
@pytest.mark.parametrize(
    "variant",
    [(4,), (2, "packed"), (4, "packed", None, normal(10)), (8, "packed"), (4, "float")],
)
def test_matmul_n_bits(rows, variant):
    assert_jit_matches_onnx_runtime(*n_bits(rows, *variant), atol=1e-4)


@pytest.mark.parametrize("rows", [1, 5])
def test_matmul_n_bits_with_a_matrix_as_wide_as_a_vocabulary(rows):
    inputs = [normal(rows, 256), codes(40_000, 4, 32), scales(40_000, 4), codes(40_000, 2)]
    model = microsoft("MatMulNBits", inputs, K=256, N=40_000, block_size=64)
    assert_matches_onnx_runtime(*model, atol=1e-4)


def test_matmul_n_bits_with_reordered_groups():
    """With g_idx, ONNX Runtime 1.32 ignores packed zero points, so these are floats."""
    groups = np.random.default_rng(0).permutation(64).astype(np.int32) // 32
    assert_matches_onnx_runtime(*n_bits((3,), 4, "float", groups, size=64))


@pytest.mark.parametrize("rows", [(1,), (6,)])
def test_matmul_n_bits_in_float16(rows):
    assert_matches_onnx_runtime(*n_bits(rows, dtype=np.float16), 2e-3, 2e-3)


@pytest.mark.parametrize("rows", [1, 6])
def test_matmul_n_bits_has_a_gradient_and_no_params(rows):
    proto, feeds = n_bits((rows,))
    [matrix] = onnx_runtime(n_bits((72,))[0], {"x0": np.eye(72, dtype=np.float32)})
    model = onnx_jax.load(proto)
    assert not model.params
    gradient = jax.grad(lambda x: model(x).sum())(feeds["x0"])
    assert_same(gradient, np.tile(matrix.sum(1), (rows, 1)), 1e-4, 1e-5)


@pytest.mark.parametrize("rows", [1, 6])
def test_low_bit_weights_stay_packed(rows):
    def held():
        return sum(array.nbytes for array in jax.live_arrays())

    inputs = [normal(rows, 512), codes(256, 16, 16), scales(256, 16)]
    proto, feeds = microsoft("MatMulNBits", inputs, stored=(1, 2), K=512, N=256, block_size=32)
    before, model = held(), onnx_jax.load(proto)
    model(feeds)
    assert held() - before < 1.5 * 512 * 256


def test_a_loop_does_not_decode_its_weights_in_advance():
    """XLA likes to move invariant work out of a loop, which would keep every matrix as floats."""
    weights = {f"w{at}": codes(256, 8, 16, seed=at) for at in range(4)}
    layers = (
        f"x{at + 1} = com.microsoft.MatMulNBits<K=256, N=256, block_size=32>(x{at}, w{at}, s)"
        for at in range(4)
    )
    graph = f"g (float[1, 256] x0) => (float[1, 256] x4) {{ {' '.join(layers)} }}"
    model = onnx_jax.load(parse(graph, domains={"com.microsoft": 1}, s=scales(256, 8), **weights))
    loop = jax.jit(lambda x, count: jax.lax.fori_loop(0, count, lambda _, x: model(x), x))
    memory = loop.lower(normal(1, 256), 3).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 2 * 256 * 256 * 4


@pytest.mark.parametrize("quant_type", [0, 1])
def test_matmul_bnb4(quant_type):
    inputs = [normal(2, 3, 21), codes(-(-21 * 9 // 2)), scales(-(-21 * 9 // 16), size=1)]
    model = microsoft("MatMulBnb4", inputs, K=21, N=9, block_size=16, quant_type=quant_type)
    assert_jit_matches_onnx_runtime(*model)


def nibbles(*shape, seed=0):
    return (codes(*shape, dtype=I8, seed=seed) // 8).astype(ml_dtypes.int4)


@pytest.mark.parametrize(
    ("data", "grid", "attributes"),
    [
        (codes(6, 24), [scales(6, 3)], {}),
        (codes(6, 24), [scales(6, 3), codes(6, 2)], {}),
        (codes(6, 12), [scales(6, 3), codes(6, 1)], {"bits": 2}),
        (codes(6, 2, 32), [scales(6, 2, 2), codes(6, 2, 2)], {"bits": 8, "quantize_axis": -1}),
        (nibbles(6, 40), [scales(6, 3), nibbles(6, 3)], {}),
        (nibbles(40, 6), [scales(3, 6)], {"quantize_axis": 0, "gather_axis": 1}),
        (nibbles(40, 4), [scales(3, 4), nibbles(3, 4)], {"quantize_axis": 0}),
    ],
)
def test_gather_block_quantized(data, grid, attributes):
    inputs = [data, np.array([[0, 5], [-1, 2], [99, -6]]), *grid]
    model = microsoft("GatherBlockQuantized", inputs, stored=(0, 2, 3), block_size=16, **attributes)
    assert_jit_matches_onnx_runtime(*model)


@pytest.mark.parametrize(
    ("model", "name"),
    [(n_bits((1,), weight_prepacked=1), "weight_prepacked"), (n_bits((1,), 3), "bits is 3")],
)
def test_unsupported_variants_are_refused_by_name(model, name):
    with pytest.raises(onnx_jax.UnsupportedError, match=name):
        run(*model)
