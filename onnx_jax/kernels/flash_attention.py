"""cuDNN's fused attention, which never writes the scores to memory."""

import math

import jax
import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels.target import compute_capabilities, target

_FEWEST_SCORES = 2**23
"""Below this, launching cuDNN takes longer than writing the scores."""

_MASKED = -1e30
"""Stands for any lower bias, which 16 bits would round to minus infinity."""


def suits_flash_attention(query: Array, key: Array, value: Array) -> bool:
    sizes = (*query.shape, *key.shape)
    if target().platform != "gpu" or any(map(jax.export.is_symbolic_dim, sizes)) or 0 in sizes:
        return False
    size = query.shape[-1]
    fits = size % 8 == 0 and size <= 128 and value.shape == key.shape
    fits = fits and math.prod(query.shape[:3]) * key.shape[2] >= _FEWEST_SCORES
    is_narrow = query.dtype == key.dtype == value.dtype == jnp.bfloat16
    return fits and is_narrow and min(compute_capabilities()) >= 8


def flash_attention(
    query: Array, key: Array, value: Array, bias: Array | None, scale: float
) -> Array:
    """It has no forward or second derivatives, so callers lend it those of plain attention."""
    if bias is not None:
        bias = jnp.maximum(bias, _MASKED).astype(query.dtype)
        bias = jnp.broadcast_to(
            bias, jnp.broadcast_shapes(bias.shape, (1, 1, query.shape[2], key.shape[2]))
        )
    query, key, value = (x.swapaxes(1, 2) for x in (query, key, value))
    y = jax.nn.dot_product_attention(query, key, value, bias, scale=scale, implementation="cudnn")
    return y.swapaxes(1, 2)
