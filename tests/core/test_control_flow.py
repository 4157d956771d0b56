"""If, Loop, Scan and local functions."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from tests.core.flow_helpers import X, check, check_gradient, graph
from tests.helpers import assert_same, normal, onnx_runtime, run

FOREVER = np.iinfo(np.int64).max


def program(source, *inputs):
    return str(jax.make_jaxpr(onnx_jax.load(source))(*inputs))


NESTED_IF = """g (float[3] x, bool a, bool b) => (float[3] y) {
  doubled = Add(x, x)
  y = If(a) <then_branch = t () => (float[3] r) {
    local = Mul(doubled, w)
    r = If(b) <then_branch = tt () => (float[3] s) { s = Add(local, x) },
               else_branch = te () => (float[3] s) { s = Sqrt(local) }>
  }, else_branch = e () => (float[3] r) { local = Sin(doubled) r = Sub(local, w) }>
}"""


def test_nested_branches_read_every_enclosing_scope():
    source = graph(NESTED_IF, w=np.float32([1, -2, 3]))
    check(source, *({"x": X, "a": a, "b": b} for a in (True, False) for b in (True, False)))


def test_an_untaken_branch_puts_no_nan_in_the_gradient():
    source = graph(NESTED_IF, w=np.float32([-1, 2, -3]))  # The root's argument is negative.
    check_gradient(source, X, a=True, b=True)
    model = onnx_jax.load(source)
    gradient = jax.grad(lambda x, a: model(x, a, True).sum())
    batched = jax.vmap(gradient, (None, 0))(X, jnp.array([True, False]))
    np.testing.assert_allclose(batched, [[-1, 5, -5], 2 * np.cos(2 * X)], rtol=1e-5)


def test_a_known_condition_leaves_the_other_branch_untraced():
    source = graph(
        """g (float[n] x) => (float[] y) {
      size = Size(x) is_two = Equal(size, two)
      y = If(is_two) <then_branch = t () => (float[] r) { r = Reshape(x, column) },
                      else_branch = e () => (float[] r) { r = Neg(x) }>
    }""",
        column=[2, 1],
    )
    check(source, {"x": X}, {"x": X[:2]})
    assert "cond" not in program(source, X)


def test_branches_may_give_sequences():
    source = graph("""g (float[3] x, bool c) => (float[6] y) {
      minus = Neg(x)
      s = If(c) <then_branch = t () => (seq(float[3]) r) { r = SequenceConstruct(x, minus) },
                 else_branch = e () => (seq(float[3]) r) { r = SequenceConstruct(minus, x) }>
      y = ConcatFromSequence<axis = 0>(s)
    }""")
    check(source, {"x": X, "c": True}, {"x": X, "c": False})


def loop(header, condition, *, rows=False, inputs="", **constants):
    """Iterates `v = sin(v) + x * i`, and goes on while `condition` makes `go` true."""
    return graph(
        f"""g (float[3] x {inputs}) => (float[3] y {", float[?, 3] ys" * rows}) {{
      y, count {", ys" * rows} = Loop({header}, x, zero) <body = b
          (int64 i, bool on, float[3] v, int64 k) =>
          (bool go, float[3] next, int64 k1 {", float[3] row" * rows}) {{
        f = Cast<to = 1>(i) scaled = Mul(x, f) s = Sin(v) next = Add(s, scaled)
        k1 = Add(k, one) row = Identity(v) top = ReduceMax<keepdims = 0>(next)
        {condition}
      }}>
    }}""",
        yes=True,
        **constants,
    )


ALWAYS = "go = Identity(on)"
BY_COUNTER = "i1 = Add(i, one) go = Less(i1, n)"
BY_CARRIED_COUNTER = "go = Less(k1, n)"
BY_DATA = "limit = Constant<value_float = 7.0>() go = Less(top, limit)"
COUNTED = {
    "no condition": ('n, ""', ALWAYS),
    "true condition": ("n, yes", ALWAYS),
    "while counter": ('"", yes', BY_COUNTER),
    "while carried counter": ("forever, yes", BY_CARRIED_COUNTER),
}


@pytest.mark.parametrize("rows", [False, True])
@pytest.mark.parametrize("kind", COUNTED)
def test_a_counted_loop_is_a_scan(kind, rows):
    short, long = (loop(*COUNTED[kind], rows=rows, n=n, forever=FOREVER) for n in (4, 5000))
    check(short, {"x": X})
    check_gradient(short, X, transform=jax.jit)
    assert program(short, X).count("\n") == pytest.approx(program(long, X).count("\n"), abs=3)
    assert program(long, X).count("= sin") == 1


def test_the_trip_count_cuts_a_counting_condition_short():
    check(loop("two, yes", BY_COUNTER, rows=True, n=9), {"x": X})


def test_with_no_condition_input_the_bodys_condition_is_ignored():
    """So says the specification. ONNX Runtime stops."""
    ignored = loop('n, ""', "go = Not(on)", rows=True, n=3)
    assert_same(
        run(ignored, {"x": X}), onnx_runtime(loop("n, yes", ALWAYS, rows=True, n=3), {"x": X})
    )


@pytest.mark.parametrize("bound", [2, 50])
def test_a_bounded_loop_exits_early_and_has_a_gradient(bound):
    source = loop("n, yes", BY_DATA, n=bound)
    check(source, {"x": X}, {"x": X * 2})
    check_gradient(source, X, transform=jax.jit)


@pytest.mark.parametrize("header", ['"", c', "forever, c", "n, c"])
def test_a_while_loop_may_not_run_and_batches(header):
    source = loop(header, BY_DATA, inputs=", bool c", n=50, forever=FOREVER)
    feeds = [{"x": X, "c": True}, {"x": X * 3, "c": True}, {"x": X, "c": False}]
    check(source, *feeds)
    expected = [onnx_runtime(source, jax.tree.map(np.asarray, each))[0] for each in feeds]
    batch = jax.tree.map(lambda *xs: jnp.array(xs), *feeds)
    np.testing.assert_allclose(jax.vmap(onnx_jax.load(source))(batch), expected, rtol=1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit])
def test_an_unbounded_loop_says_that_it_has_only_forward_derivatives(transform):
    model = onnx_jax.load(loop('"", yes', BY_DATA))
    with pytest.raises(onnx_jax.Error, match=r"'y' \(Loop.*no reverse gradient(?s:.*)jacfwd"):
        transform(jax.grad(lambda x: model(x).sum()))(X)
    bounded = onnx_jax.load(loop("n, yes", BY_DATA, n=50))
    np.testing.assert_allclose(transform(jax.jacfwd(model))(X), jax.jacrev(bounded)(X), rtol=1e-5)


def test_a_trip_count_that_is_an_input():
    source = loop('n, ""', ALWAYS, inputs=", int64 n")
    check(source, *({"x": X, "n": n} for n in (3, 0, -1)))
    check_gradient(source, X, n=3)
    model = onnx_jax.load(source)
    bound = jax.jit(jax.grad(lambda x: model.bind(n=3)(x).sum()))(X)
    np.testing.assert_allclose(bound, jax.grad(lambda x: model(x, 3).sum())(X), rtol=1e-5)


def test_a_trip_count_from_the_data_has_a_gradient_outside_jit():
    source = graph("""g (float[3] x) => (float[3] y) {
      top = ReduceMax<keepdims = 0>(x) n = Cast<to = 7>(top)
      y = Loop(n, "", x) <body = l (int64 i, bool c, float[3] v) => (bool go, float[3] next) {
        go = Identity(c) next = Sin(v)
      }>
    }""")
    check(source, {"x": X}, {"x": X * 2})
    check_gradient(source, X * 1.2)


def test_scan_outputs_as_long_as_an_input_or_the_data_say():
    by_input = loop("n, yes", ALWAYS, rows=True, inputs=", int64 n")
    check(by_input, {"x": X, "n": 3}, {"x": X, "n": 0}, jit=False)
    by_data = loop('"", c', BY_DATA, rows=True, inputs=", bool c")
    check(by_data, {"x": X, "c": True}, {"x": X * 2, "c": True}, {"x": X, "c": False}, jit=False)
    check_gradient(by_data, X, c=True)
    with pytest.raises(onnx_jax.DynamicShapeError, match="Loop"):
        jax.jit(onnx_jax.load(by_data).bind(c=True))(X)


def test_carried_values_change_together():
    source = graph(
        """g (float[3] x) => (float[3] a, float[3] b, float[3, 3] seen, int64[3] steps) {
      minus = Neg(x)
      a, b, seen, steps = Loop(n, "", x, minus) <body = l (int64 i, bool c, float[3] p, float[3] q)
          => (bool go, float[3] p1, float[3] q1, float[3] row, int64 step) {
        go = Identity(c) p1 = Identity(q) q1 = Identity(p) row = Identity(p) step = Identity(i)
      }>
    }""",
        n=3,
    )
    check(source, {"x": X})


def test_a_value_that_is_handed_through_stays_known():
    source = graph(
        """g (float[2, 3] x) => (float[2, 3] y) {
      size = Shape(x)
      y, same = Loop(n, "", x, size) <body = l (int64 i, bool c, float[2, 3] v, int64[2] s)
          => (bool go, float[2, 3] next, int64[2] s1) {
        go = Identity(c) s1 = Identity(s) turned = Transpose(v) next = Reshape(turned, s)
      }>
    }""",
        n=1001,
    )
    check(source, {"x": normal(2, 3)})


def test_a_body_that_never_runs_need_not_fit():
    source = graph(
        """g (float[n] x) => (float[] y) {
      size = Size(x) pairs = Div(size, two)
      y = Loop(pairs, "", x) <body = l (int64 i, bool c, float[] v) => (bool go, float[] next) {
        go = Identity(c) next = Reshape(v, pair)
      }>
    }""",
        pair=[2],
    )
    check(source, {"x": X[:1]}, {"x": X[:2]})


GROWING = """g (float[3] x) => (float[?] y) {
  y = Loop(n, "", x) <body = l (int64 i, bool c, float[?] v) => (bool go, float[?] next) {
    go = Identity(c) mean = ReduceMean(v) s = Sin(mean) next = Concat<axis = 0>(v, s)
  }>
}"""


def test_a_carried_shape_may_grow(monkeypatch):
    check(graph(GROWING, n=4), {"x": X})
    check_gradient(graph(GROWING, n=4), X, transform=jax.jit)
    monkeypatch.setattr(onnx_jax.limits, "UNROLLED_ITERATIONS", 2)
    check(graph(GROWING, n=4), {"x": X}, jit=False)


def collecting(item, n):
    return graph(
        f"""g (float[3] x) => (float[?] y) {{
      start = SequenceConstruct(x)
      all = Loop(n, "", start) <body = l (int64 i, bool c, seq(float[?]) s)
          => (bool go, seq(float[?]) next) {{
        go = Identity(c) {item} longer = SequenceInsert(s, item) next = Identity(longer)
      }}>
      y = ConcatFromSequence<axis = 0>(all)
    }}""",
        n=n,
    )


ALIKE = "f = Cast<to = 1>(i) m = Mul(x, f) item = Sin(m)"
LONGER = "end = Unsqueeze(i, first) item = Slice(x, first, end)"
FROM_LAST = "last = SequenceAt(s, i) item = Sin(last)"


@pytest.mark.parametrize(("item", "n"), [(ALIKE, 0), (ALIKE, 3), (LONGER, 4), (FROM_LAST, 3)])
def test_a_loop_builds_a_sequence(item, n):
    check(collecting(item, n), {"x": X})
    check_gradient(collecting(item, n), X)


def test_appending_to_a_sequence_is_not_unrolled():
    assert program(collecting(ALIKE, 300), X).count("= sin") == 1


def test_an_inner_loop_runs_to_the_outer_counter():
    source = graph(
        """g (float[3] x) => (float[3] y) {
      y = Loop(n, "", x) <body = outer (int64 i, bool c, float[3] v) => (bool go, float[3] next) {
        go = Identity(c)
        next = Loop(i, "", v) <body = inner (int64 j, bool d, float[3] u) => (bool on, float[3] w) {
          on = Identity(d) rest = Mod(j, two) even = Equal(rest, zero)
          w = If(even) <then_branch = t () => (float[3] r) { r = Add(u, x) },
                        else_branch = e () => (float[3] r) { r = Cos(u) }>
        }>
      }>
    }""",
        n=4,
    )
    check(source, {"x": X})
    check_gradient(source, X)


def test_weights_inside_a_body_have_gradients():
    source = graph(
        """g (float[1, 3] x) => (float[1, 3] y) {
      y = Loop(two, "", x) <body = l (int64 i, bool c, float[1, 3] v) => (bool go, float[1, 3] u) {
        go = Identity(c) u = MatMul(v, w)
      }>
    }""",
        w=normal(3, 3),
    )
    model, x = onnx_jax.load(source), normal(1, 3)
    actual = jax.grad(lambda params: model.apply(params, x).sum())(model.params)["w"]
    np.testing.assert_allclose(actual, jax.grad(lambda w: (x @ w @ w).sum())(normal(3, 3)), 1e-5)


GATHERING = """g (float[3] x, int64 n) => (float y) {
  y = Loop(HEADER, half) <body = l (int64 i, bool c, float sum) => (bool go, float next) {
    item = Gather(x, i) next = Add(sum, item) i1 = Add(i, one) go = Less(i1, n)
  }>
}"""


@pytest.mark.parametrize("header", ['n, ""', "nine, yes", '"", yes'])
def test_only_iterations_that_run_can_fault(header):
    source = graph(GATHERING.replace("HEADER", header), nine=9, yes=True)
    check(source, {"x": X, "n": 3})
    model = onnx_jax.load(source)
    with pytest.raises(onnx_jax.InputError, match=r"Gather.*got 3"):
        model(X, 5)
    assert np.isnan(jax.jit(model)(X, 5))


def test_only_the_branch_that_runs_can_fault():
    model = onnx_jax.load(
        graph("""g (float[3] x, int64 at, bool c) => (float y) {
      y = If(c) <then_branch = t () => (float r) { r = Gather(x, at) },
                 else_branch = e () => (float r) { r = Gather(x, zero) }>
    }""")
    )
    assert model(X, 7, False) == X[0]
    with pytest.raises(onnx_jax.InputError, match="got 7"):
        model(X, 7, True)
    batched = jax.vmap(lambda c: model(X, 7, c))(jnp.array([False, True]))
    np.testing.assert_array_equal(batched, [X[0], np.nan])


def test_each_iteration_draws_its_own_numbers_however_the_loop_runs():
    text = """g (int64 n) => (float[?, 2] ys) {
      ys = Loop(HEADER) <body = l (int64 i, bool c) => (bool go, float[2] row) {
        row = RandomUniform<shape = [2]>() i1 = Add(i, one) go = Less(i1, n)
      }>
    }"""
    compiled, on_host = (
        onnx_jax.load(graph(text.replace("HEADER", header), yes=True))
        for header in ('n, ""', '"", yes')
    )
    rows = compiled(4, rng=jax.random.key(0))
    assert len(np.unique(rows)) == 8
    np.testing.assert_array_equal(on_host(4, rng=jax.random.key(0)), rows)
    assert not np.isin(compiled(4, rng=jax.random.key(1)), rows).any()
    with pytest.raises(onnx_jax.InputError, match="rng="):
        compiled(4)


def scanning(attributes, opset=21, first_input="", **constants):
    return graph(
        f"""g (float[] s, float[] x, float[] z) => (float[] last, float[] a, float[] b) {{
      last, a, b = Scan({first_input} s, x, z) <num_scan_inputs = 2, {attributes}
        body = l (float[2] v, float[2] p, float[2] q) => (float[2] next, float[2] r, float[2] t) {{
          m = Mul(v, p) sum = Add(m, q) next = Tanh(sum) r = Mul(next, half) t = Identity(v)
      }}>
    }}""",
        opset,
        **constants,
    )


def test_scan_takes_axes_and_directions():
    source = scanning("""scan_input_axes = [-1, 0], scan_input_directions = [1, 0],
                         scan_output_axes = [0, -1], scan_output_directions = [1, 0],""")
    check(source, {"s": normal(2), "x": normal(2, 5), "z": normal(5, 2)})
    check_gradient(source, normal(2, 3), s=normal(2), z=normal(3, 2), transform=jax.jit)
    assert program(source, normal(2), normal(2, 900), normal(900, 2)).count("= tanh") == 1


def test_scan_over_nothing_gives_its_initial_state():
    nothing = np.zeros((0, 2), np.float32)
    feeds = {"s": normal(2), "x": nothing, "z": nothing}
    assert_same(run(scanning(""), feeds), [normal(2), nothing, nothing])


def test_scan_refuses_inputs_of_different_lengths():
    with pytest.raises(onnx_jax.InputError, match="differ in length"):
        onnx_jax.load(scanning(""))(normal(2), normal(3, 2), normal(4, 2))


@pytest.mark.parametrize("lengths", ['"",', "lengths,"])
def test_scan_of_opset_8_has_a_batch_axis(lengths):
    source = scanning("directions = [1, 0],", 8, lengths, lengths=[4, 2, 3])
    check(source, {"s": normal(3, 2), "x": normal(3, 4, 2), "z": normal(3, 4, 2, seed=1)})


def test_loops_export_with_a_symbolic_trip_count():
    source = graph(
        """g (float[n] x) => (float y, float[n] sums) {
      size = Size(x)
      y, sums = Loop(size, yes, half) <body = l (int64 i, bool c, float v)
          => (bool go, float u, float r) {
        go = Identity(c) item = Gather(x, i) u = Add(v, item) r = Identity(u)
      }>
    }""",
        yes=True,
    )
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), np.float32)
    model = onnx_jax.load(source)
    exported = jax.export.export(jax.jit(lambda x: model(x)[1]))(spec)
    np.testing.assert_allclose(exported.call(X), np.cumsum(X) + 0.5)


def test_a_symbolic_length_may_be_both_scanned_and_computed_with():
    source = graph(
        """g (float[t, 1, 2] x) => (float[t, 1, 1, 2] y) {
      n = Shape<end = 1>(x) f = Cast<to = 1>(n) d = Div(x, f) y = RNN<hidden_size = 2>(d, w, w)
    }""",
        w=normal(1, 2, 2),
    )
    x = normal(5, 1, 2)
    assert_same([onnx_jax.load(source).export().call(x)], onnx_runtime(source, {"x": x}))


FUNCTIONS = """
<domain: "local", opset_import: ["": 21]>
leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
<domain: "local", opset_import: ["": 21]>
bare <slope> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
<domain: "local", opset_import: ["": 21, "local": 1]>
maybe <steep> (a, c) => (b) {
  b = If(c) <then_branch = t () => (float[3] r) { r = local.leak<slope: float = @steep>(a) },
             else_branch = e () => (float[3] r) { r = Neg(a) }>
}"""


def test_a_functions_attribute_comes_from_the_call_or_a_default():
    text = """g (float[3] x) => (float[3] a, float[3] b, float[3] c) {
      a = local.leak<slope = 3.0>(x) b = local.leak(x) c = local.bare(x)
    }"""
    actual = run(graph(text + FUNCTIONS, domains={"local": 1}), {"x": X})
    assert_same(actual, [np.where(X < 0, X * slope, X) for slope in (3, 0.25, 0.01)])


def test_functions_and_control_flow_nest_in_each_other():
    text = """g (float[3] x, bool c) => (float[3] y) {
      b = local.maybe<steep = 2.0>(x, c)
      y = Loop(two, "", b) <body = l (int64 i, bool on, float[3] a) => (bool go, float[3] r) {
        go = Identity(on) r = local.maybe<steep = 5.0>(a, c)
      }>
    }"""
    model = onnx_jax.load(graph(text + FUNCTIONS, domains={"local": 1}))
    np.testing.assert_allclose(model(X, True), [0.5, -50, 2])
    np.testing.assert_allclose(model(X, False), -X)
