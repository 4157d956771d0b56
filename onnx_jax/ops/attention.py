"""Attention, FlexAttention and RotaryEmbedding, and the steps that other domains share."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from onnx_jax.kernels.attention import Edit, attend, masked_softmax, similarities
from onnx_jax.ops import faults
from onnx_jax.ops.registry import op
from onnx_jax.ops.subgraph import Subgraph
from onnx_jax.ops.values import Tensor, as_jax, to_dtype, widened


@op("Attention", since=23)
def attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    nonpad_kv_seqlen: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    left_window_size: int = -1,
    q_num_heads: int = 0,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    num_outputs: int = 1,
) -> tuple[Array, ...]:
    if min(left_window_size, right_window_size) < -1:
        raise ValueError("a window size must be -1, for no bound, or at least 0")
    if nonpad_kv_seqlen is not None and past_key is not None:
        raise ValueError("nonpad_kv_seqlen can't be combined with past_key and past_value")
    is_flat = query.ndim == 3
    if is_flat:
        query = split_heads(query, q_num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    offset: Any = 0 if past_key is None else past_key.shape[2]
    key, value = appended(past_key, past_value, key, value)
    queries, keys = query.shape[2], key.shape[2]

    bias, mask = _bias_and_mask(attn_mask, keys)
    if nonpad_kv_seqlen is not None:
        offset, mask = nonpad_kv_seqlen - queries, both(mask, before(nonpad_kv_seqlen, keys))
    reach = left_window_size, 0 if is_causal else right_window_size
    mask = both(mask, within_reach(offset, queries, keys, *reach))
    scale = default_scale(query) if scale is None else scale
    precision = to_dtype(softmax_precision) if softmax_precision else np.float32

    def edit(scores: Array) -> Array:
        return capped(scores, softcap).astype(jnp.promote_types(scores.dtype, precision))

    needs_edit = softcap > 0 or precision == np.float64
    y = attend(
        query,
        key,
        value,
        scale=scale,
        bias=bias,
        mask=mask,
        edit_scores=edit if needs_edit else None,
    ).astype(query.dtype)
    results = (merge_heads(y) if is_flat else y, key, value)
    if num_outputs < 4:
        return results
    steps = score_steps(query, key, scale, edit, bias, mask)
    if not 0 <= qk_matmul_output_mode < len(steps):
        raise ValueError(f"qk_matmul_output_mode is {qk_matmul_output_mode}; it must be 0 to 3")
    return *results, steps[qk_matmul_output_mode].astype(query.dtype)


@op("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    query: Array,
    key: Array,
    value: Array,
    *,
    prob_mod: Subgraph | None = None,
    scale: float | None = None,
    score_mod: Subgraph | None = None,
    softmax_precision: int = 0,
) -> Array:
    def edit(graph: Subgraph | None) -> Callable[[Array], Array]:
        def apply(x: Array) -> Array:
            given = x.astype(to_dtype(softmax_precision)) if softmax_precision else x
            return widened(as_jax(graph(given)[0]) if graph else given)

        return apply

    scale = default_scale(query) if scale is None else scale
    everything = jnp.array(True)  # With a mask, a row that score_mod hides entirely gives zeros.
    return attend(
        query,
        key,
        value,
        scale=scale,
        mask=everything,
        edit_scores=edit(score_mod),
        edit_weights=edit(prob_mod),
    )


@op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Array,
    cos: Array,
    sin: Array,
    position_ids: Array | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Array:
    heads = split_heads(x, num_heads) if x.ndim == 3 else x
    if 2 * cos.shape[-1] != (size := rotary_embedding_dim or heads.shape[-1]):
        raise ValueError(f"{size} values rotate, so the caches need {size // 2} columns")
    if position_ids is not None:
        cos, sin = angles_at(position_ids, cos, sin)
    y = rotate(heads, cos, sin, interleaved)
    return merge_heads(y) if x.ndim == 3 else y


def angles_at(positions: Array, cos: Array, sin: Array) -> tuple[Array, Array]:
    valid = (positions >= 0) & (positions < cos.shape[0])
    faults.require(valid, positions, f"a position is outside the {cos.shape[0]} rotary angles")
    rows = positions.astype(jnp.int32)  # With x64 off, JAX can't transpose a 64-bit clip.
    return cos.take(rows, 0, mode="clip"), sin.take(rows, 0, mode="clip")


def rotate(x: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    """Turns pairs from the start of each head by angles of shape (batch, length, pairs)."""
    pairs = cos.shape[-1]
    if 2 * pairs > x.shape[-1]:
        raise ValueError(f"{pairs} rotary angles are too many for heads of size {x.shape[-1]}")
    turning, resting = widened(x[..., : 2 * pairs]), x[..., 2 * pairs :]
    cos, sin = widened(cos)[:, None], widened(sin)[:, None]
    a, b = (turning[..., ::2], turning[..., 1::2]) if interleaved else jnp.split(turning, 2, -1)
    turned = jnp.stack([a * cos - b * sin, a * sin + b * cos], -1 if interleaved else -2)
    return jnp.concatenate([turned.reshape(turning.shape).astype(x.dtype), resting], -1)


def split_heads(x: Array, heads: int) -> Array:
    """(batch, length, heads * size) as (batch, heads, length, size)."""
    if x.ndim != 3 or heads < 1 or x.shape[-1] % heads:
        raise ValueError(f"an input of shape {x.shape} doesn't split into {heads} heads")
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def merge_heads(x: Array) -> Array:
    batch, heads, length, size = x.shape
    return x.swapaxes(1, 2).reshape(batch, length, heads * size)


def default_scale(query: Array) -> float:
    return query.shape[-1] ** -0.5


def appended(
    past_key: Array | None, past_value: Array | None, key: Array, value: Array
) -> tuple[Array, Array]:
    if past_key is None and past_value is None:
        return key, value
    if past_key is None or past_value is None:
        raise ValueError("past keys and past values must be given together")
    return jnp.concatenate([past_key, key], 2), jnp.concatenate([past_value, value], 2)


def within_reach(offset: Any, queries: int, keys: int, left: int, right: int) -> Array | None:
    """The mask of keys at most `left` before and `right` after each query. -1 is no bound.

    The first query's position is `offset`: one number, or one for each row of the batch.
    """
    if left < 0 and right < 0:
        return None
    positions = jnp.asarray(offset).reshape(-1, 1, 1, 1) + jnp.arange(queries, dtype="i4")[:, None]
    ahead = jnp.arange(keys, dtype="i4") - positions
    return both(ahead >= -left if left >= 0 else None, ahead <= right if right >= 0 else None)


def before(lengths: Array, keys: int) -> Array:
    """The mask of each row's first `lengths` keys."""
    return jnp.arange(keys, dtype="i4") < lengths.reshape(-1, 1, 1, 1)


