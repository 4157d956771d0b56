"""GroupQueryAttention, whose cache is a buffer that new keys and values are written into."""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.attention import attend
from onnx_jax.ops import faults
from onnx_jax.ops.attention import (
    angles_at,
    before,
    both,
    capped,
    default_scale,
    merge_heads,
    rotate,
    score_steps,
    split_heads,
    within_reach,
)
from onnx_jax.ops.choices import check_choice
from onnx_jax.ops.microsoft.domain import microsoft_op, refuse
from onnx_jax.ops.microsoft.normalization import simplified_layer_normalization
from onnx_jax.ops.values import Tensor, static_size


@microsoft_op("GroupQueryAttention", peek=("total_sequence_length",))
def group_query_attention(
    query: Array,
    key: Array | None,
    value: Array | None,
    past_key: Array | None,
    past_value: Array | None,
    seqlens_k: Array,
    total_sequence_length: Tensor,
    cos_cache: Array | None = None,
    sin_cache: Array | None = None,
    position_ids: Array | None = None,
    attention_bias: Array | None = None,
    head_sink: Array | None = None,
    k_scale: Array | None = None,
    v_scale: Array | None = None,
    q_norm_weight: Array | None = None,
    k_norm_weight: Array | None = None,
    query_seqlens: Array | None = None,
    *,
    kv_num_heads: int,
    num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float = 0.0,
    k_quant_type: str = "NONE",
    kv_cache_bit_width: int = 0,
    local_window_size: int = -1,
    q_norm_epsilon: float = 0.0,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
) -> tuple[Array, ...]:
    """The cache keeps its size unless `total_sequence_length` is larger.

    Each row ends at its own `seqlens_k + 1`, which is data, so one program serves every step.
    """
    refuse(k_quant_type=k_quant_type != "NONE", v_quant_type=v_quant_type != "NONE")
    refuse(k_scale=k_scale, v_scale=v_scale, kv_cache_bit_width=kv_cache_bit_width)
    refuse(
        sliding_window_cache=sliding_window_cache, **{"local_window_size 0": not local_window_size}
    )
    check_choice("qk_output", qk_output, (0, 1, 2))
    query, key, value = _by_head(query, key, value, num_heads, kv_num_heads)
    query = _normalized(query, q_norm_weight, q_norm_epsilon or qk_norm_epsilon)
    key = _normalized(key, k_norm_weight, k_norm_epsilon or qk_norm_epsilon)

    queries, held = query.shape[2], 0 if past_key is None else past_key.shape[2]
    size = static_size(total_sequence_length, at_least=jax.core.max_dim(held, queries))
    ends = seqlens_k.reshape(query.shape[0]) + 1
    starts = jnp.maximum(ends - (queries if query_seqlens is None else query_seqlens), 0)
    fits = (ends >= 0) & (starts <= held) & (starts + queries <= size)
    faults.require(fits, ends, f"the sequence must fit a cache of {size} that holds all its past")
    if do_rotary:
        if cos_cache is None or sin_cache is None:
            raise ValueError("do_rotary needs cos_cache and sin_cache")
        if position_ids is None:
            position_ids = starts[:, None] + jnp.arange(queries, dtype=jnp.int32)
        cos, sin = angles_at(position_ids, cos_cache, sin_cache)
        query, key = (rotate(x, cos, sin, rotary_interleaved) for x in (query, key))
    key, value = _written(past_key, key, starts, size), _written(past_value, value, starts, size)

    reach = max(local_window_size - 1, -1), 0 if causal else -1
    mask = both(before(ends, size), within_reach(starts, queries, size, *reach))
    bias = None if attention_bias is None else _resized(attention_bias, size, axis=3)
    sink = jnp.zeros(1, query.dtype) if head_sink is None and smooth_softmax == 1 else head_sink
    scale, cap = scale or default_scale(query), partial(capped, softcap=softcap)
    edit = cap if softcap > 0 else None
    y = attend(query, key, value, scale=scale, bias=bias, mask=mask, sink=sink, edit_scores=edit)
    if not qk_output:
        return merge_heads(y), key, value
    *_, scores, weights = score_steps(query, key, scale, cap, bias, mask, sink)
    shown = jnp.where(mask, scores, 0) if qk_output == 1 else weights
    return merge_heads(y), key, value, shown.astype(query.dtype)


def _by_head(query: Array, key: Tensor, value: Tensor, heads: int, kv_heads: int) -> list[Array]:
    if key is None and value is None:
        return jnp.split(split_heads(query, heads + 2 * kv_heads), [heads, heads + kv_heads], 1)
    if key is None or value is None:
        raise ValueError("key and value must be given together")
    refuse(**{"a key length other than the query's": key.shape[1] != query.shape[1]})
    return [split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)]


def _normalized(x: Array, weight: Array | None, epsilon: float) -> Array:
    return x if weight is None else simplified_layer_normalization(x, weight, epsilon=epsilon)[0]


def _written(cache: Array | None, new: Array, starts: Array, size: int) -> Array:
    """The cache, grown to `size`, with each row's new entries at its start."""
    cache = _resized(new[:, :, :0] if cache is None else cache, size, axis=2)
    if new.shape[0] == 1:  # Cheaper than the scatter that a batch needs.
        cache = lax.dynamic_update_slice_in_dim(cache, new, starts[0], axis=2)
    else:
        cache = jax.vmap(partial(lax.dynamic_update_slice_in_dim, axis=1))(cache, new, starts)
    # XLA would repeat the update for each reader, on a copy of the whole cache.
    return lax.optimization_barrier(cache)


def _resized(x: Array, size: int, axis: int) -> Array:
    if x.shape[axis] == size:
        return x
    edges = [(0, size - x.shape[axis] if at == axis else 0, 0) for at in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), edges)
