"""What stands in for operators on selected rows. Each takes the flat mask first."""

import math

import jax.numpy as jnp
from jax import Array, lax

from onnx_jax.ops.faults import require
from onnx_jax.ops.values import widened


def _by_row(mask: Array, rows: Array) -> Array:
    return jnp.expand_dims(mask, range(1, rows.ndim))


def all_rows(mask: Array, x: Array, axes: int = 1) -> Array:
    """Unselected rows get no gradient, not even the NaN of a function outside its domain."""
    rows = x.reshape(mask.size, *x.shape[axes:])
    return jnp.where(_by_row(mask, rows), rows, lax.stop_gradient(rows))


def repeated_rows(mask: Array, x: Array, rank: int) -> Array:
    """A value that all rows share. As rows, it too gets no gradient from the unselected ones."""
    row = x.reshape((1,) * (rank - x.ndim) + x.shape)
    return all_rows(mask, jnp.broadcast_to(row, (mask.size, *row.shape[1:])))


def safe_indices(mask: Array, indices: Array) -> Array:
    """An unselected row may hold any index, which must not be a fault."""
    return jnp.where(_by_row(mask, indices), indices, 0)


def flat_rows(mask: Array, rows: Array) -> Array:
    return rows.reshape(mask.size)


def dealt_rows(mask: Array, x: Array) -> Array:
    """The elements of `x`, one after another, at the selected places."""
    places = jnp.cumsum(mask, dtype=jnp.int32)
    require(places[-1] <= x.size, places[-1], f"the mask may select at most {x.size} elements")
    return all_rows(mask, jnp.pad(x, (1, 0)).at[places].get(mode="clip"))


def put_rows(mask: Array, rows: Array, x: Array) -> Array:
    return jnp.where(_by_row(mask, rows), rows, x.reshape(rows.shape)).reshape(x.shape)


def sum_rows(mask: Array, rows: Array, *, mean: bool, keep: int) -> Array:
    total = jnp.where(_by_row(mask, rows), widened(rows), 0).sum(keepdims=bool(keep))
    count = jnp.maximum(mask.sum() * math.prod(rows.shape[1:]), 1).astype(total.dtype)
    return (total / count if mean else total).astype(rows.dtype)
