"""The attention of encoders and of decoders with a growing cache, and rotary embeddings."""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels.attention import attend
from onnx_jax.kernels.products import matmul
from onnx_jax.ops import attention as standard
from onnx_jax.ops.attention import appended, before, merge_heads, split_heads, within_reach
from onnx_jax.ops.microsoft.domain import microsoft_op, refuse
from onnx_jax.ops.microsoft.quantized_products import matmul_integer_to_float
from onnx_jax.ops.values import Tensor


@microsoft_op("MultiHeadAttention")
def multi_head_attention(
    query: Array,
    key: Array | None = None,
    value: Array | None = None,
    bias: Array | None = None,
    key_padding_mask: Array | None = None,
    attention_bias: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    past_sequence_length: Array | None = None,
    cache_indirection: Array | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
    num_outputs: int = 1,
) -> tuple[Array, Array, Array]:
    refuse(past_sequence_length=past_sequence_length, cache_indirection=cache_indirection)
    refuse(**{"the output qk": num_outputs > 3})
    query, key, value = _projections(query, key, value, bias, num_heads)
    offset = 0 if past_key is None else past_key.shape[2]
    key, value = appended(past_key, past_value, key, value)
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    if key_padding_mask is not None:
        # Padding is only made unlikely, so a row that is all padding still attends.
        penalty = jnp.where(
            _unpadded(key_padding_mask, batch, keys), 0, np.float32(mask_filter_value)
        )
        attention_bias = penalty if attention_bias is None else penalty + attention_bias
    is_causal = unidirectional and queries != 1
    mask = within_reach(offset, queries, keys, -1, 0 if is_causal else -1)
    scale = scale or standard.default_scale(query)
    y = attend(query, key, value, scale=scale, bias=attention_bias, mask=mask)
    return merge_heads(y), key, value


def _projections(query: Array, key: Tensor, value: Tensor, bias: Tensor, heads: int) -> list[Array]:
    """Queries, keys and values by head, with their biases, from any of the ways to pack them."""

    def unpacked(x: Array) -> list[Array]:
        return [part.reshape(*x.shape[:2], heads * x.shape[4]) for part in jnp.unstack(x, axis=3)]

    if query.ndim == 5:
        query, key, value = unpacked(query)
    elif key is not None and key.ndim == 5:
        key, value = unpacked(key)
    if key is None or value is None:
        raise ValueError("key and value must be given, unless they are packed into one input")
    parts, width = (query, key, value), query.shape[-1]
    biases = [None] * 3 if bias is None else jnp.split(bias, [width, 2 * width])
    # Keys and values that come by head are a finished cache, with their biases in them.
    return [
        x if x.ndim == 4 else split_heads(x if b is None else x + b, heads)
        for x, b in zip(parts, biases)
    ]


def _unpadded(mask: Array, batch: int, keys: int) -> Array:
    """Which keys count, from lengths, from ends and then starts, or from zeros and ones."""
    if mask.shape == (batch,):
        return before(mask, keys)
    if mask.shape == (2 * batch,):
        return before(mask[:batch], keys) & ~before(mask[batch:], keys)
    if mask.ndim in (2, 3):
        return jnp.expand_dims(mask > 0, (1, 2) if mask.ndim == 2 else 1)
    raise NotImplementedError(f"a mask of shape {mask.shape} isn't supported")


@microsoft_op("Attention")
def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask_index: Array | None = None,
    past: Array | None = None,
    attention_bias: Array | None = None,
    past_sequence_length: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    refuse(past_sequence_length=past_sequence_length)
    projected = matmul(x, weights) if bias is None else matmul(x, weights) + bias
    return _self_attention(projected, mask_index, past, attention_bias, **attributes)


@microsoft_op("QAttention", peek=("x_zero", "weight_zero"))
def quantized_attention(
    x: Array,
    weight: Array,
    bias: Array,
    x_scale: Array,
    weight_scale: Array,
    mask_index: Array | None = None,
    x_zero: Tensor = None,
    weight_zero: Tensor = None,
    past: Array | None = None,
    **attributes: Any,
) -> tuple[Array, ...]:
    projected = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, mask_index, past, None, **attributes)


def _self_attention(
    projected: Array,
    mask: Array | None,
    past: Array | None,
    bias: Array | None,
    *,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    rotary_embedding_dim: int = 0,
    **attributes: Any,
) -> tuple[Array, ...]:
    refuse(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    ends = np.cumsum(qkv_hidden_sizes[:2]).tolist() if qkv_hidden_sizes else 3
    query, key, value = jnp.split(projected, ends, -1)
    past_key, past_value = (None, None) if past is None else past
    y, key, value = multi_head_attention(
        query, key, value, None, mask, bias, past_key, past_value, **attributes
    )
    return (y, jnp.stack([key, value])) if key.shape == value.shape else (y,)


@microsoft_op("RotaryEmbedding")
def rotary_embedding(
    x: Array,
    position_ids: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    refuse(is_packed_batching=is_packed_batching, **{"a scale other than 1": scale != 1})
    if position_ids.ndim < 2:  # The position of the first token.
        position_ids = position_ids.reshape(1, 1) + jnp.arange(x.shape[-2], dtype=jnp.int32)
    return standard.rotary_embedding(
        x,
        cos,
        sin,
        position_ids,
        interleaved=interleaved,
        num_heads=num_heads or x.shape[-1] // (2 * cos.shape[-1]),
        rotary_embedding_dim=rotary_embedding_dim,
    )
