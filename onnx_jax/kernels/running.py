"""Running sums and products. XLA's own take 16 terms afresh for each element on CPU."""

from collections.abc import Callable
from functools import reduce
from itertools import accumulate

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.target import target

_BLOCK = 4
_FEWEST_ELEMENTS = 2**15
"""With fewer, the time saved isn't worth the longer compilation."""

_WAYS: dict[int, tuple[Callable[..., Array], Callable[..., Array]]] = {
    0: (lax.add, lax.cumsum),
    1: (lax.mul, lax.cumprod),
}


def running(x: Array, axis: int, identity: int, *, exclusive: bool, reverse: bool) -> Array:
    """Sums if `identity` is 0, and products if it is 1."""
    combine, native = _WAYS[identity]
    neutral = np.array(identity, x.dtype)

    def padded(x: Array, before: int, after: int) -> Array:
        edges = [(before, after, 0) if at == axis else (0, 0, 0) for at in range(x.ndim)]
        return lax.pad(x, neutral, edges)

    if exclusive and x.size != 0:
        x = padded(x, -1, 1) if reverse else padded(x, 1, -1)
    is_large = not jax.export.is_symbolic_dim(x.size) and x.size >= _FEWEST_ELEMENTS
    if not is_large or target().platform != "cpu" or x.shape[axis] <= _BLOCK:
        return native(x, axis, reverse=reverse)

    whole = padded(jnp.flip(x, axis) if reverse else x, 0, -x.shape[axis] % _BLOCK)
    blocks = whole.reshape(*x.shape[:axis], -1, _BLOCK, *x.shape[axis + 1 :])
    first, *others = (lax.index_in_dim(blocks, at, axis + 1, False) for at in range(_BLOCK))
    before = running(reduce(combine, others, first), axis, identity, exclusive=True, reverse=False)
    totals = accumulate(others, combine, initial=combine(lax.optimization_barrier(before), first))
    y = jnp.stack(list(totals), axis + 1).reshape(whole.shape)
    y = lax.slice_in_dim(y, 0, x.shape[axis], axis=axis)
    return jnp.flip(y, axis) if reverse else y
