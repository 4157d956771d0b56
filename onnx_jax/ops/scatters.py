"""Operators that write into a copy of a tensor at given indices."""

import math

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.ops import faults
from onnx_jax.ops.indices import (
    TRUSTED,
    along,
    beside,
    coordinates,
    grid,
    require_elementwise_fit,
)
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import (
    Tensor,
    as_jax,
    is_float,
    is_text,
    namespace,
    normalize_axis,
    widened,
)

Index = tuple[Tensor, ...]
"""Positions along each of the leading axes. They broadcast together."""

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")


@op("Scatter", peek=("indices",))
@op("ScatterElements", peek=("indices",))
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    require_elementwise_fit(data, indices, axis)
    _require_shape(updates, indices.shape)
    return scatter_rows(data, indices, updates, axis=axis, reduction=reduction)


def scatter_rows(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    """ScatterElements, where `indices` may lack the last axes."""
    return _scatter(data, along(data, indices, axis), updates, reduction)


@op("ScatterND", peek=("indices",))
def scatter_nd(
    data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    index = coordinates(beside(data, indices), data.shape)
    _require_shape(updates, indices.shape[:-1] + data.shape[len(index) :])
    if not index:  # A tuple of no coordinates addresses the whole tensor.
        everything = namespace(data).zeros(indices.shape[:-1], np.int32)
        return _scatter(data[None], (everything,), updates, reduction)[0]
    return _scatter(data, index, updates, reduction)


@op("TensorScatter")
def tensor_scatter(
    cache: Tensor,
    update: Tensor,
    write_indices: Tensor = None,
    *,
    axis: int = -2,
    mode: str = "linear",
) -> Tensor:
    if mode not in ("linear", "circular"):
        raise ValueError(f"mode is {mode!r}; it must be 'linear' or 'circular'")
    axis, xp = normalize_axis(axis, cache.ndim), namespace(cache)
    capacity, length = cache.shape[axis], update.shape[axis]
    _require_shape(update, (*cache.shape[:axis], length, *cache.shape[axis + 1 :]))
    if axis == 0 or length > capacity:
        raise ValueError("the sequence axis can't be 0, and the update must fit in the cache")
    if write_indices is None:
        write_indices = xp.zeros(cache.shape[0], np.int32)
    starts = beside(cache, write_indices).reshape(cache.shape[0], *[1] * axis)
    if mode == "linear":
        fits = (starts >= 0) & (starts <= capacity - length)
        faults.require(fits, starts, f"a write index must be from 0 to {capacity - length}")
    *prefix, offsets = grid(update.shape[: axis + 1], xp)
    positions = ((starts + offsets) % capacity).astype(np.int32)
    return _scatter(cache, (*prefix, positions), update, "none")


def _require_shape(updates: Tensor, shape: tuple[int, ...]) -> None:
    if updates.shape != shape:
        raise ValueError(f"the updates must have shape {shape}")


def _scatter(data: Tensor, index: Index, updates: Tensor, reduction: str) -> Tensor:
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction is {reduction!r}; it must be one of {', '.join(_REDUCTIONS)}")
    if is_text(data):
        return _scatter_strings(data, index, updates, reduction)
    data = as_jax(data)
    if updates.size == 0:
        return data
    if data.dtype == bool:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    if reduction == "mean":
        return _scatter_mean(data, index, updates)
    if reduction == "mul":
        return _scatter_product(data, index, updates)
    return getattr(data.at[index], "set" if reduction == "none" else reduction)(updates, **TRUSTED)


def _scatter_strings(data: np.ndarray, index: Index, updates: Tensor, reduction: str) -> np.ndarray:
    if reduction != "none":
        raise NotImplementedError(f"strings can't be reduced by {reduction!r}")
    result = data.copy()
    result[index] = updates
    return result


def _scatter_mean(data: Array, index: Index, updates: Array) -> Array:
    if not is_float(data) and data.dtype.kind not in "iu":
        raise ValueError(f"there is no mean of {data.dtype} values")
    leading = data.shape[: len(index)]
    counts = jnp.ones(leading, jnp.int32).at[index].add(1, **TRUSTED)
    counts = counts.reshape(leading + (1,) * (data.ndim - len(index)))
    if is_float(data):
        totals = widened(data).at[index].add(widened(updates), **TRUSTED)
        return (totals / counts.astype(totals.dtype)).astype(data.dtype)
    # Whole parts and remainders are summed apart, because the total itself may overflow.
    wide = jnp.uint64 if data.dtype.kind == "u" else jnp.int64
    counts = counts.astype(wide)
    whole, rest = jnp.divmod(data.astype(wide), counts)
    more_whole, more_rest = jnp.divmod(updates.astype(wide), counts[index])
    whole = whole.at[index].add(more_whole, **TRUSTED)
    return (whole + rest.at[index].add(more_rest, **TRUSTED) // counts).astype(data.dtype)


def _scatter_product(data: Array, index: Index, updates: Array) -> Array:
    """JAX can't differentiate a product at repeated indices, so those are multiplied out first."""
    leading, tail = data.shape[: len(index)], data.shape[len(index) :]
    places = math.prod(leading)
    targets = jnp.arange(places, dtype=jnp.int32).reshape(leading)[index].ravel()
    targets, order = lax.sort_key_val(targets, jnp.arange(targets.size, dtype=jnp.int32))
    factors = updates.reshape(targets.size, -1)[order]

    def multiply(left: Index, right: Index) -> Index:
        return right[0], jnp.where((left[0] == right[0])[:, None], left[1], 1) * right[1]

    _, products = lax.associative_scan(multiply, (targets, factors))
    is_last = jnp.append(targets[1:] != targets[:-1], True)
    ones = jnp.ones((places, math.prod(tail)), data.dtype)
    factor = ones.at[jnp.where(is_last, targets, places)].set(products, mode="drop")
    return data * factor.reshape(data.shape)
