"""An index out of range raises where it is concrete, and shows as NaN where it is hidden."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import onnx_jax
from onnx_jax import InputError
from onnx_jax.tracing.weights import Weights
from tests.helpers import normal, parse

GOOD, BAD = np.int32([1, -5]), np.int32([1, 5])
LOOK_UP = "rows = Gather(table, ids)"
BRANCHES = f"then_branch = a () => (rows) {{ {LOOK_UP} }}, else_branch = b () => (zeros) {{}}"
STEP = f"{{ {LOOK_UP} sum = Add(before, rows) }}"
BODIES = {
    "Gather": "y = Gather(table, ids)",
    "then Relu and Max": f"{LOOK_UP} a = Relu(rows) y = Max(a, zeros)",
    "then a comparison": f"{LOOK_UP} a = Greater(rows, zeros) y = Where(a, zeros, zeros)",
    "of integers": "a = Cast<to=6>(table) b = Gather(a, ids) y = Cast<to=1>(b)",
    "GatherElements": "a = Unsqueeze(ids, one) y = GatherElements(table, a)",
    "GatherND": "a = Unsqueeze(ids, one) y = GatherND(table, a)",
    "ScatterND": "a = Unsqueeze(ids, one) y = ScatterND(table, a, zeros)",
    "in an If": f"a = ReduceMax<keepdims=0>(ids) c = Cast<to=9>(a) y = If<{BRANCHES}>(c)",
    "in a Loop": f"y = Loop<body = b (i, c, before) => (c, sum) {STEP}>(three, , zeros)",
    "in a Scan": f"y = Scan<num_scan_inputs=1, body = b (before, x) => (sum) {STEP}>(zeros, table)",
}


def load(body):
    constants = {"zeros": np.zeros((2, 3), "f4"), "one": [1], "three": 3}
    return onnx_jax.load(
        parse(f"g (int64[2] ids) => (y) {{ {body} }}", table=normal(5, 3), **constants)
    )


@pytest.mark.parametrize("name", BODIES)
def test_never_gives_a_plausible_answer(name):
    model = load(BODIES[name])
    with pytest.raises(InputError, match="out of range for an axis of size 5; got 5"):
        model(BAD)
    good, bad = jax.jit(jax.vmap(model))(np.stack([GOOD, BAD]))
    np.testing.assert_allclose(good, model(GOOD), 1e-6)
    assert np.isnan(bad).any()


@pytest.mark.parametrize("name", [*BODIES, "of computed indices"])
def test_each_direct_call_on_a_gpu_checks_its_own_indices(monkeypatch, name):
    computed = "a = ArgMax<axis=1, keepdims=0>(table) b = Gather(a, one) c = Sub(b, b)"
    body = BODIES.get(name, f"{computed} d = Add(ids, c) y = Gather(table, d)")
    expected = load(body)(GOOD)
    monkeypatch.setattr(Weights, "platform", "gpu")
    model = load(body)
    for _ in range(3):
        np.testing.assert_allclose(model(GOOD), expected, 1e-6)
        with pytest.raises(InputError, match="out of range for an axis of size 5; got 5"):
            model(BAD)


@pytest.mark.parametrize("name", ["Gather", "GatherND", "in a Loop"])
def test_under_grad(name):
    model = load(BODIES[name])
    step = jax.value_and_grad(lambda params, ids: model.apply(params, ids).sum())
    with pytest.raises(InputError, match="out of range"):
        step(model.params, BAD)
    loss, gradients = jax.jit(step)(model.params, GOOD)
    assert np.isfinite(loss) and np.isfinite(gradients["table"]).all()
    loss, gradients = jax.jit(step)(model.params, BAD)
    assert np.isnan(loss) and np.isnan(gradients["table"]).any()


def test_below_the_range_and_beyond_32_bits():
    model = load(BODIES["Gather"])
    for index in (-6, 2**32, 2**32 + 1, -(2**63)):
        with pytest.raises(InputError, match="out of range"):
            model(np.int64([0, index]))


def test_an_integer_result_is_the_types_minimum():
    model = load(f"{LOOK_UP} y = ArgMax<axis=1, keepdims=0>(rows)")
    assert jax.jit(model)(BAD)[1] == jnp.iinfo(jnp.int32).min


def test_a_branch_that_is_not_taken_has_no_fault():
    model = load(f"a = ReduceMin<keepdims=0>(ids) c = Cast<to=9>(a) y = If<{BRANCHES}>(c)")
    ids = np.int32([0, 99])
    for result in (model(ids), jax.vmap(model)(ids[None])):
        assert not result.any()
