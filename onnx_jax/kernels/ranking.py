"""Finds the largest or smallest elements of each row."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.bits import ordinals
from onnx_jax.kernels.target import target

_SHORTEST_BLOCK, _FEWEST_ELEMENTS = 16, 2**13


def top_positions(rows: Array, k: int, largest: bool) -> Array:
    """Of a matrix. NaN is above infinity, and among equal values the lower position comes first."""
    is_float, on_cpu = jnp.issubdtype(rows.dtype, jnp.floating), target().platform == "cpu"
    if rows.dtype.itemsize < 4:
        rows = rows.astype(jnp.float32 if is_float else jnp.int32)
    keys = _ranks(rows) if is_float else rows
    keys = keys if largest else ~keys

    def select(keys: Array) -> Array:
        is_fast_as_floats = keys.dtype == jnp.int32 and (is_float or on_cpu)
        return lax.top_k(_as_floats(keys) if is_fast_as_floats else keys, k)[1]

    block = _block_size(keys, k) if on_cpu else 1
    if block < _SHORTEST_BLOCK:
        return select(keys)
    # The best elements lie in the `k` blocks with the best maxima.
    filling = [(0, 0, 0), (0, -keys.shape[1] % block, 0)]
    blocks = lax.pad(keys, np.array(np.iinfo(keys.dtype).min, keys.dtype), filling)
    blocks = blocks.reshape(len(keys), -1, block)
    best = jnp.sort(select(blocks.max(-1)), -1)
    candidates = jnp.take_along_axis(blocks, best[..., None], 1, mode="promise_in_bounds")
    which, within = jnp.divmod(select(lax.collapse(candidates, 1)), block)
    return jnp.take_along_axis(best, which, 1, mode="promise_in_bounds") * block + within


def _ranks(x: Array) -> Array:
    ranks = ordinals(lax.stop_gradient(x))
    return jnp.where(jnp.isnan(x), np.iinfo(ranks.dtype).max, ranks)


def _as_floats(keys: Array) -> Array:
    """Bits that have the keys' order in XLA's total order of floats. It would sort integers."""
    return lax.bitcast_convert_type(jnp.where(keys < 0, keys ^ (2**31 - 1), keys), jnp.float32)


def _block_size(keys: Array, k: int) -> int:
    """The size that leaves about as many blocks as candidates."""
    if jax.export.is_symbolic_dim(keys.size * k) or keys.size < _FEWEST_ELEMENTS or k < 1:
        return 1
    return 2 ** round(math.log2(max(keys.shape[1] / k, 1)) / 2)
