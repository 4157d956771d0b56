"""Normalisations with a residual sum, an embedding or an activation fused in."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.gathers import gather
from onnx_jax.ops.microsoft.domain import microsoft_op
from onnx_jax.ops.normalization import layer_normalization, normalize_groups, rms_normalization
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import normalize_axis, per_channel, widened


@op("SimplifiedLayerNormalization")
def simplified_layer_normalization(
    x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Array, Array]:
    """RMSNormalization, which ONNX Runtime put in the default domain before there was one."""
    squares = jnp.square(widened(x))
    mean_square = squares.mean(range(normalize_axis(axis, x.ndim), x.ndim), keepdims=True)
    y = rms_normalization(x, scale, axis=axis, epsilon=epsilon, stash_type=stash_type)
    return y, jax.lax.rsqrt(mean_square + epsilon)


@microsoft_op("SkipLayerNormalization")
def skip_layer_normalization(
    x: Array,
    skip: Array,
    gamma: Array,
    beta: Array | None = None,
    bias: Array | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Array, ...]:
    total = _sum(x, skip, bias)
    y, mean, inverse = layer_normalization(total, gamma, beta, epsilon=epsilon, num_outputs=3)
    return y.astype(x.dtype), mean, inverse, total.astype(x.dtype)


@microsoft_op("SkipSimplifiedLayerNormalization")
def skip_simplified_layer_normalization(
    x: Array, skip: Array, gamma: Array, bias: Array | None = None, *, epsilon: float = 1e-12
) -> tuple[Array, ...]:
    total = _sum(x, skip, bias)
    y, inverse = simplified_layer_normalization(total, gamma, epsilon=epsilon)
    return y.astype(x.dtype), jnp.zeros_like(inverse), inverse, total.astype(x.dtype)


@microsoft_op("EmbedLayerNormalization")
def embed_layer_normalization(
    input_ids: Array,
    segment_ids: Array | None,
    words: Array,
    positions: Array,
    segments: Array | None,
    gamma: Array,
    beta: Array,
    mask: Array | None = None,
    position_ids: Array | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Array, Array, Array]:
    """`mask_index_type` only tells shape inference whether the second output is used."""
    if (segment_ids is None) != (segments is None):
        raise ValueError("segment_ids and segment_embedding must be given together")
    batch, length = input_ids.shape
    if position_ids is None:
        position_ids = jnp.arange(length, dtype=jnp.int32)
    segment = None if segments is None else gather(segments, segment_ids)
    total = _sum(gather(words, input_ids), gather(positions, position_ids), segment)
    y, *_ = layer_normalization(total, gamma, beta, epsilon=epsilon, num_outputs=3)
    lengths = jnp.zeros(batch, jnp.int32) if mask is None else (mask == 1).sum(1, jnp.int32)
    return y.astype(words.dtype), lengths, total.astype(words.dtype)


@microsoft_op("GroupNorm")
def group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> Array:
    check_choice("activation", activation, (0, 1))
    y = normalize_groups(widened(x), gamma, beta, groups, epsilon, -1 if channels_last else 1)
    return (jax.nn.silu(y) if activation else y).astype(x.dtype)


@microsoft_op("SkipGroupNorm")
def skip_group_norm(
    x: Array,
    gamma: Array,
    beta: Array,
    skip: Array,
    bias: Array | None = None,
    *,
    channels_last: int = 1,
    **attributes: Any,
) -> tuple[Array, Array]:
    axis = -1 if channels_last else 1
    if skip.ndim == 2:
        skip = jnp.moveaxis(skip[:, :, None, None], 1, axis)
    total = _sum(x, skip, None if bias is None else per_channel(bias, x.ndim, axis))
    y = group_norm(total, gamma, beta, channels_last=channels_last, **attributes)
    return y.astype(x.dtype), total.astype(x.dtype)


def _sum(first: Array, second: Array, third: Array | None) -> Array:
    total = widened(first) + second
    return total if third is None else total + third
