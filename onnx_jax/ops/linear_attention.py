"""The operators of recurrent language models, whose state has a fixed size."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.ops.attention import default_scale, merge_heads, split_heads
from onnx_jax.ops.bounds import check_pieces
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import widened

_RULES = ("linear", "gated", "delta", "gated_delta")


@op("LinearAttention", since=27)
def linear_attention(
    query: Array,
    key: Array,
    value: Array,
    past_state: Array | None = None,
    decay: Array | None = None,
    beta: Array | None = None,
    *,
    kv_num_heads: int,
    q_num_heads: int,
    chunk_size: int = 64,
    scale: float = 0.0,
    update_rule: str = "gated_delta",
    v_num_heads: int = 0,
    num_outputs: int = 2,
) -> tuple[Array, ...]:
    """Each token decays a matrix, writes its value there under its key, and reads by its query.

    `chunk_size` is a hint that doesn't change the result.
    """
    if update_rule not in _RULES:
        raise ValueError(f"update_rule is {update_rule!r}; it must be one of {_RULES}")
    for name, given, word in (("decay", decay, "gated"), ("beta", beta, "delta")):
        if (given is not None) != (word in update_rule):
            verb = "needs" if given is None else "takes no"
            raise ValueError(f"the update rule {update_rule!r} {verb} {name}")
    heads = v_num_heads or kv_num_heads
    q, k = split_heads(widened(query), q_num_heads), split_heads(widened(key), kv_num_heads)
    v = split_heads(widened(value), heads)
    if q_num_heads % kv_num_heads or heads % kv_num_heads:
        raise ValueError(f"query and value heads must be multiples of the {kv_num_heads} key heads")
    if v_num_heads and q_num_heads != kv_num_heads:
        raise ValueError("with v_num_heads, q_num_heads must equal kv_num_heads")
    q, k = (jnp.repeat(x, heads // kv_num_heads, 1) for x in (q, k))
    batch, readers, length, size = q.shape
    grouped = q.reshape(batch, heads, readers // heads, length, size).swapaxes(2, 3)
    kept = None if decay is None else jnp.exp(split_heads(widened(decay), heads))
    rate = None if beta is None else split_heads(widened(beta), beta.shape[-1])

    def step(state: Array, token: Any) -> tuple[Array, Any]:
        q, k, v, kept, rate = token
        if kept is not None:
            state = state * kept[..., None]
        if rate is not None:
            v = rate * (v - (state * k[..., None]).sum(-2))
        state = state + k[..., None] * v[..., None, :]
        return state, (q @ state, state if num_outputs > 2 else None)

    empty = jnp.zeros((batch, heads, size, v.shape[-1]), query.dtype)
    initial = empty if past_state is None else past_state
    tokens = jax.tree.map(lambda x: jnp.moveaxis(x, 2, 0), (grouped, k, v, kept, rate))
    final, (read, states) = lax.scan(step, widened(initial), tokens)
    y = jnp.moveaxis(read, 0, 3).reshape(batch, readers, length, v.shape[-1])
    y = merge_heads(y * (scale or default_scale(q))).astype(query.dtype)
    history = () if states is None else (states.swapaxes(0, 1).astype(initial.dtype),)
    return y, final.astype(initial.dtype), *history


@op("CausalConvWithState", since=27)
def causal_conv_with_state(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    past_state: Array | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> tuple[Array, Array]:
    if activation not in ("none", "silu", "swish"):
        raise ValueError(f"activation is {activation!r}; it must be 'none', 'silu' or 'swish'")
    (batch, channels, length), taps = x.shape, weight.shape[-1]
    if weight.shape != (channels, 1, taps) or min(taps, dilation) < 1:
        raise ValueError(f"the weight must be ({channels}, 1, k), with k and dilation at least 1")
    shape = (batch, channels, (taps - 1) * dilation)
    past = jnp.zeros(shape, x.dtype) if past_state is None else past_state
    if past.shape != shape:
        raise ValueError(f"past_state must have shape {shape}, not {past.shape}")
    history = jnp.concatenate([past, x], 2)
    y = jnp.zeros((), x.dtype) if bias is None else bias[:, None]
    check_pieces(taps)
    for tap in range(taps):
        seen = lax.slice_in_dim(history, tap * dilation, tap * dilation + length, axis=2)
        y = y + widened(seen) * widened(weight[..., tap])
    y = y if activation == "none" else jax.nn.silu(y)
    return y.astype(x.dtype), lax.slice_in_dim(history, length, None, axis=2)
