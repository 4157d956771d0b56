"""All pairs of two sets are made and reduced in slices, with the same values and gradients."""

import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import onnx_jax
from onnx_jax.tracing import pair_slices
from tests.devices import TAKES_SLICES
from tests.helpers import assert_same, normal, onnx_runtime, parse

pytestmark = pytest.mark.skipif(not TAKES_SLICES, reason="Only a CPU takes slices.")

DISTANCES = "d = Sub(x, points) q = Mul(d, d) r = ReduceSum <keepdims = 0> (q, last)"
BODIES = {
    "nearest": f"{DISTANCES} y = ReduceMin(r, last)",
    "both ways": f"""{DISTANCES} a = ReduceMin(r, last) b = ReduceMin(r, rows) s = ReduceSum(b)
        y = Add(a, s)""",
    "forces": f"""{DISTANCES} e = Sigmoid(r) u = Unsqueeze(e, last) f = Mul(d, u)
        y = ReduceSum(f, rows)""",
    "twice": f"""{DISTANCES} a = ReduceMean(r, last) m = ReduceMean(a) again = Mul(x, m)
        p = Mul(again, points) t = Tanh(p) y = ReduceL2(t, rows)""",
    "reshaped": "d = Mul(x, points) f = Reshape(d, flat) y = ReduceLogSumExp(f, last)",
}


def pairs(body, shape, dtype="float"):
    points = normal(40, 3, dtype=np.float32 if dtype == "float" else np.float64)
    text = f"g ({dtype}{list(shape)} x) => (y) {{ {body} }}"
    return parse(text, points=points, last=[-1], rows=[-2], flat=[*shape[:-2], 120])


@pytest.fixture
def tiny_slices(monkeypatch):
    monkeypatch.setattr(pair_slices, "_SLICE_BYTES", 5000)
    monkeypatch.setattr(pair_slices, "_FEWEST_BYTES", 10000)


@pytest.mark.parametrize("shape", [(36, 1, 3), (37, 1, 3), (1, 37, 1, 3), (3, 20, 1, 3)])
@pytest.mark.parametrize("name", BODIES)
def test_slices_keep_values_and_gradients(name, shape, tiny_slices):
    proto, x = pairs(BODIES[name], shape), normal(*shape, seed=1)
    fast, plain = (onnx_jax.load(proto, optimize=each) for each in (True, False))
    assert str(jax.make_jaxpr(fast)(x)).count("scan[") == 1 + (name == "twice")
    assert_same([fast(x)], onnx_runtime(proto, {"x": x}), atol=1e-4)

    def gradients(model):
        def loss(params, x):
            return jax.numpy.sin(model.apply(params, x)).sum()

        return jax.tree.leaves(jax.jit(jax.grad(loss, (0, 1)))(model.params, x))

    assert_same(gradients(fast), gradients(plain), rtol=1e-3, atol=1e-3)


def test_slices_of_doubles_work_under_every_transformation(tiny_slices):
    model = onnx_jax.load(pairs(BODIES["forces"], (37, 1, 3), "double"))
    xs = normal(2, 37, 1, 3, seed=1)
    assert_same(jax.vmap(model)(xs)[1], model(xs[1]), atol=1e-5)
    narrow = jax.grad(lambda x: model(x).sum())(xs[0])
    with jax.enable_x64(True):
        x = xs[0].astype(np.float64)
        check_grads(model, (x,), order=2)
        assert_same(narrow, np.float32(jax.grad(lambda x: model(x).sum())(x)), atol=1e-4)


def test_pairs_that_are_the_result_get_no_loop(tiny_slices):
    model = onnx_jax.load(pairs("d = Sub(x, points) y = Tanh(d)", (36, 1, 3)))
    assert "scan[" not in str(jax.make_jaxpr(model)(normal(36, 1, 3)))


def test_a_gradient_never_holds_all_pairs():
    model = onnx_jax.load(pairs(BODIES["nearest"], (400_009, 1, 3)))  # A prime, and 192 MB.
    x = jax.ShapeDtypeStruct((400_009, 1, 3), np.float32)
    gradient = jax.jit(jax.grad(lambda x: model(x).sum())).lower(x)
    assert gradient.compile().memory_analysis().temp_size_in_bytes < 40e6
    assert "length=400009" not in str(jax.make_jaxpr(model)(x))
