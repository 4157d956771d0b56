"""Reductions and searches: limits of types, and gradients at their awkward points."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax import op
from tests.helpers import (
    assert_matches_onnx_runtime,
    assert_same,
    node_model,
    normal,
    onnx_runtime,
    parse,
    run,
)

needs_new_xla = pytest.mark.skipif(
    jax.__version_info__ < (0, 12), reason="its large maxima on the CPU overlook NaN"
)


@pytest.mark.parametrize("name", ["ReduceMax", "ReduceMin", "ReduceLogSumExp"])
@pytest.mark.parametrize("size", [3, pytest.param(40_000, marks=needs_new_xla)])
def test_nan_wins(name, size):
    x = normal(2, size)
    x[0, size // 2] = np.nan
    assert np.isnan(op(name, 13)(x, axes=[1], keepdims=0)).tolist() == [True, False]


@pytest.mark.parametrize("name", ["Sum", "Max"])
@pytest.mark.parametrize("axes", [(0, 2, 4, 6), (5, 6, 7), (1,)])
def test_rank_8(name, axes):
    x = normal(4, 3, 4, 3, 4, 3, 4, 5)
    expected = getattr(x, name.lower())(axes, keepdims=True)
    assert_same(op(f"Reduce{name}", 11)(x, axes=list(axes)), expected, atol=1e-4)


@pytest.mark.parametrize("size", [2, 3, 8])
@pytest.mark.parametrize("name", ["Sum", "Mean", "SumSquare", "L1", "L2", "LogSum"])
def test_many_short_rows(name, size):
    x = np.abs(normal(40, 30, size)) * 100
    for each in (x, x.astype(np.int32) + 1):
        assert_matches_onnx_runtime(*node_model(f"Reduce{name}", [each], opset=11, axes=[-1]))


def test_softmax_of_many_short_rows():
    x, weights = normal(2000, 3) * 30, normal(2000, 3, seed=1)
    x[0], x[1] = [-np.inf, 0, 1], [1e30, 0, -1e30]
    proto, feeds = node_model("Softmax", [x])
    assert_matches_onnx_runtime(proto, feeds)
    [y] = onnx_runtime(proto, feeds)
    gradient = jax.grad(lambda x: (onnx_jax.load(proto)(x) * weights).sum())(x)
    assert_same(gradient, y * (weights - (y * weights).sum(1, keepdims=True)))


def test_float16_accumulates_in_float32():
    assert_same(op("ReduceMean")(np.full(5000, 100, np.float16)), np.float16([100]))
    assert_same(op("ReduceL2")(np.float16([3000, 4000])), np.float16([5000]))
    assert op("CumSum")(np.ones(4096, np.float16), 0)[-1] == 4096


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_the_mean_of_nothing_is_zero(dtype):
    model, feeds = node_model("ReduceMean", [np.zeros((0, 3), dtype)], opset=11, axes=[0])
    assert_matches_onnx_runtime(model, feeds)


def test_the_mean_of_an_empty_selection_is_zero_under_jit():
    proto = parse("""g (float[3] x, bool[3] mask) => (y) {
        positions = NonZero(mask)
        coordinates = Transpose(positions)
        selected = GatherND(x, coordinates)
        y = ReduceMean <keepdims = 0> (selected)
    }""")
    feeds = {"x": normal(3), "mask": np.zeros(3, bool)}
    assert_same([jax.jit(onnx_jax.load(proto))(feeds)], onnx_runtime(proto, feeds))


@pytest.mark.parametrize("keepdims", [0, 1])
def test_a_scalar_may_be_reduced_along_its_last_axis(keepdims):
    options = {"opset": 11, "axes": [-1], "keepdims": keepdims}
    assert_matches_onnx_runtime(*node_model("ReduceMax", [np.float32(-3)], **options))


def test_integer_mean_is_exact_and_rounds_toward_zero():
    x = np.int64([[2**60 + 1, 2**60 + 4], [-1, -2]])
    assert_same(run(*node_model("ReduceMean", [x, [1]], keepdims=0)), [np.int64([2**60 + 2, -1])])


@pytest.mark.parametrize("name", ["ArgMax", "ArgMin", "TopK", "CumSum", "CumProd", "ReduceMax"])
@pytest.mark.parametrize("to", [7, 11], ids=["int64", "float64"])
def test_64_bits_inside_an_outer_jit(name, to):
    extra = {"TopK": [np.int64([2])], "CumSum": [np.int64(0)], "CumProd": [np.int64(0)]}
    x = np.array([2, 5, 1, 3], "i8" if to == 7 else "f8")
    model, _ = node_model(
        name, [x, *extra.get(name, [])], opset=26, stored=[1], outputs=1 + (name == "TopK")
    )
    expected = {
        "ArgMax": [1],
        "ArgMin": [2],
        "TopK": [[5, 3], [1, 3]],
        "CumSum": [2, 7, 8, 11],
        "CumProd": [2, 10, 10, 30],
        "ReduceMax": [5],
    }
    assert np.asarray(jax.jit(onnx_jax.load(model))(x)).tolist() == expected[name]


def test_top_k_takes_both_zeros_as_equal():
    assert op("TopK")(np.float32([-0.0, 0.0, -1]), [2])[1].tolist() == [0, 1]


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 3, 7])
def test_top_k_takes_nan_of_either_sign_as_largest(largest, k):
    x = np.float32([1, np.inf, -np.nan, 3, np.nan, -np.inf, 2])
    expected = [2, 4, 1, 3, 6, 0, 5] if largest else [5, 0, 6, 3, 1, 2, 4]  # ONNX Runtime's.
    assert op("TopK")(x, [k], largest=largest)[1].tolist() == expected[:k]


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i4", "u4", "i8", "u8"])
@pytest.mark.parametrize(("size", "k", "largest"), [(9001, 5, 1), (4000, 12, 0), (300, 300, 1)])
def test_top_k_of_long_rows_with_ties_and_extremes(dtype, size, k, largest):
    is_float, rng = dtype[0] == "f", np.random.default_rng(0)
    info = (np.finfo if is_float else np.iinfo)(dtype)
    extremes = [-np.inf, info.smallest_subnormal] if is_float else [info.min + 1, info.max - 1]
    choices = np.array([info.min, info.max, *extremes, *range(100)], dtype)
    x = np.stack([*rng.choice(choices, (2, size)), *np.repeat(choices[:2, None], size, 1)])
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    model, feeds = node_model("TopK", [x, np.int64([k])], stored=[1], outputs=2, largest=largest)
    values, positions = run(model, feeds)
    np.testing.assert_array_equal(positions, expected)
    np.testing.assert_array_equal(values, np.take_along_axis(x, expected, 1))


@pytest.mark.parametrize(("shape", "axis"), [((150_001,), 0), ((3, 47, 301), 1), ((6001, 6), -1)])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_large_running_totals(shape, axis, exclusive, reverse):
    signs = np.random.default_rng(0).choice(np.float32([-1, 1]), shape)
    ordered = np.flip(signs, axis) if reverse else signs
    sums, products = ordered.cumsum(axis), ordered.cumprod(axis)
    expected = {"CumSum": sums - exclusive * ordered, "CumProd": products * ordered**exclusive}
    for name, totals in expected.items():
        actual = op(name)(signs, axis, exclusive=exclusive, reverse=reverse)
        np.testing.assert_array_equal(actual, np.flip(totals, axis) if reverse else totals)


def test_a_large_running_sum_has_a_gradient_and_keeps_nan_from_what_precedes_it():
    x = np.ones(40_002, np.float32)
    gradient = jax.grad(lambda x: op("CumSum")(x, 0).sum())(x)
    np.testing.assert_array_equal(gradient, np.arange(len(x), 0, -1))
    x[30_001] = np.nan
    np.testing.assert_array_equal(op("CumSum")(x, 0), x.cumsum())


def test_norm_of_zeros_has_a_zero_gradient():
    gradient = jax.grad(lambda x: op("ReduceL2", 13)(x, axes=[1]).sum())
    assert_same(gradient(np.float32([[0, 0], [3, 4]])), np.float32([[0, 0], [0.6, 0.8]]))


def test_product_has_a_gradient_at_zero():
    gradient = jax.grad(lambda x: op("ReduceProd")(x, keepdims=0))(np.float32([2, 0, 3]))
    assert_same(gradient, np.float32([0, 6, 0]))


@pytest.mark.parametrize("name", ["ReduceLogSumExp", "LogCumSumExp"])
def test_masked_terms_get_no_gradient(name):
    gradient = jax.grad(lambda x: op(name)(x)[-1])(np.float32([-np.inf, -np.inf, 1, 1]))
    assert_same(gradient, np.float32([0, 0, 0.5, 0.5]))


def test_an_axis_out_of_range_is_refused():
    with pytest.raises(onnx_jax.Error, match="axis 2 is out of range for rank 2"):
        op("ReduceSum")(normal(2, 3), [2])