def both(first: Tensor, second: Tensor) -> Tensor:
    """What two masks allow. None allows everything."""
    return second if first is None else first if second is None else first & second


def capped(scores: Array, softcap: float) -> Array:
    return softcap * jnp.tanh(scores / softcap) if softcap > 0 else scores


def score_steps(
    query: Array,
    key: Array,
    scale: float,
    edit: Edit,
    bias: Tensor,
    mask: Tensor,
    sink: Tensor = None,
) -> tuple[Array, Array, Array, Array]:
    """What `attend` keeps to itself: the scores raw, edited, masked, and after the softmax."""
    raw = similarities(query, key, scale)
    edited = edit(raw)
    biased = edited if bias is None else edited + bias.astype(edited.dtype)
    mask = True if mask is None else mask
    return raw, edited, jnp.where(mask, biased, -jnp.inf), masked_softmax(biased, mask, sink)


def _bias_and_mask(given: Array | None, keys: int) -> tuple[Array | None, Array | None]:
    """A mask's missing columns are masked. A bias masks where it is minus infinity."""
    if given is None:
        return None, None
    given = jnp.atleast_1d(given)
    if given.shape[-1] != keys and given.shape[-1] > keys:
        raise ValueError(f"the mask has {given.shape[-1]} columns for {keys} keys")
    missing = [(0, 0)] * (given.ndim - 1) + [(0, keys - given.shape[-1])]
    if given.dtype == bool:
        return None, jnp.pad(given, missing)
    return jnp.pad(given, missing), jnp.pad(given != -jnp.inf, missing)
