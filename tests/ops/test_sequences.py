import jax
import numpy as np
import pytest

import onnx_jax
from tests.helpers import assert_matches_onnx_runtime, normal, parse, run

X = {"x": normal(5, 3)}


def on_rows(nodes, output="float[?, ?] y", **initializers):
    """A model whose `rows` are the sequence of the rows of `x`."""
    graph = f"g (float[5, 3] x) => ({output}) {{ rows = SplitToSequence(x) {nodes} }}"
    return parse(graph, **initializers)


@pytest.mark.parametrize("position", [-5, -1, 0, 4])
def test_positions(position):
    model = on_rows(
        """item = SequenceAt(rows, at)
        twice = Add(item, item)
        fewer = SequenceErase(rows, at)
        more = SequenceInsert(rows, twice, at)
        count = SequenceLength(more)""",
        "seq(float) fewer, seq(float) more, int64 count",
        at=position,
    )
    assert_matches_onnx_runtime(model, X)


@pytest.mark.parametrize(
    ("node", "position"),
    [
        ("SequenceAt(rows, at)", 5),
        ("SequenceErase(rows, at)", -6),
        ("SequenceInsert(rows, x, at)", 6),
    ],
)
def test_position_out_of_range(node, position):
    with pytest.raises(onnx_jax.InputError, match=f"outside a sequence of 5; got {position}"):
        run(on_rows(f"y = {node}", at=position), X)


@pytest.mark.parametrize("lengths", [2, 7, [1, 0, 4]])
def test_split_and_concatenate(lengths):
    graph = """g (float[5, 3] x) => (seq(float[?, 3]) pieces, float[5, 3] y) {
        pieces = SplitToSequence<axis = -2>(x, lengths)
        y = ConcatFromSequence<axis = 0>(pieces)
    }"""
    assert_matches_onnx_runtime(parse(graph, lengths=lengths), X)


def test_unstack_and_stack():
    graph = """g (float[5, 3] x) => (float[3, 5] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        y = ConcatFromSequence<axis = -1, new_axis = 1>(rows)
    }"""
    np.testing.assert_array_equal(run(parse(graph), X)[0], X["x"].T)


@pytest.mark.parametrize("lengths", [1, [1] * 5])
def test_pytorchs_unbind_drops_the_axis(lengths):
    graph = "g (float[5, 3] x) => (seq(float) y) { y = SplitToSequence<keepdims = 0>(x, lengths) }"
    assert_matches_onnx_runtime(parse(graph, lengths=lengths), X)


@pytest.mark.parametrize(("axis", "new_axis"), [(0, 0), (-1, 0), (1, 0), (0, 1), (2, 1), (-1, 1)])
def test_many_items_are_joined(axis, new_axis):
    graph = f"""g (float[40, 3, 4] x) => (y) {{
        pairs = SplitToSequence(x, two)
        y = ConcatFromSequence<axis = {axis}, new_axis = {new_axis}>(pairs)
    }}"""
    assert_matches_onnx_runtime(parse(graph, two=2), {"x": normal(40, 3, 4)})


def test_position_may_be_traced_among_equal_shapes():
    graph = """g (float[5, 3] x, int64 at) => (float[3] y) {
        rows = SplitToSequence<keepdims = 0>(x)
        y = SequenceAt(rows, at)
    }"""
    model = onnx_jax.load(parse(graph))
    picked = jax.jit(jax.vmap(model, (None, 0)))(X["x"], np.array([3, -5, 5]))
    np.testing.assert_array_equal(picked, [X["x"][3], X["x"][0], [np.nan] * 3])


def test_sequence_of_strings():
    graph = """g (string[2] x) => (string[3] y) {
        none = SequenceEmpty<dtype = 8>()
        one = SequenceInsert(none, first)
        two = SequenceInsert(one, x)
        y = ConcatFromSequence<axis = 0>(two)
    }"""
    model = parse(graph, first=np.array(["a"], object))
    assert run(model, {"x": ["b", "c"]})[0].tolist() == ["a", "b", "c"]


def test_optional_input_selects_a_branch_under_jit():
    graph = """g (float[2] x, optional(float[2]) shift) => (float[2] y) {
        given = OptionalHasElement(shift)
        y = If(given) <
            then_branch = a () => (float[2] sum) { s = OptionalGetElement(shift) sum = Add(x, s) },
            else_branch = b () => (float[2] same) { same = Identity(x) }>
    }"""
    model, x = jax.jit(onnx_jax.load(parse(graph))), normal(2)
    np.testing.assert_array_equal([model(x), model(x, None), model(x, x)], [x, x, 2 * x])


def test_empty_optional_has_nothing_to_get():
    graph = "g (optional(float[2]) x) => (float[2] y) { y = OptionalGetElement(x) }"
    with pytest.raises(onnx_jax.InputError, match="the optional is empty"):
        run(parse(graph), {})
