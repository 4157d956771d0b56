"""`Model.train`, and gradients through control flow and stages."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import onnx_jax
from tests.helpers import assert_same, normal, parse

X, KEY = 2 + 3 * normal(5, 2, 3), jax.random.key(0)
TENSORS = {
    "scale": normal(2),
    "bias": normal(2, seed=1),
    "mean": normal(2, seed=2),
    "var": 1 + normal(2, seed=3) ** 2,
}
STATE = {name: TENSORS[name] for name in ("mean", "var")}
NORMALIZE = "BatchNormalization<momentum = 0.75{}>({}, scale, bias, mean, var)".format


def load(nodes, opset=21, **tensors):
    graph = f"g (float[n, 2, 3] x) => (float[n, 2, 3] y) {{ {nodes} }}"
    return onnx_jax.load(parse(graph, opset, **TENSORS, **tensors))


def normalized(x, mean, var):
    scale, bias = TENSORS["scale"][:, None], TENSORS["bias"][:, None]
    return (x - mean[:, None]) / np.sqrt(var[:, None] + np.float32(1e-5)) * scale + bias


def trained(x, state):
    batch = {"mean": x.mean((0, 2)), "var": x.var((0, 2))}
    return normalized(x, **batch), {n: 0.75 * state[n] + 0.25 * batch[n] for n in state}


def assert_step(actual, expected):
    assert actual[1].keys() == expected[1].keys()
    assert_same(jax.tree.leaves(actual), jax.tree.leaves(expected), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (6, f"y = {NORMALIZE(', is_test = 1', 'x')}"),
        (7, f"y = {NORMALIZE('', 'x')}"),
        (9, f"y, m, v, a, b = {NORMALIZE('', 'x')}"),
        (15, f"y = {NORMALIZE('', 'x')}"),
        (15, f"y, m, v = {NORMALIZE(', training_mode = 1', 'x')}"),
    ],
)
def test_state_learns_if_given_and_is_frozen_if_not(opset, node):
    model, state = load(node, opset), {name: 2 * x for name, x in STATE.items()}
    assert_step(jax.jit(model.train)(model.params, state, X), trained(X, state))
    assert_step(model.train({}, {}, X), (normalized(X, **STATE), {}))


def test_shared_statistics_are_updated_in_turn():
    model = load(f"h = {NORMALIZE('', 'x')} y = {NORMALIZE('', 'h')}")
    assert_step(model.train({}, model.state, X), trained(*trained(X, STATE)))


def test_statistics_behind_a_cast_and_a_reshape():
    nodes = """wide = Cast<to = 1>(half) to = Constant<value_ints = [2]>() flat = Reshape(wide, to)
        y = BatchNormalization<momentum = 0.75>(x, scale, bias, mean, flat)"""
    model = load(nodes, half=STATE["var"].astype(np.float16)[None])
    _, state = model.train({}, model.state, X)
    assert_same(state["half"], trained(X, STATE)[1]["var"].astype(np.float16)[None], 2e-3)


def test_state_that_cannot_be_trained_is_refused_by_name():
    body = f"""b (int64 i, bool c, float[n, 2, 3] h) => (bool c, float[n, 2, 3] o) {{
        o = {NORMALIZE("", "h")}
    }}"""
    looped = load(f'y = Loop(one, "", x) <body = {body}>', one=1)
    with pytest.raises(onnx_jax.UnsupportedError, match=r"in a subgraph.*'mean' and 'var'"):
        looped.train({}, looped.state, X)
    assert_step(looped.train({}, {}, X), (normalized(X, **STATE), {}))
    model = load(f"y = {NORMALIZE('', 'x')}")
    with pytest.raises(onnx_jax.InputError, match="'mean' and 'var' together"):
        model.train({}, {"mean": STATE["mean"]}, X)
    with pytest.raises(onnx_jax.InputError, match="no running statistic"):
        model.train(model.state, model.params, X)


@pytest.mark.parametrize(
    ("opset", "node"),
    [
        (6, "Dropout<ratio = 0.25, is_test = 1>(x)"),
        (10, "Dropout<ratio = 0.25>(x)"),
        (22, "Dropout<seed = 1>(x, ratio, off)"),
    ],
)
def test_dropout_drops_whatever_the_file_says(opset, node):
    model = load(f"y = {node}", opset, ratio=np.float32(0.25), off=False)
    x = np.ones((1000, 2, 3), np.float32)
    assert_same(model(x), x)
    first, second = (model.train({}, {}, x, rng=key)[0] for key in jax.random.split(KEY))
    assert_same(np.unique(first), np.float32([0, 4 / 3]))
    assert abs((first == 0).mean() - 0.25) < 0.02 and (first != second).any()
    with pytest.raises(onnx_jax.InputError, match=r"Dropout.*model\.train\(.*rng="):
        model.train({}, {}, x)


def test_fine_tuning_with_optax():
    folder = Path(__file__).parents[2] / "models" / "digits"
    model = onnx_jax.load(folder / "digits.onnx", outputs=["probabilities"])
    images = np.load(folder / "sample.npy").reshape(1, 1, 8, 8) + 0.1 * normal(8, 1, 8, 8)
    labels, optimizer = np.arange(8), optax.adam(0.02)

    def loss(params, state):
        probabilities, state = model.train(params, state, images)
        return -jnp.log(probabilities[labels, labels]).mean(), state

    def step(carry, _):
        params, state, moments = carry
        gradients, state = jax.grad(loss, has_aux=True)(params, state)
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(params, updates), state, moments), None

    start = model.params, model.state, optimizer.init(model.params)
    (params, state, _), _ = jax.lax.scan(step, start, length=120)
    assert model.with_params(params | state)(images).argmax(1).tolist() == labels.tolist()
    assert model(images).argmax(1).tolist() == [7] * 8


POWER = """g (float[2] x, int64 n) => (float[2] y) {{
    y = Loop({}, x) <body = b (int64 i, bool c, float[2] h) => (bool more, float[2] next) {{
        next = Mul(h, x)
        total = ReduceSum<keepdims = 0>(next)
        more = Less(total, limit)
    }}>
}}""".format


@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["direct", "jit"])
def test_loop_counted_by_a_concrete_input_has_a_gradient(outer):
    model, x = onnx_jax.load(parse(POWER('n, ""'), limit=np.float32(0))), np.float32([2, 3])
    for n in (2, 3):
        assert_same(outer(jax.grad(lambda x, n=n: model(x, n).sum()))(x), (n + 1) * x**n)


def test_loop_with_no_bound_has_only_forward_mode():
    model = onnx_jax.load(parse(POWER('"", go'), limit=np.float32(30), go=True))
    x = np.float32([2, 3])
    assert_same(jax.jacfwd(model)(x, 0), np.diag(3 * x**2))
    with pytest.raises(onnx_jax.UnsupportedError, match=r"node 'y' \(Loop.*no reverse gradient"):
        jax.jacrev(model)(x, 0)


def test_gradients_flow_through_stages():
    graph = """g (float[4] x) => (float[?] y) {
        h = Mul(x, w)
        positive = Greater(h, zero)
        kept = Compress(h, positive)
        y = Mul(kept, kept)
    }"""
    x, w = np.float32([1, -2, 3, 4]), np.float32([2, 1, 1, -1])
    model = onnx_jax.load(parse(graph, w=w, zero=np.float32(0)))
    by_w, by_x = jax.grad(lambda p, x: model.apply(p, x).sum(), (0, 1))(model.params, x)
    assert_same([by_w["w"], by_x], [2 * np.maximum(x * w, 0) * other for other in (x, w)])
