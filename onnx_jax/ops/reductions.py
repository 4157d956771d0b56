"""Reductions over axes, running totals, and the search for extremes."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.division import divide
from onnx_jax.kernels.ranking import top_positions
from onnx_jax.kernels.running import running
from onnx_jax.kernels.short_rows import reduced
from onnx_jax.ops.registry import op
from onnx_jax.ops.unary import absolute
from onnx_jax.ops.values import (
    Ints,
    Tensor,
    ints,
    is_float,
    namespace,
    normalize_axis,
    single,
    widened,
)

Axes = tuple[int, ...]


def _reduction(name: str, *, folds: bool = False) -> Callable[..., Callable[..., Tensor]]:
    """Makes an operator of `formula(x, axes)`, which drops the axes and may widen the type."""

    def register(formula: Callable[[Tensor, Axes], Tensor]) -> Callable[..., Tensor]:
        @op(name, static=("axes",), folds=folds)
        def reduce(
            x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
        ) -> Tensor:
            rank = x.ndim or 1  # As in PyTorch and ONNX Runtime, a scalar has an axis to name.
            listed = [] if axes is None else [normalize_axis(axis, rank) for axis in ints(axes)]
            chosen = tuple(sorted({*listed}) if listed or noop_with_empty_axes else range(rank))
            chosen = chosen[: x.ndim]
            xp = namespace(x)
            result = xp.asarray(formula(widened(x), chosen), x.dtype)
            return xp.expand_dims(result, chosen) if keepdims else result

        return reduce

    return register


def _real(x: Array) -> Array:
    return x if is_float(x) else x.astype(jnp.float64)


def _bounds(x: Array) -> tuple[float, float]:
    if is_float(x):
        return -np.inf, np.inf
    return (False, True) if x.dtype == bool else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)


def _sum(x: Array, axes: Axes) -> Array:
    return reduced(jnp.sum, x, axes, dtype=x.dtype)


@_reduction("ReduceSum")
def reduce_sum(x: Array, axes: Axes) -> Array:
    return _sum(x, axes)


@_reduction("ReduceProd", folds=True)
def reduce_prod(x: Tensor, axes: Axes) -> Tensor:
    return x.prod(axes, x.dtype)


@_reduction("ReduceMean")
def reduce_mean(x: Array, axes: Axes) -> Array:
    """Integers are summed in 64 bits, and their mean rounds toward zero.

    The mean of nothing is 0, as in ONNX Runtime. PyTorch's EmbeddingBag relies on it.
    """
    total = reduced(jnp.sum, x, axes)
    count = jnp.asarray(jax.core.max_dim(math.prod(x.shape[axis] for axis in axes), 1), total.dtype)
    return divide(total, count) if is_float(x) else lax.div(total, count)


@_reduction("ReduceMax")
def reduce_max(x: Array, axes: Axes) -> Array:
    return x.max(axes, initial=np.array(_bounds(x)[0], x.dtype) if x.size == 0 else None)


@_reduction("ReduceMin")
def reduce_min(x: Array, axes: Axes) -> Array:
    return x.min(axes, initial=np.array(_bounds(x)[1], x.dtype) if x.size == 0 else None)


@_reduction("ReduceSumSquare")
def reduce_sum_square(x: Array, axes: Axes) -> Array:
    return _sum(x * x, axes)


@_reduction("ReduceL1")
def reduce_l1(x: Array, axes: Axes) -> Array:
    return _sum(absolute(x), axes)


@_reduction("ReduceL2")
def reduce_l2(x: Array, axes: Axes) -> Array:
    """The gradient of a zero vector's norm is zero, as in PyTorch, and not NaN."""
    squares = _sum(jnp.square(_real(x)), axes)
    is_zero = squares == 0
    return jnp.where(is_zero, 0, jnp.sqrt(jnp.where(is_zero, 1, squares)))


@_reduction("ReduceLogSum")
def reduce_log_sum(x: Array, axes: Axes) -> Array:
    return jnp.log(_sum(_real(x), axes))


@_reduction("ReduceLogSumExp")
def reduce_log_sum_exp(x: Array, axes: Axes) -> Array:
    return jax.nn.logsumexp(_real(x), axes)


def _position_of(find: Callable[..., Array], extreme: Callable[..., Array]) -> Callable[..., Array]:
    def first(x: Array, axis: int) -> Array:
        if x.dtype.itemsize == 8:  # Before JAX 0.12, `find` can't lower 64 bits with x64 off.
            is_best = (x == extreme(x, axis, keepdims=True)) | jnp.isnan(x)
            return lax.argmax(is_best, axis, jnp.int32)
        return find(x, axis, jnp.int32)

    def position(
        x: Array, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Array:
        axis = normalize_axis(axis, x.ndim)
        if select_last_index:
            found = x.shape[axis] - 1 - first(jnp.flip(x, axis), axis)
        else:
            found = first(x, axis)
        return (jnp.expand_dims(found, axis) if keepdims else found).astype(jnp.int64)

    return position


arg_max = op("ArgMax")(_position_of(lax.argmax, jnp.max))
arg_min = op("ArgMin")(_position_of(lax.argmin, jnp.min))


@op("TopK", static=("k",))
def top_k(
    x: Array, k: np.ndarray | int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Among equal values the lower index comes first. Any order serves for `sorted=0`."""
    axis = normalize_axis(axis, x.ndim)
    rows = jnp.moveaxis(x, axis, -1)
    # XLA's fast selection on the CPU takes a matrix. It would sort anything of higher rank.
    matrix = rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])
    indices = top_positions(matrix, single(k), bool(largest)).reshape(*rows.shape[:-1], single(k))
    values = jnp.take_along_axis(rows, indices, -1, mode="promise_in_bounds")
    return jnp.moveaxis(values, -1, axis), jnp.moveaxis(indices, -1, axis).astype(jnp.int64)


def _running(identity: int) -> Callable[..., Array]:
    def totals(x: Array, axis: np.ndarray, *, exclusive: int = 0, reverse: int = 0) -> Array:
        along = normalize_axis(single(axis), x.ndim)
        y = running(widened(x), along, identity, exclusive=bool(exclusive), reverse=bool(reverse))
        return y.astype(x.dtype)

    return totals


cum_sum = op("CumSum", static=("axis",))(_running(0))
cum_prod = op("CumProd", static=("axis",))(_running(1))


@op("LogCumSumExp")
def log_cum_sum_exp(x: Array, *, axis: int = 0) -> Array:
    def log_add_exp(a: Array, b: Array) -> Array:
        is_masked = jnp.isneginf(a) & jnp.isneginf(b)  # There, JAX's gradient would be NaN.
        return jnp.where(is_masked, -jnp.inf, jnp.logaddexp(jnp.where(is_masked, 0, a), b))

    along = normalize_axis(axis, x.ndim)
    return lax.associative_scan(log_add_exp, widened(x), axis=along).astype(x.dtype)
