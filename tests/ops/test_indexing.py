"""Gathers, scatters and slices. `tests/standard/draws.py` compares them with ONNX Runtime."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax import op
from tests.helpers import assert_same, node_model, normal, parse, run

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
WORDS = np.array([["a", "b"], ["c", "d"], ["e", "f"]], object)

OUT_OF_RANGE = {
    "Gather": [TABLE, [0, 4]],
    "GatherElements": [TABLE, [[0, -5, 0]]],
    "GatherND": [TABLE, [[0, 3]]],
    "ScatterElements": [TABLE, [[4]], np.float32([[1]])],
    "ScatterND": [TABLE, [[0, -4]], np.float32([1])],
    "TensorScatter": [TABLE[None], TABLE[None, :2], [3]],
    "ReverseSequence": [TABLE, [1, 5, 1]],
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
def test_an_index_out_of_range_never_gives_a_plausible_answer(name):
    inputs = OUT_OF_RANGE[name]
    for stored in ([], range(1, len(inputs))):
        with pytest.raises(onnx_jax.InputError, match=r"; got -?[345]\."):
            run(*node_model(name, inputs, opset=24, stored=stored))
    model, feeds = node_model(name, inputs, opset=24)
    assert np.isnan(jax.jit(onnx_jax.load(model))(feeds)).any()


def test_an_index_beyond_32_bits_does_not_wrap():
    with pytest.raises(onnx_jax.InputError, match="out of range"):
        run(*node_model("Gather", [TABLE, [2**32 + 1]]))


def test_a_bad_index_spoils_only_its_own_row():
    rows = jax.jit(op("Gather"))(TABLE, np.int32([1, 9, -1]))
    assert_same(rows, np.float32([TABLE[1], [np.nan] * 3, TABLE[3]]))


def test_a_bad_index_shows_in_an_output_that_holds_no_nan():
    body = "rows = Gather(table, ids) y = ArgMax<axis=1, keepdims=0>(rows)"
    model = onnx_jax.load(parse(f"g(int64[1] ids) => (y) {{ {body} }}", table=TABLE))
    assert jax.jit(model)(np.int32([4])).tolist() == [np.iinfo(np.int32).min]


@pytest.mark.parametrize(
    ("indices", "is_slice"),
    [(2, True), ([-1], True), ([[0, 1], [2, 3]], True), ([-4, -2], True), ([-1, 0], False)],
)
def test_known_indices_that_rise_evenly_are_a_slice(indices, is_slice):
    model = onnx_jax.load(node_model("Gather", [TABLE, indices], stored=[1])[0])
    assert_same(model(TABLE), TABLE[indices])
    assert ("stablehlo.gather" not in jax.jit(model).lower(TABLE).as_text()) == is_slice


@pytest.mark.parametrize(("axis", "shape"), [(2, (7,)), (2, (2, 3)), (1, (3, 2, 2)), (2, ())])
def test_a_gather_of_short_runs_and_its_gradient(axis, shape):
    x = np.arange(60, dtype=np.float32).reshape(6, 5, 2)
    indices = np.random.default_rng(0).integers(-2, 2, shape)
    proto, _ = node_model("Gather", [x, indices], axis=axis)
    y, pull_back = jax.vjp(lambda x: onnx_jax.load(proto)(x, indices), x)
    assert_same(y, np.take(x, indices, axis))
    expected = np.zeros_like(x)
    np.add.at(expected, (slice(None),) * axis + (indices,), np.asarray(y))
    assert_same(pull_back(y), [expected])


def test_strings():
    assert_same(op("Gather")(WORDS, [2, -3]), WORDS[[2, 0]])
    assert_same(op("Trilu")(WORDS, 1), np.array([["", "b"], ["", ""], ["", ""]], object))
    assert_same(op("Pad")(WORDS, [0, 1, -2, 0]), np.array([["", "a", "b"]], object))
    assert_same(op("CenterCropPad")(WORDS, [1, 3]), np.array([["c", "d", ""]], object))
    assert op("NonZero")(np.array(["", "x"], object)).tolist() == [[1]]
    with pytest.raises(onnx_jax.InputError, match="got 3"):
        op("Gather")(WORDS, [3])


def test_scattered_product_has_a_gradient_at_repeated_indices():
    def first(data, updates):
        return op("ScatterElements")(data, [0, 1, 0, 0], updates, reduction="mul")[0]

    gradients = jax.grad(first, (0, 1))(np.float32([2, 9]), np.float32([3, 7, 0, 5]))
    assert_same(gradients, [np.float32([0, 0]), np.float32([0, 0, 30, 0])])


def test_scattered_mean_of_integers_rounds_down_and_cannot_overflow():
    inputs = [np.int64([2**63 - 1, -1]), [0, 1], np.int64([2**63 - 3, -2])]
    actual = run(*node_model("ScatterElements", inputs, opset=29, reduction="mean"))
    assert_same(actual, [np.int64([2**63 - 2, -2])])


@pytest.mark.parametrize(("reduction", "expected"), [("add", [1, 1, 1]), ("mul", [0, 0, 1])])
def test_scattered_booleans(reduction, expected):
    data, updates = np.array([False, True, True]), np.array([True, False])
    assert_same(op("ScatterND")(data, [[0], [1]], updates, reduction=reduction), np.bool_(expected))


def test_no_coordinates_address_the_whole_tensor():
    nowhere = np.zeros((2, 0), np.int64)
    assert_same(op("GatherND")(TABLE, nowhere), np.stack([TABLE, TABLE]))
    assert_same(
        op("ScatterND")(TABLE, nowhere, np.stack([TABLE, TABLE]), reduction="add"), 3 * TABLE
    )


def test_one_hot_counts_from_the_end_only_since_opset_11():
    inputs = [-1], 2, np.float32([0, 1])
    assert op("OneHot", 9)(*inputs).tolist() == [[0, 0]]
    assert op("OneHot", 11)(*inputs).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("start", "end", "step", "expected"),
    [
        (-9, -9, -1, [0]),
        (2, 2**63 - 1, -1, []),
        (3, -(2**63), -(2**63), [3]),
        (1, 9, 2**63 - 1, [1]),
    ],
)
def test_slice_clamps_as_the_specification_says(start, end, step, expected):
    inputs = [np.arange(4), [start], [end], [0], [step]]
    assert run(*node_model("Slice", inputs))[0].tolist() == expected


def test_reflection_repeats_in_a_wide_pad():
    assert op("Pad")(np.float32([1, 2]), [3, 0], mode="reflect").tolist() == [2, 1, 2, 1, 2]


def test_pad_in_opset_1():
    assert op("Pad", 1)(np.float32([1]), paddings=[1, 2], value=7.0).tolist() == [7, 1, 7, 7]


@pytest.mark.parametrize(
    ("name", "inputs", "message"),
    [
        ("Slice", [TABLE, [0], [1], [0], [0]], "step can't be 0"),
        ("Slice", [TABLE, [0, 0], [1, 1], [1, -1]], "repeat"),
        ("Pad", [TABLE, [1, 1]], "needs 4 pads"),
        ("GatherElements", [TABLE, np.zeros((1, 4), int)], "fit in it"),
        ("ScatterND", [TABLE, [[0]], np.float32([1])], r"must have shape \(1, 3\)"),
        ("Compress", [TABLE[0], np.ones(4, bool)], "selects 3 of 3"),
        ("Range", [0, 5, 0], "delta can't be 0"),
        ("ConstantOfShape", [[2, -1]], "negative"),
    ],
)
def test_misfits_are_refused(name, inputs, message):
    with pytest.raises(onnx_jax.Error, match=message):
        op(name)(*inputs)


def test_gradients_flow_through_selected_values():
    x = np.float32([3, 1, 3, 2])
    compressed = jax.grad(lambda x: (op("Compress")(x, x > 1.5) ** 2).sum())(x)
    assert compressed.tolist() == [6, 0, 6, 4]
    assert jax.grad(lambda x: op("Unique")(x).sum())(x).tolist() == [1, 1, 0, 1]


def test_compress_with_a_stored_condition_can_be_jitted():
    model, _ = node_model("Compress", [TABLE, [False, True]], stored=[1], axis=0)
    assert_same(jax.jit(onnx_jax.load(model))(TABLE), TABLE[1:2])


def test_non_zero_of_a_scalar_has_no_rows():
    assert op("NonZero")(np.float32(2)).shape == (0, 1)


def test_large_generated_tensors():
    assert_same(
        op("Range")(np.int32(9), np.int32(-9000), np.int32(-2)), np.int32(range(9, -9000, -2))
    )
    assert_same(op("EyeLike")(normal(90, 80), k=-3), np.eye(90, 80, -3, np.float32))
    assert_same(op("ConstantOfShape")([90, 80], value=np.int8([7])), np.full((90, 80), 7, np.int8))
