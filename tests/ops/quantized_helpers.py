"""Random quantised tensors, and comparisons that suit them."""

import jax
import numpy as np

import onnx_jax
from tests.helpers import assert_same, node_model, onnx_runtime, run


def codes(*shape, dtype=np.uint8, seed=0):
    """Signed codes keep to 7 bits: on processors without VNNI, ONNX Runtime's sums saturate."""
    low, high = (0, 256) if dtype == np.uint8 else (-64, 64)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def scales(*shape, size=0.02, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(size, 2 * size, shape), "f")


def microsoft(op_type, inputs, **options):
    return node_model(op_type, inputs, domain="com.microsoft", opset=1, **options)


def assert_within_one_step(model, feeds):
    """Like ONNX Runtime's result, but for the few values that lie on a rounding boundary."""
    [actual], [expected] = run(model, feeds), onnx_runtime(model, feeds)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert len(np.unique(expected)) > 4, "the result must not be saturated"
    steps = np.abs(np.asarray(actual, int) - expected)
    assert steps.max() <= 1
    assert steps.mean() < 0.03


def assert_jit_matches_onnx_runtime(model, feeds, rtol=1e-4, atol=1e-5):
    """Under an outer jit, where no input's value is known."""
    result = jax.jit(onnx_jax.load(model))(feeds)
    assert_same(jax.tree.leaves(result), onnx_runtime(model, feeds), rtol, atol)
