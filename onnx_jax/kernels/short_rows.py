"""Work on data whose last axis is short, such as a point's coordinates.

On CPU, XLA starts a vector loop for each row, which takes ten times as long as going by columns.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.kernels.target import target

_LONGEST_ROW, _FEWEST_ROWS = 8, 1024
_LONGEST_RUN = 4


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


def indexed_along(index: Callable[[Any, int], Any], x: Any, axis: int, count: int) -> Any:
    """`index(x, axis)`, which reads `count` positions of that axis.

    Its gradient adds up one run of memory at a time. Where runs are short and much of the axis is
    read, that axis goes first.
    """
    may_move = isinstance(x, Array) and not jax.export.is_symbolic_dim(x.size * count)
    is_slow = may_move and math.prod(x.shape[axis + 1 :]) <= _LONGEST_RUN
    if not (is_slow and target().platform == "cpu" and x.shape[axis] <= 4 * count):
        return index(x, axis)
    y = index(jnp.moveaxis(x, axis, 0), 0)
    listed = range(y.ndim - x.ndim + 1)
    return jnp.moveaxis(y, tuple(listed), [axis + at for at in listed])
