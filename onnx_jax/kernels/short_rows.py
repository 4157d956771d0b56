"""Reductions over a short last axis, such as a point's coordinates.

On CPU, XLA starts a vector loop for each row, which takes ten times as long as adding the columns.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.target import target

_LONGEST_ROW, _FEWEST_ROWS = 8, 1024


def has_short_rows(x: Array, axes: tuple[int, ...]) -> bool:
    if target().platform != "cpu" or axes != (x.ndim - 1,) or jax.export.is_symbolic_dim(x.size):
        return False
    return 1 < x.shape[-1] <= min(_LONGEST_ROW, x.size // _FEWEST_ROWS)


def reduced(reduction: Callable[..., Array], x: Array, axes: tuple[int, ...], **how: Any) -> Array:
    """`reduction(x, axes, **how)`, which must drop the axes."""
    if has_short_rows(x, axes):  # XLA turns the reduction of a stack into steps on its parts.
        x, axes = jnp.stack(jnp.unstack(x, axis=-1)), (0,)
    return reduction(x, axes, **how)


def softmax_of_short_rows(x: Array, axis: int) -> Array:
    """Without the barriers, each element would compute its whole row again."""
    top = lax.optimization_barrier(reduced(jnp.max, lax.stop_gradient(x), (axis,)))
    terms = lax.optimization_barrier(jnp.exp(x - top[..., None]))
    return terms / lax.optimization_barrier(reduced(jnp.sum, terms, (axis,)))[..., None]
