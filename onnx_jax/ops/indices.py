"""Indices that come from a tensor: checked against their axis, and then trusted."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from onnx_jax.ops import faults
from onnx_jax.ops.values import Tensor, as_jax, concrete, is_known, is_symbolic, namespace

TRUSTED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
"""How to use `.at[]` with checked indices."""


def beside(data: Tensor, indices: Tensor) -> Tensor:
    """The indices in a form that `data` takes. Strings stay in NumPy, so their indices must."""
    if is_known(data):
        return concrete(indices)
    symbolic = is_symbolic(indices) or any(map(jax.export.is_symbolic_dim, data.shape))
    return as_jax(indices) if symbolic else indices


def in_range(indices: Tensor, size: int) -> Tensor:
    return (indices >= -size) & (indices < size)


def checked(indices: Tensor, size: int) -> Tensor:
    """Indices from 0 to `size - 1`. One out of range is a fault, and 0 stands in for it."""
    xp, valid = namespace(indices), in_range(indices, size)
    faults.require(valid, indices, f"an index is out of range for an axis of size {size}")
    is_long = not jax.export.is_symbolic_dim(size) and size >= 2**31
    positions = xp.where(valid, xp.where(indices < 0, indices + size, indices), 0)
    return positions.astype(np.int64 if is_long else np.int32)


def coordinates(indices: Tensor, sizes: Sequence[int]) -> tuple[Tensor, ...]:
    """Splits the last axis of `indices`, which holds a position along each of the first `sizes`."""
    if indices.ndim == 0 or indices.shape[-1] > len(sizes):
        raise ValueError(f"the last axis of indices must hold at most {len(sizes)} coordinates")
    return tuple(checked(indices[..., at], sizes[at]) for at in range(indices.shape[-1]))


def grid(shape: Sequence[int], xp: Any) -> list[Tensor]:
    """For each axis of `shape`, its own positions, shaped to broadcast."""
    return [
        xp.arange(size, dtype=np.int32).reshape(size, *[1] * (len(shape) - 1 - axis))
        for axis, size in enumerate(shape)
    ]


def along(data: Tensor, indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """Positions in the leading axes of `data`: each index's own, but the index itself on `axis`."""
    indices = beside(data, indices)
    index = grid(indices.shape, namespace(indices))
    index[axis] = checked(indices, data.shape[axis])
    return tuple(index)


def require_elementwise_fit(data: Tensor, indices: Tensor, axis: int) -> None:
    others = (at for at in range(data.ndim) if at != axis and indices.shape[at] != data.shape[at])
    if indices.ndim != data.ndim or any(indices.shape[at] > data.shape[at] for at in others):
        raise ValueError(f"indices must have the data's rank, and fit in it except on axis {axis}")


def pick(data: Tensor, index: tuple[Any, ...]) -> Tensor:
    """`data[index]`, for checked indices."""
    if is_known(data):
        return np.asarray(data[index], data.dtype)
    return data.at[index].get(**TRUSTED)
