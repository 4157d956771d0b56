"""Shapes that depend on data."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.tracing.program import Program
from tests.core.flow_helpers import X, check, check_gradient, graph
from tests.helpers import normal

POSITIVES = """
  positive = Greater(x, half) at = NonZero(positive) rows = Transpose(at) kept = GatherND(x, rows)
"""
SELECTING = f"g (float[3] x) => (float[?] y) {{ {POSITIVES} y = Mul(kept, kept) }}"
RESHAPING = "g (float[6] x, int64[2] size) => (float[?, ?] y) { s = Sin(x) y = Reshape(s, size) }"
UNEVEN_BRANCHES = """g (float[3] x, bool c) => (float[?] y) {
  r = If(c) <then_branch = t () => (float[?] a) { a = Concat<axis = 0>(x, x) },
             else_branch = e () => (float[?] a) { a = Slice(x, first, first) }>
  y = Sin(r)
}"""
SOME = [{"x": np.float32(x)} for x in ([1, -1, 2], [3, 4, 5], [-1, -2, -3], [0, 7, 1])]


@pytest.fixture
def programs(monkeypatch):
    """Gains an entry for each program that is built."""
    built, build = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *given: built.append(build(*given)))
    return built


def test_a_selection_has_its_true_length():
    check(graph(SELECTING), *SOME, jit=False)


def test_gradients_flow_through_stages():
    check_gradient(graph(SELECTING), np.float32([1, -1, 2]))
    model, x = onnx_jax.load(graph(SELECTING)), np.float32([1, -1, 2])
    _, tangent = jax.jvp(jax.grad(lambda x: model(x).sum()), (x,), (np.ones_like(x),))
    np.testing.assert_allclose(tangent, [2, 0, 2])


def test_weights_on_both_sides_of_a_split_have_gradients():
    source = graph(
        """g (float[3, 2] x) => (float[?, 2] y) {
      h = MatMul(x, w) sums = ReduceMax<keepdims = 0>(x, last) keep = Greater(sums, half)
      kept = Compress<axis = 0>(h, keep) y = MatMul(kept, w)
    }""",
        w=normal(2, 2),
        last=[1],
    )
    model, x = onnx_jax.load(source), np.float32([[1, 2], [-1, 0], [3, -4]])
    actual = jax.grad(lambda params: model.apply(params, x).sum())(model.params)["w"]
    expected = jax.grad(lambda w: (x[::2] @ w @ w).sum())(normal(2, 2))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


def test_a_stage_is_one_program_and_is_reused(programs):
    chain = " ".join(f"v{n + 1} = Sin(v{n})" for n in range(20))
    text = f"g (float[3] x) => (float[?] v20) {{ {POSITIVES} v0 = Cos(kept) {chain} }}"
    model = onnx_jax.load(graph(text))
    model(np.float32([1, -1, 2]))
    model(np.float32([0, 7, 1]))
    assert len(programs) == 2
    model(np.float32([3, 4, 5]))
    assert len(programs) == 3


def test_programs_that_differ_only_in_an_attribute_are_not_shared():
    model = onnx_jax.load(graph("g (float[3] x) => (int64[3] y) { y = Cast<to = 7>(x) }"))
    with jax.enable_x64(True):
        assert model(X).dtype == np.int64
    assert model(X).dtype == np.int32


def test_static_shape_arithmetic_makes_no_split(programs):
    source = graph("""g (float[n, 3] x) => (float[?] y) {
      size = Size(x) steps = Range(zero, size, one) f = Cast<to = 1>(steps)
      shape = Shape(f) flat = Reshape(x, shape) y = Mul(flat, f)
    }""")
    onnx_jax.load(source)(normal(2, 3))
    assert len(programs) == 1
    check(source, {"x": normal(4, 3)})


@pytest.mark.parametrize(
    "transform",
    [
        jax.jit,
        lambda f: lambda x: jax.vmap(f)(x[None]),
        lambda f: jax.grad(jax.checkpoint(f)),
        lambda f: lambda x: jax.lax.map(f, x[None]),
    ],
)
def test_hidden_data_is_an_error_that_names_the_node_and_the_ways_out(transform):
    model = onnx_jax.load(graph(SELECTING))
    model(X)  # What this call learns must not be frozen into the next.
    with pytest.raises(onnx_jax.DynamicShapeError, match=r"NonZero(?s:.*)bind.*outputs="):
        transform(lambda x: model(x).sum())(X)


def test_cutting_before_the_node_allows_jit():
    model = onnx_jax.load(graph(SELECTING), outputs=["positive"])
    np.testing.assert_array_equal(jax.jit(model)(X), X > 0.5)


def test_an_input_sets_a_shape():
    x = normal(6)
    check(graph(RESHAPING), {"x": x, "size": [2, 3]}, {"x": x, "size": [-1, 1]}, jit=False)
    model = onnx_jax.load(graph(RESHAPING))
    with pytest.raises(onnx_jax.DynamicShapeError, match=r"Reshape.*'size'"):
        jax.jit(model)(x, np.array([2, 3]))
    for fixed in model.bind(size=[3, 2]), lambda x: model(x, np.array([3, 2])):
        np.testing.assert_allclose(jax.jit(fixed)(x), np.sin(x).reshape(3, 2), rtol=1e-5)


def test_a_bound_input_is_no_longer_asked_for():
    model = onnx_jax.load(graph(RESHAPING))
    assert [each.name for each in model.bind({"size": [3, 2]}).inputs] == ["x"]
    assert len(model.inputs) == 2


def test_sizes_come_from_the_values_of_inputs():
    source = graph(
        """g (int64[?] lengths, float[3] x) => (bool[?, ?] mask, int64[?] down, float[?] y) {
      longest = ReduceMax<keepdims = 0>(lengths) steps = Range(zero, longest, one)
      column = Unsqueeze(lengths, last) mask = Less(steps, column)
      back = Neg(two) down = Range(longest, zero, back)
      times = ReduceMin(lengths) y = Tile(x, times)
    }""",
        last=[1],
    )
    check(source, *({"lengths": n, "x": X} for n in ([2, 5], [3, 1], [0, 0])), jit=False)


def test_a_float_that_sets_a_shape_keeps_its_gradient_elsewhere():
    source = graph("""g (float x) => (float[?] y) {
      start = Sub(half, half) steps = Range(start, x, half) y = Mul(steps, x)
    }""")
    check_gradient(source, np.array(2.2, np.float32))


def test_an_integer_input_sets_a_shape_by_way_of_a_float():
    source = graph("""g (int64 n) => (float[?] y) {
      end = Cast<to = 1>(n) y = Range(half, end, half)
    }""")
    check(source, {"n": 3}, {"n": 2}, jit=False)


def test_branches_differ_in_shape():
    source = graph(UNEVEN_BRANCHES)
    check(source, {"x": X, "c": True}, {"x": X, "c": False}, jit=False)
    check_gradient(source, X, c=True)
    model = onnx_jax.load(source)
    with pytest.raises(onnx_jax.DynamicShapeError, match="If"):
        jax.jit(model)(X, True)
    assert jax.jit(model.bind(c=True))(X).shape == (6,)


def test_a_selection_inside_a_branch():
    source = graph(f"""g (float[3] x) => (float y) {{
      sum = ReduceSum<keepdims = 0>(x) large = Greater(sum, half)
      y = If(large) <then_branch = t () => (float r) {{
        {POSITIVES} r = ReduceProd<keepdims = 0>(kept)
      }}, else_branch = e () => (float r) {{ r = Neg(sum) }}>
    }}""")
    check(source, *SOME, jit=False)
    check_gradient(source, np.float32([1, -1, 2]))


def test_a_loop_shrinks_its_data_until_one_is_left():
    source = graph(
        """g (float[?] x) => (float[?] y, int64[?] sizes) {
      y, sizes = Loop("", yes, x) <body = l (int64 i, bool c, float[?] v)
          => (bool go, float[?] kept, int64 size) {
        mean = ReduceMean(v) above = Greater(v, mean) kept = Compress(v, above)
        size = Size(kept) go = Greater(size, one)
      }>
    }""",
        yes=True,
    )
    check(source, {"x": normal(9)}, {"x": normal(9, seed=1)}, jit=False)
    check_gradient(source, np.float32([1, 6, 2, 12, 7]))


def test_a_selection_inside_a_scan():
    source = graph(f"""g (float[?, 3] all) => (float[?] y) {{
      y = Scan(all) <num_scan_inputs = 1, body = l (float[3] x) => (float r) {{
        {POSITIVES} r = ReduceProd<keepdims = 0>(kept)
      }}>
    }}""")
    check(source, {"all": np.stack([each["x"] for each in SOME])}, jit=False)


def test_one_split_after_another():
    source = graph(f"""g (float[?] x) => (float[?] again, int64[?] counts) {{
      {POSITIVES} values, where, inverse, counts = Unique<sorted = 0>(kept)
      again = Gather(values, inverse)
    }}""")
    check(source, {"x": np.float32([3, 0, 1, 3, 2, 1])}, {"x": np.float32([1, 1])}, jit=False)


def test_suppressed_boxes_are_gathered():
    source = graph(
        """g (float[1, 3, 4] x, float[1, 1, 3] scores) => (float[1, ?, 4] y) {
      rows = NonMaxSuppression(x, scores, all, half, half)
      at = Gather<axis = 1>(rows, two) y = Gather<axis = 1>(x, at)
    }""",
        all=[np.iinfo(np.int64).max],
    )
    x = np.float32([[[0, 0, 1, 1], [0, 0, 1, 1.1], [5, 5, 6, 6]]])
    scores = np.float32([[[0.7, 0.9, 0.6]]])
    check(source, {"x": x, "scores": scores}, {"x": x, "scores": scores / 2}, jit=False)
    check_gradient(source, x, scores=scores)


def test_a_fault_in_a_later_stage_is_raised():
    text = f"g (float[3] x) => (float y) {{ {POSITIVES} y = Gather(kept, one) }}"
    model = onnx_jax.load(graph(text))
    assert model(np.float32([1, 0, 2])) == 2
    with pytest.raises(onnx_jax.InputError, match="Gather"):
        model(np.float32([1, 0, 0]))
