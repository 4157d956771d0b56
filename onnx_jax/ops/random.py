"""Operators that draw random numbers, with the key that `scope.random_key` gives them."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.graph import Node
from onnx_jax.ops.registry import op
from onnx_jax.ops.scope import random_key, scope
from onnx_jax.ops.values import Ints, Tensor, as_jax, is_known, static, to_dtype, widened


def _uniform(key: Array, shape: Ints, dtype: np.dtype) -> Array:
    """Draws from [0, 1), in at least float32: narrower types have too few values."""
    if dtype != "float64":
        return jax.random.uniform(key, tuple(shape), "float32")
    # JAX's float64 samplers can't be lowered while x64 is off, so take 53 bits from two words.
    high, low = jax.random.bits(key, (2, *shape), "uint32")
    return (high.astype(dtype) * 2.0**21 + (low >> 11).astype(dtype)) / 2.0**53


def _normal(key: Array, shape: Ints, dtype: np.dtype) -> Array:
    if dtype != "float64":
        return jax.random.normal(key, tuple(shape), "float32")
    radius, angle = _uniform(key, (2, *shape), dtype)  # Box and Muller's method.
    return jnp.sqrt(-2 * jnp.log1p(-radius)) * jnp.cos(2 * np.pi * angle)


def _float_type(like: Tensor, dtype: int | None) -> np.dtype:
    result = like.dtype if dtype is None else to_dtype(dtype)
    if not jnp.issubdtype(result, jnp.floating):
        raise ValueError(f"it draws floats, not {result}; set its dtype")
    return result


@op("RandomUniformLike", random=True)
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
) -> Array:
    result = _float_type(x, dtype)
    return (low + (high - low) * _uniform(random_key(seed), x.shape, result)).astype(result)


@op("RandomNormalLike", random=True)
def random_normal_like(
    x: Tensor,
    *,
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
) -> Array:
    result = _float_type(x, dtype)
    return (mean + scale * _normal(random_key(seed), x.shape, result)).astype(result)


@op("RandomUniform", random=True)
def random_uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Array:
    like = jax.ShapeDtypeStruct(shape, to_dtype(dtype))
    return random_uniform_like(like, low=low, high=high, seed=seed)


@op("RandomNormal", random=True)
def random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Array:
    like = jax.ShapeDtypeStruct(shape, to_dtype(dtype))
    return random_normal_like(like, mean=mean, scale=scale, seed=seed)


@op("Bernoulli", since=15, random=True)
def bernoulli(p: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    drawn = _uniform(random_key(seed), p.shape, p.dtype) < widened(p)
    return drawn.astype(p.dtype if dtype is None else to_dtype(dtype))


@op("Multinomial", since=7, random=True)
def multinomial(
    logits: Array, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None
) -> Array:
    """Finds where each draw falls among the running sums of the probabilities."""
    if logits.ndim != 2 or to_dtype(dtype) not in ("int32", "int64"):
        raise ValueError("it takes logits of shape (batch, classes) and gives int32 or int64")
    sums = jnp.cumsum(jax.nn.softmax(widened(logits)), axis=1)
    shares = _uniform(random_key(seed), (logits.shape[0], sample_size), sums.dtype)
    # In (0, total], so a class with no probability is never drawn, whether first or last.
    draws = (1 - shares) * sums[:, -1:]
    return (sums[:, None, :] < draws[:, :, None]).sum(axis=2, dtype=to_dtype(dtype))


@op("Dropout", since=12, peek=("ratio", "training_mode"), random=True)
def dropout(
    x: Array,
    ratio: Tensor | None = None,
    training_mode: Tensor | None = None,
    *,
    seed: float | None = None,
) -> tuple[Array, Array]:
    ratio = np.array(0.5, np.float32) if ratio is None else ratio
    training_mode = np.array(False) if training_mode is None else training_mode
    if seed is None and scope().rng is None:
        training_mode = static(training_mode)  # Only an active node may ask for a key.
    if (is_known(training_mode) and not training_mode.any()) or (is_known(ratio) and ratio == 0):
        return x, jnp.ones(x.shape, bool)
    if is_known(ratio) and not 0 <= ratio < 1:
        raise ValueError(f"its ratio is {ratio}; it must be at least 0 and less than 1")
    wide = widened(x)
    ratio = jnp.where(training_mode.reshape(()), as_jax(ratio).reshape(()).astype(wide.dtype), 0)
    kept = _uniform(random_key(seed), x.shape, np.dtype("float32")) >= ratio
    return jnp.where(kept, wide / (1 - ratio), 0).astype(x.dtype), kept


@op("Dropout", since=10, random=True)
def dropout_by_attribute(x: Array, *, ratio: float = 0.5, is_test: int = 1) -> tuple[Array, Array]:
    """Opsets 7 to 11 have no `is_test`: they leave the mode to the runtime."""
    return dropout(x, np.array(ratio), np.array(not is_test))


@op("Dropout", random=True)
def dropout_with_float_mask(
    x: Array, *, ratio: float = 0.5, is_test: int = 1
) -> tuple[Array, Array]:
    y, kept = dropout_by_attribute(x, ratio=ratio, is_test=is_test)
    return y, kept.astype(x.dtype)


def needs_key(node: Node, constants: Mapping[str, Any]) -> bool:
    """Whether the node has no seed and may draw numbers in inference."""
    if not node.operator.random or "seed" in node.attributes:
        return False
    if node.op_type != "Dropout":
        return True
    mode = (*node.inputs, "", "")[2]
    return bool(constants.get(mode, mode)) or not node.attributes.get("is_test", 1)
