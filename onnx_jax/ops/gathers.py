"""Operators that read a tensor at given indices."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from onnx_jax.kernels.short_rows import indexed_along
from onnx_jax.ops import faults
from onnx_jax.ops.bounds import check_table
from onnx_jax.ops.indices import (
    along,
    beside,
    checked,
    coordinates,
    grid,
    in_range,
    pick,
    require_elementwise_fit,
)
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import (
    Tensor,
    is_known,
    is_symbolic,
    namespace,
    normalize_axis,
    single,
)

_HOLD_NAN = (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)


@op("Gather", peek=("indices",), folds=True)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    before, size, after = data.shape[:axis], data.shape[axis], data.shape[axis + 1 :]
    if (run := _as_slice(data, indices, axis)) is not None:
        return run.reshape((*before, *indices.shape, *after))
    indices = beside(data, indices)
    positions = checked(indices, size)
    rows = indexed_along(
        lambda x, at: pick(x, (slice(None),) * at + (positions,)), data, axis, positions.size
    )
    if not is_known(indices) and data.dtype in _HOLD_NAN:
        # Under a transformation, NaN then shows just which results a bad index reached.
        valid = in_range(indices, size).reshape(indices.shape + (1,) * len(after))
        return jnp.where(valid, rows, jnp.nan)
    return rows


def _as_slice(data: Tensor, indices: Tensor, axis: int) -> Array | None:
    """The same elements by a slice, if known indices rise evenly and are surely in range."""
    if is_known(data) or not is_known(indices):
        return None
    if indices.size == 0 or (indices.size > 1 and is_symbolic(indices)):
        return None
    flat, size = indices.ravel(), data.shape[axis]
    first, last = flat[[0, -1]].tolist()
    step = int(flat[1]) - first if flat.size > 1 else 1
    if step < 1 or (np.diff(flat) != step).any():
        return None
    try:
        if last < 0:
            first, last = first + size, last + size
        if first >= 0 and last < size:
            return lax.slice_in_dim(data, first, last + 1, step, axis)
    except jax.errors.InconclusiveDimensionOperation:
        pass
    return None


@op("GatherElements", peek=("indices",), folds=True)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis = normalize_axis(axis, data.ndim)
    require_elementwise_fit(data, indices, axis)
    positions = checked(beside(data, indices), data.shape[axis])
    data = data[tuple(slice(None if at == axis else n) for at, n in enumerate(indices.shape))]
    if is_known(data):
        return np.take_along_axis(data, positions, axis)
    return jnp.take_along_axis(data, positions, axis, mode="promise_in_bounds")


def gather_rows(data: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    """GatherElements, where `indices` lacks the last axes."""
    return pick(data, along(data, indices, axis))


@op("GatherND", peek=("indices",), folds=True)
def gather_nd(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    if not 0 <= batch_dims < min(data.ndim, indices.ndim):
        raise ValueError(f"batch_dims is {batch_dims}; it must be below the rank of both inputs")
    if data.shape[:batch_dims] != indices.shape[:batch_dims]:
        raise ValueError(f"data and indices must agree in their first {batch_dims} axes")
    indices = beside(data, indices)
    batches = grid(indices.shape[:-1], namespace(indices))[:batch_dims]
    picked = pick(data, (*batches, *coordinates(indices, data.shape[batch_dims:])))
    shape = indices.shape[:-1] + data.shape[batch_dims + indices.shape[-1] :]
    return namespace(picked).broadcast_to(picked, shape)


@op("ReverseSequence")
def reverse_sequence(
    x: Tensor, sequence_lens: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    if {batch_axis, time_axis} != {0, 1}:
        raise ValueError("batch_axis and time_axis must be 0 and 1, in either order")
    if sequence_lens.shape != (x.shape[batch_axis],):
        raise ValueError(f"it needs {x.shape[batch_axis]} lengths, one for each sequence")
    lengths, longest = beside(x, sequence_lens), x.shape[time_axis]
    valid, xp = (lengths >= 0) & (lengths <= longest), namespace(lengths)
    faults.require(valid, lengths, f"a sequence's length must be from 0 to {longest}")
    index = grid(x.shape[:2], xp)
    ends = xp.expand_dims(xp.where(valid, lengths, 0).astype(np.int32), time_axis)
    time = index[time_axis]
    index[time_axis] = xp.where(time < ends, ends - 1 - time, time)
    return pick(x, tuple(index))


@op("OneHot", since=11, static=("depth",))
def one_hot(indices: Tensor, depth: np.ndarray, values: Tensor, *, axis: int = -1) -> Tensor:
    whole = indices.astype(np.int64)
    wrapped = namespace(whole).where(whole < 0, whole + _class_count(depth), whole)
    return one_hot_without_wrapping(wrapped, depth, values, axis=axis)


@op("OneHot", static=("depth",))
def one_hot_without_wrapping(
    indices: Tensor, depth: np.ndarray, values: Tensor, *, axis: int = -1
) -> Tensor:
    """An index that names no class gives a row of off values."""
    if values.shape != (2,):
        raise ValueError("values must hold an off value and an on value")
    xp, axis = namespace(values), normalize_axis(axis, indices.ndim + 1)
    if xp is np:
        check_table(*indices.shape, _class_count(depth))
    classes = xp.arange(_class_count(depth), dtype=np.int64)
    hits = xp.expand_dims(beside(values, indices).astype(np.int64), -1) == classes
    return xp.where(xp.moveaxis(hits, -1, axis), values[1:], values[:1])


def _class_count(depth: np.ndarray) -> int:
    count = single(depth if is_symbolic(depth) else depth.astype(np.int64))
    if count < 0:
        raise ValueError(f"depth is {count}; it can't be negative")
    return count
