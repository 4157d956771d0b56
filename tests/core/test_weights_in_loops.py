"""What kernels make of weights is neither made nor kept for every iteration of a loop."""

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.tracing import rederiving
from onnx_jax.tracing.weights import Weights
from tests.devices import only_on_cpu
from tests.helpers import assert_same, node_model, normal, onnx_runtime, parse

STEPS, SIZE = 200, 256
STEP = "t = Transpose(w) p = MatMul(h, t) next = Tanh(p)"
BODY = "b (int64 i, bool c, float[1,256] h) => (bool go, float[1,256] next)"
LOOPS = {
    "counted": f"y = Loop(n, , x) <body = {BODY} {{ {STEP} go = Identity(c) }}>",
    "may stop": f"""y = Loop(n, yes, x) <body = {BODY} {{
        {STEP} top = ReduceMax <keepdims = 0> (next) go = Less(top, two) }}>""",
    "scan": f"""y = Scan(x, ticks) <num_scan_inputs = 1,
        body = b (float[1,256] h, float tick) => (float[1,256] next) {{ {STEP} }}>""",
}


def looping(node):
    w = np.linalg.qr(normal(SIZE, SIZE))[0]
    stored = {"n": STEPS, "yes": True, "two": np.float32(2), "ticks": normal(STEPS), "w": w}
    return parse(f"g (float[1,256] x) => (y) {{ {node} }}", **stored), {"x": normal(1, SIZE) / 99}


def recurrent(op_type, gates):
    weights = [normal(1, gates * SIZE, SIZE, seed=seed) / 30 for seed in (0, 1)]
    inputs = [normal(STEPS, 1, SIZE), *weights]
    return node_model(op_type, inputs, stored=[1, 2], hidden_size=SIZE)


MODELS = {name: looping(node) for name, node in LOOPS.items()}
MODELS |= {"LSTM": recurrent("LSTM", 4), "GRU": recurrent("GRU", 3)}


@pytest.mark.parametrize("by_weights", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_a_gradient_keeps_no_copy_of_the_weights_for_each_step(name, by_weights):
    proto, feeds = MODELS[name]
    model = onnx_jax.load(proto)

    def loss(params, feeds):
        y = model.apply(params, feeds) if by_weights else model(feeds)
        return y.sum(), y

    gradient = jax.jit(jax.grad(loss, (0, 1), has_aux=True)).lower(model.params, feeds).compile()
    assert gradient.memory_analysis().temp_size_in_bytes < STEPS * SIZE * SIZE * 4 / 3
    assert_same(gradient(model.params, feeds)[1], onnx_runtime(proto, feeds)[0], 1e-3, 1e-5)


LAYERS = {
    "products": (
        "p = Gemm <transB = 1> (x, w) t = Tanh(p) y = MatMul(t, w)",
        (SIZE, SIZE),
        (1, SIZE),
    ),
    "convolution": ("p = Conv <pads = [1, 1]> (x, w) y = Tanh(p)", (128, 128, 3), (1, 128, 4)),
    "recurrence": ("all, y = RNN <hidden_size = 256> (x, w, w)", (1, SIZE, SIZE), (1, 1, SIZE)),
}


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("by_weights", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_nor_does_a_gradient_through_a_users_loop(name, by_weights, platform, monkeypatch):
    nodes, w_shape, x_shape = LAYERS[name]
    w, x = normal(*w_shape) / 30, normal(*x_shape)
    proto = parse(f"g (float[{','.join(map(str, x_shape))}] x) => (y) {{ {nodes} }}", w=w)
    monkeypatch.setattr(Weights, "platform", platform)

    def gradient(rederives):
        monkeypatch.setattr(rederiving, "IS_NEEDED", rederives)
        model = onnx_jax.load(proto)

        def loss(params, x):
            def step(h, _):
                return (h + x + (model.apply(params, h) if by_weights else model(h))) / 3, None

            return jax.lax.scan(step, x, length=STEPS)[0].sum()

        compiled = jax.jit(jax.grad(loss, (0, 1))).lower(model.params, x).compile()
        return compiled(model.params, x), compiled.memory_analysis().temp_size_in_bytes

    (actual, memory), (expected, _) = gradient(True), gradient(False)
    assert memory < STEPS * w.nbytes / 3
    assert_same(jax.tree.leaves(actual), jax.tree.leaves(expected), 1e-4, 1e-5)


def test_a_body_that_never_runs_puts_no_nan_in_the_gradient():
    body = "b (int64 i, bool c, float h) => (bool go, float next)"
    text = f"""g (float x) => (y) {{ positive = Greater(x, zero)
        y = Loop(n, positive, x) <body = {body} {{
            root = Sqrt(x) next = Add(h, root) go = Greater(next, zero) }}> }}"""
    model = onnx_jax.load(parse(text, n=3, zero=np.float32(0)))
    assert jax.jit(jax.grad(model))(np.float32(0)) == 1


def branching(then, result):
    return f"""top = ReduceMax <keepdims = 0> (h) is_small = Less(top, two)
        {result} = If(is_small) <then_branch = t () => (float[1,256] r) {{ {then} }},
                                 else_branch = e () => (float[1,256] r) {{ r = Neg(h) }}>"""


BRANCH = STEP.replace("next", "r")
MAY_NOT_RUN = {
    "branch": f"h = Identity(x) {branching(BRANCH, 'y')}",
    "branch in a loop": LOOPS["counted"].replace(STEP, branching(BRANCH, "next")),
    "loop that may stop": LOOPS["may stop"],
}


@only_on_cpu
@pytest.mark.parametrize("name", MAY_NOT_RUN)
def test_weights_are_prepared_for_a_body_that_may_not_run(name):
    proto, feeds = looping(MAY_NOT_RUN[name])
    model = onnx_jax.load(proto)
    for x in (feeds["x"], feeds["x"] + 3):
        assert_same(model(x), onnx_runtime(proto, {"x": x})[0], 1e-3, 1e-4)
    transposed = f"f32[{SIZE},{SIZE}] = transpose"
    assert transposed in str(jax.make_jaxpr(model.apply)(model.params, feeds))
    assert transposed not in str(jax.make_jaxpr(model)(feeds))


@pytest.mark.parametrize("platform", ["cpu", "gpu"])
def test_an_untaken_branch_puts_no_nan_in_the_gradient_of_a_weight(platform, monkeypatch):
    monkeypatch.setattr(Weights, "platform", platform)
    then = "a = Sqrt(w) b = Sqrt(h) r = MatMul(b, a)"
    proto, feeds = looping(f"h = Identity(x) {branching(then, 'y')}")
    model, x = onnx_jax.load(proto), feeds["x"] * 999  # Both roots have negative arguments.
    assert_same(jax.grad(lambda x: model(x).sum())(x), -np.ones_like(x))
    assert not jax.grad(lambda params: model.apply(params, x).sum())(model.params)["w"].any()


def test_an_effect_in_a_body_happens_in_every_iteration():
    calls = []

    def noted(x):
        jax.debug.callback(calls.append, x)
        return jax.numpy.tanh(x)

    proto, feeds = looping(LOOPS["counted"].replace("Tanh", "Noted"))
    onnx_jax.load(proto, ops={"Noted": noted})(feeds)
    jax.effects_barrier()
    assert len(calls) == STEPS
