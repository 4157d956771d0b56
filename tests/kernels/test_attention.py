"""Attention as exporters write it, on the kernels for a GPU.

With no Hopper GPU at hand, Pallas interprets that kernel.
"""

from contextlib import nullcontext

import jax
import numpy as np
import pytest

import onnx_jax
from onnx_jax.kernels import hopper
from onnx_jax.kernels.target import compute_capabilities
from onnx_jax.tracing.weights import Weights
from tests.helpers import normal, onnx_runtime, parse

ON_HOPPER = compute_capabilities() == {9.0}
TOLERANCES = {"tensorfloat32": 4e-3, "bfloat16": 3e-2}

pytestmark = pytest.mark.skipif(jax.__version_info__ < (0, 11), reason="the kernel needs jax 0.11")


def layer(queries, keys, size, bias_shape, guarded=True):
    """Two samples of three heads. Where a bias has rows, its first hides every key."""
    guard = (
        "blind = IsNaN(p) weights = Where(blind, zero, p)" if guarded else "weights = Identity(p)"
    )
    rank = ",".join("?" * len(bias_shape))
    proto = parse(
        f"""g (float[2,3,?,?] q, float[2,3,?,?] k, float[2,3,?,?] v, float[{rank}] bias) => (y) {{
            products = MatMul(q, k)
            scaled = Mul(products, scale)
            scores = Add(scaled, bias)
            p = Softmax <axis = -1> (scores)
            {guard}
            mixed = MatMul(weights, v)
            y = MatMul(mixed, w)
        }}""",
        scale=np.float32(size**-0.5),
        zero=np.float32(0),
        w=normal(size, 8),
    )
    bias = np.where(normal(*bias_shape, seed=4) > 1, -np.inf, normal(*bias_shape))
    if len(bias_shape) > 1 and bias_shape[-2] > 1:
        bias[..., 0, :], bias[..., 1, :] = -np.inf, np.finfo(np.float32).min
    shapes = {"q": (queries, size), "k": (size, keys), "v": (keys, size)}
    feeds = {name: normal(2, 3, *shape, seed=ord(name)) for name, shape in shapes.items()}
    return proto, feeds | {"bias": bias}


def assert_near(actual, expected, precision):
    tolerance = TOLERANCES[precision] * np.nanmax(np.abs(expected))
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.fixture
def as_on_hopper(monkeypatch):
    monkeypatch.setattr(Weights, "platform", "gpu")
    monkeypatch.setattr(hopper, "compute_capabilities", lambda: {9.0})


@pytest.fixture
def interpreted(as_on_hopper, monkeypatch):
    from jax.experimental.pallas import mosaic_gpu as plgpu

    if not ON_HOPPER:
        if jax.__version_info__ < (0, 12):
            pytest.skip("Pallas can't interpret the kernel before jax 0.12")
        chosen = "onnx_jax.rewrites.attention.on_one_hopper"
        monkeypatch.setattr(chosen, lambda kernel, _, *operands: kernel(*operands))
    with nullcontext() if ON_HOPPER else plgpu.force_gpu_interpret_mode(plgpu.InterpretGPUParams()):
        yield


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize(
    "case",
    [
        (64, 128, 64, (2, 1, 1, 128)),
        (70, 141, 32, (1, 3, 70, 141)),
        (5, 3, 128, (3,)),
        (12, 37, 80, (12, 37), False),
        (9, 300, 16, (2, 3, 9, 1)),
    ],
    ids=str,
)
def test_values(interpreted, case, precision):
    proto, feeds = layer(*case)
    [expected] = onnx_runtime(proto, feeds)
    assert_near(onnx_jax.load(proto, precision=precision)(feeds), expected, precision)


@pytest.mark.parametrize("precision", TOLERANCES)
def test_vmap_and_derivatives(as_on_hopper, precision):
    proto, feeds = layer(20, 70, 32, (2, 1, 1, 70))
    queries = normal(4, *feeds["q"].shape)

    def results(model):
        def f(q):
            return model(feeds | {"q": q})

        gradient = jax.grad(lambda q: (f(q) ** 2).sum())
        return (
            jax.vmap(f)(queries),
            jax.vmap(gradient)(queries),
            *jax.jvp(f, (queries[0],), (queries[1],)),
        )

    expected = results(onnx_jax.load(proto, optimize=False))
    for got, wanted in zip(results(onnx_jax.load(proto, precision=precision)), expected):
        assert_near(got, wanted, precision)


def test_only_a_program_for_this_gpu_at_a_lower_precision_has_the_kernel(as_on_hopper):
    proto, feeds = layer(20, 70, 32, (70,))

    def lowered(model, platform):
        return jax.jit(model).trace(feeds).lower(lowering_platforms=(platform,)).as_text()

    model = onnx_jax.load(proto, precision="tensorfloat32")
    assert "mosaic_gpu" in lowered(model, "cuda")
    assert "mosaic_gpu" not in lowered(model, "cpu") + lowered(onnx_jax.load(proto), "cuda")
    assert "mosaic_gpu" not in model.export(feeds, platforms=["cuda"]).mlir_module()
