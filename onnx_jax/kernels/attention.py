"""Scaled dot-product attention, which every attention operator and rewrite shares."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.products import einsum
from onnx_jax.kernels.target import target, tracing_for

Edit = Callable[[Array], Array]

_MOST_SCORES = 2**23


def attend(
    query: Array,
    key: Array,
    value: Array,
    *,
    scale: float | Array,
    bias: Array | None = None,
    mask: Array | None = None,
    sink: Array | None = None,
    edit_scores: Edit | None = None,
    edit_weights: Edit | None = None,
) -> Array:
    """`softmax(scale * query @ key.T + bias) @ value` on (batch, heads, length, size) arrays.

    Keys and values may have fewer heads than queries: each then serves a run of neighbours.
    `bias` and `mask` broadcast to (batch, query heads, queries, keys). A query sees the keys where
    `mask` is true, and gives zeros if it sees none. `edit_scores` comes before the bias and
    `edit_weights` after the softmax; both work on that same shape, in float32 or wider.
    `sink`, which needs a `mask`, is each head's score for one more key whose value is zero.
    """
    if _suits_one_head(query, key) and not (edit_scores or edit_weights or sink is not None):
        return _head_by_head(query, key, value, scale, bias, mask)
    scores = similarities(query, key, scale)
    if edit_scores:
        scores = edit_scores(scores)
    if bias is not None:
        scores = scores + bias.astype(scores.dtype)
    if mask is None and not edit_weights and _suits_late_division(scores, value):
        powers = _grouped(_powers(scores), value.shape[1])
        mixed = _product("hqk,hkd->hqd", powers, lax.collapse(value, 0, 2))
        return (mixed * _share(powers)).reshape(*scores.shape[:3], value.shape[-1])
    weights = _softmax(scores) if mask is None else masked_softmax(scores, mask, sink)
    if edit_weights:
        weights = edit_weights(weights)
    # A processor multiplies float16 as float32, so there the weights needn't be rounded.
    widens = value.dtype == jnp.float16 and target().platform == "cpu"
    dtype = weights.dtype if widens else value.dtype
    grouped = _grouped(weights.astype(dtype), value.shape[1])
    mixed = _product("hqk,hkd->hqd", grouped, lax.collapse(value.astype(dtype), 0, 2))
    return mixed.astype(value.dtype).reshape(*weights.shape[:3], value.shape[-1])


def _suits_one_head(query: Array, key: Array) -> bool:
    """Before jax 0.11, the CPU's kernel takes fresh memory for all heads' scores at once."""
    scores = math.prod(query.shape[:3]) * key.shape[2]
    if jax.__version_info__ >= (0, 11) or jax.export.is_symbolic_dim(scores):
        return False
    is_inference = target().platform == "cpu" and not target().derivatives
    return is_inference and key.shape[1] > 1 and scores > _MOST_SCORES


def _head_by_head(
    query: Array,
    key: Array,
    value: Array,
    scale: float | Array,
    bias: Array | None,
    mask: Array | None,
) -> Array:
    def one(head: Array) -> Array:
        def part(x: Array) -> Array:
            if x.ndim < 3 or x.shape[-3] == 1:
                return x
            count = x.shape[-3] // key.shape[1]
            return lax.dynamic_slice_in_dim(x, head * count, count, x.ndim - 3)

        operands, masks = jax.tree.map(part, ((query, key, value), {"bias": bias, "mask": mask}))
        return attend(*operands, scale=scale, **masks)

    return lax.collapse(lax.map(one, jnp.arange(key.shape[1])).swapaxes(0, 1), 1, 3)


def _suits_late_division(scores: Array, value: Array) -> bool:
    """Dividing the results, not the weights, lets the CPU do all of attention in one kernel."""
    is_inference = target().platform == "cpu" and not target().derivatives
    is_wide = value.dtype == scores.dtype and not target().multiplies_bfloat16
    return is_inference and is_wide and scores.shape[-1] != 0


def similarities(query: Array, key: Array, scale: float | Array) -> Array:
    """`scale * query @ key.T` for every query head, in float32 or wider."""
    wide = jnp.promote_types(query.dtype, jnp.float32)
    if query.dtype == jnp.float16:  # The unscaled product could overflow.
        query, key = query.astype(wide), key.astype(wide)
    scales_first = query.dtype == wide  # It is less work, but would round a narrow type again.
    query = query * jnp.asarray(scale, wide) if scales_first else query
    scores = _product("hqd,hkd->hqk", _grouped(query, key.shape[1]), lax.collapse(key, 0, 2))
    scores = scores.astype(wide).reshape(*query.shape[:3], key.shape[2])
    return scores if scales_first else scores * jnp.asarray(scale, wide)


def _product(equation: str, a: Array, b: Array) -> Array:
    """Where bfloat16 is no faster, rounding to it would cost a pass over the scores."""
    with tracing_for(target()._replace(precision="float32") if target().is_avx2 else target()):
        return einsum(equation, a, b)


def _softmax(scores: Array) -> Array:
    powers = _powers(scores)
    return powers * _share(powers)


def _powers(scores: Array) -> Array:
    return jnp.exp(scores - lax.stop_gradient(scores.max(-1, keepdims=True, initial=-jnp.inf)))


def _share(powers: Array) -> Array:
    """Divides once a row, not once a score."""
    return 1 / powers.sum(-1, keepdims=True)


def masked_softmax(scores: Array, mask: Array, sink: Array | None = None) -> Array:
    """The softmax over the keys that `mask` allows, and zeros in a row where it allows none."""
    scores = jnp.where(mask, scores, -jnp.inf)
    top = scores.max(-1, keepdims=True, initial=-jnp.inf)
    if sink is not None:
        sink = sink.astype(scores.dtype).reshape(-1, 1, 1)
        top = jnp.maximum(top, sink)
    top = lax.stop_gradient(jnp.where(top == -jnp.inf, 0, top))
    powers = jnp.exp(scores - top)
    total = powers.sum(-1, keepdims=True) + (0 if sink is None else jnp.exp(sink - top))
    return powers / jnp.where(total == 0, 1, total)


def _grouped(x: Array, groups: int) -> Array:
    """Stacks the rows of heads that share keys and values, so that those need no repeating.

    The batch joins the heads, because XLA on CPU widens a 16-bit product with an axis of size 1.
    """
    batch, heads, length, size = x.shape
    if heads % groups:
        raise ValueError(f"{heads} query heads don't split among {groups} key-value heads")
    return x.reshape(batch * groups, heads // groups * length, size)
