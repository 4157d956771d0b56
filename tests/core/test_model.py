"""Calling a `Model`, and using it as a pytree."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from types import MappingProxyType

import equinox
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import onnx_jax
from onnx_jax import InputError
from tests.devices import ON_CPU
from tests.helpers import assert_same, compilations, normal, parse

W, B, X, STATE = normal(2, 3), normal(2), normal(4, 3), normal(4, 2)
# The transposed weight is prepared, and the bias may be overridden.
LAYER = parse(
    """g (float[n, 3] x, float[n, 2] state, float[2] b) => (float[n, 2] y, float[n, 2] key) {
        t = Transpose(w)
        h = Gemm(x, t, b)
        y = Tanh(h)
        key = Add(y, state)
    }""",
    w=W,
    b=B,
)


def expected(w=W, b=B, x=X):
    y = np.tanh(x @ w.T + b)
    return y, y + STATE


@pytest.fixture
def model():
    return onnx_jax.load(LAYER)


def test_declarations(model):
    described = [(info.name, info.dtype, info.shape) for info in (*model.inputs, *model.outputs)]
    assert described == [("x", "f4", ("n", 3))] + [
        (n, "f4", ("n", 2)) for n in ("state", "y", "key")
    ]
    with pytest.raises(AttributeError):
        model.params = {}


@pytest.mark.parametrize(
    ("positional", "named"),
    [
        ((X, STATE), {}),
        ((X.tolist(), STATE.astype(float)), {}),
        ((X,), {"state": STATE}),
        ((), {"state": STATE, "x": X}),
        ((MappingProxyType({"state": STATE, "x": X}),), {}),
    ],
)
def test_forms_of_call(model, positional, named):
    assert_same(model(*positional, **named), expected())
    assert_same(model.apply({"w": 2 * W}, *positional, **named), expected(w=2 * W))
    assert_same(model.train({"b": -B}, {}, *positional, **named)[0], expected(b=-B))


def test_only_rng_is_reserved():
    names = ["self", "params", "inputs", "rng"]
    declared = ", ".join(f"float {name}" for name in names)
    model = onnx_jax.load(parse(f"g ({declared}) => (float y) {{ y = Sum({', '.join(names)}) }}"))
    assert model({"rng": 1}, self=2, params=4, inputs=8) == 15
    assert model.bind({"rng": 1}, inputs=8).apply({}, self=2, params=4) == 15


def test_outputs(model):
    out = jax.jit(model)(X, STATE)
    assert out["y"] is out[0] and out["key"] is out[-1] and type(tuple(out)) is tuple
    assert [name for name, _ in out.items()] == ["y", "key"]
    assert_same(pickle.loads(pickle.dumps(out))["key"], expected()[1])
    with pytest.raises(KeyError, match="Did you mean 'key'"):
        out["keys"]


def test_overriding_an_initializer(model):
    assert_same(model(X, STATE, b=-B), expected(b=-B))
    assert_same(model(X, STATE), expected())
    bound = model.bind(b=-B)
    assert list(bound.params) == ["w"]
    assert_same(bound(X, STATE), expected(b=-B))
    with pytest.raises(InputError, match="no input 'w'"):
        model(X, STATE, w=W)


def test_bound_input_stays_known_under_jit():
    model = onnx_jax.load(
        parse("g (float[6] x, int64[2] to) => (float[?, ?] y) { y = Reshape(x, to) }")
    )
    x, to = normal(6), np.array([2, 3])
    with pytest.raises(onnx_jax.DynamicShapeError, match=r"Reshape(?s:.*)bind"):
        jax.jit(model)(x, to)
    bound = model.bind(to=to)
    to[:] = 3, 2
    assert [info.name for info in bound.inputs] == ["x"] and len(model.inputs) == 2
    assert jax.jit(lambda model: model(x))(pickle.loads(pickle.dumps(bound))).shape == (2, 3)
    with pytest.raises(InputError, match="traced"):
        jax.jit(lambda to: model.bind(to=to)(x))(to)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"ww": W}, "Did you mean 'w'"),
        ({"w": W.T}, r"shape \(3, 2\); it must be \(2, 3\)"),
        ({"w": W * 1j}, "type complex64"),
        (X, "mapping"),
    ],
)
def test_bad_weights(model, params, message):
    with pytest.raises(InputError, match=message):
        model.apply(params, X, STATE)
    with pytest.raises(InputError, match=message):
        model.with_params(params)


@pytest.mark.parametrize("rng", [0, "key", np.zeros(2), jax.random.split(jax.random.key(0))])
def test_bad_keys(model, rng):
    with pytest.raises(InputError, match="rng must be one key"):
        model(X, STATE, rng=rng)


def test_one_program_with_no_callback_compiled_once(model):
    with compilations() as first:
        model(X, STATE)
    assert 1 <= len(first) <= 2, "at most `prepare` and `forward`"
    other = model.with_params({"w": -W})
    if not ON_CPU:  # The first weights are built into a GPU's program. All later ones share one.
        model.with_params({"w": 2 * W})(X, STATE)
    with compilations() as later:
        results = model(-X, STATE), model(x=X, state=STATE), other(X, STATE)
    assert not later
    assert_same(results, [expected(x=-X), expected(), expected(w=-W)])
    traced = jax.make_jaxpr(model)(X, STATE)
    assert len(traced.eqns) == 1 and "callback" not in str(traced)


@pytest.mark.parametrize("transform", [jax.jit, jax.checkpoint, jax.jacrev])
def test_first_call_under_a_transformation_captures_no_tracer(model, transform):
    with jax.checking_leaks():
        transform(lambda x: (model(x, STATE), model.params, model.with_params({"w": W})))(X)
    assert_same(model(X, STATE), expected())
    assert_same(model.params["w"], W)


def test_leaves_are_the_weights_and_no_cache_goes_stale(model):
    model(X, STATE), model(X, STATE)
    paths = [path[0].key for path, _ in jax.tree.leaves_with_path(model)]
    assert paths == list(model.params) == ["w", "b"]
    assert_same(jax.tree.map(jnp.negative, model)(X, STATE), expected(w=-W, b=-B))
    assert_same(model(X, STATE), expected())
    assert jax.tree.map(lambda _: None, model).params == {"w": None, "b": None}


@pytest.mark.parametrize(
    "move",
    [
        jax.device_put,
        jax.device_get,
        jax.jit(lambda model: model),
        copy.deepcopy,
        lambda model: pickle.loads(pickle.dumps(model)),
        lambda model: jax.tree.map(lambda w: np.asarray(w, float), model),
    ],
)
def test_moved_model(model, move):
    moved = move(model.with_params({"w": -W}))
    assert jax.tree.structure(moved) == jax.tree.structure(model)
    assert_same(moved(X, STATE), expected(w=-W))


def test_pickle_keeps_64_bits_options_and_untied_weights():
    graph = """g (int64[5000] i, float[2] x) => (int64[5000] j, float[2] y) {
        j = Add(i, large)
        twin = Identity(w)
        p = Mul(x, w)
        q = Mul(p, twin)
        y = Neg(q)
    }"""
    large = np.arange(5000) + 2**40
    model = onnx_jax.load(parse(graph, large=large, w=B), outputs=["j", "q"])
    restored = pickle.loads(pickle.dumps(model.with_params({"twin": 2 * B})))
    with jax.enable_x64(True):
        assert_same(restored(large, B), [2 * large, 2 * B**3])


def test_ensemble_under_vmap(model):
    stacked = jax.tree.map(lambda w: jnp.stack([w, -w]), model)
    y = jax.vmap(lambda model: model(X, STATE)["y"])(stacked)
    assert_same(y, np.stack([expected()[0], expected(w=-W, b=-B)[0]]))


def test_inside_an_equinox_module(model):
    class Scaled(equinox.Module):
        model: onnx_jax.Model
        scale: jax.Array

    loss = equinox.filter_grad(lambda module: (module.scale * module.model(X, STATE)[0]).sum())
    module = Scaled(model, jnp.array(2.0))
    gradient = equinox.filter_jit(loss)(module)
    by_hand = (2 - 2 * expected()[0] ** 2).T @ X
    assert_same(gradient.model.params["w"], by_hand)
    updates, _ = optax.sgd(0.5).update(gradient, optax.sgd(0.5).init(module))
    assert_same(equinox.apply_updates(module, updates).model.params["w"], W - 0.5 * by_hand)


def test_donating_params_leaves_every_model_whole(model):
    negate = jax.jit(lambda params: jax.tree.map(jnp.negative, params), donate_argnums=0)
    params = model.params
    assert model.params["w"] is params["w"]
    negated = negate(params)
    other = model.with_params(negated)
    negate(negated)
    assert params["w"].is_deleted() and negated["w"].is_deleted()
    assert_same(model.params["w"], W)
    assert_same([model(X, STATE), other(X, STATE)], [expected(), expected(w=-W, b=-B)])


def test_with_params_does_not_share_a_numpy_buffer(model):
    buffer = np.zeros(64, np.float32)
    start = -buffer.ctypes.data % 64 // 4  # JAX takes over a buffer that is aligned.
    w = buffer[start : start + 6].reshape(2, 3)
    other = model.with_params({"w": w})
    w += 1
    assert not other.params["w"].any()


def test_threads_share_a_model(model):
    def call(at):
        with jax.enable_x64(at % 2 == 0):
            return model(X * at, STATE)

    with ThreadPoolExecutor(4) as pool:
        assert_same(list(pool.map(call, range(8))), [expected(x=X * at) for at in range(8)])


def test_source_is_not_modified():
    proto = parse("g (float[99] x) => (float[99] y) { y = Mul(x, w) }", w=normal(99))
    before = proto.SerializeToString()
    onnx_jax.load(proto).with_params({"w": np.ones(99)})(normal(99))
    assert proto.SerializeToString() == before
