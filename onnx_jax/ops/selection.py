"""Operators whose output's size depends on the data. Gradients flow through what they select."""

import jax
import jax.numpy as jnp
import numpy as np

from onnx_jax.errors import InputError
from onnx_jax.ops.registry import op
from onnx_jax.ops.scope import scope
from onnx_jax.ops.values import Tensor, concrete, is_text, normalize_axis, widened


@op("NonZero", host=True)
def non_zero(x: Tensor) -> np.ndarray:
    data = concrete(x)
    return np.argwhere(data != "" if is_text(data) else data).T.astype(np.int64, order="C")


@op("Compress", peek=("condition",))
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    """With a known condition it is part of the compiled program."""
    if condition.ndim != 1:
        raise ValueError("the condition must have rank 1")
    positions = np.flatnonzero(concrete(condition))
    size = x.size if axis is None else x.shape[normalize_axis(axis, x.ndim)]
    if positions.size and positions[-1] >= size:
        raise InputError(f"{scope().label}: the condition selects {positions[-1]} of {size} items.")
    return _take(x, positions, axis)


@op("Unique", host=True)
def unique(x: Tensor, *, axis: int | None = None, sorted: int = 1) -> tuple[Tensor, ...]:
    data = widened(concrete(x))
    if axis is not None:
        # NumPy compares slices of numbers only, so each element gives way to its rank.
        axis = normalize_axis(axis, x.ndim)
        data = np.unique(data, return_inverse=True)[1].reshape(x.shape)
    _, first, inverse, counts = np.unique(
        data, return_index=True, return_inverse=True, return_counts=True, axis=axis
    )
    if not sorted:
        order = np.argsort(first)
        first, inverse, counts = first[order], np.argsort(order)[inverse], counts[order]
    return _take(x, first, axis), *(a.ravel().astype(np.int64) for a in (first, inverse, counts))


def _take(x: Tensor, positions: np.ndarray, axis: int | None) -> Tensor:
    """JAX compiles anew for each count of positions, so NumPy does it unless `x` is traced."""
    if isinstance(x, jax.core.Tracer):
        return jnp.take(x, positions.astype(np.int32), axis, mode="clip")
    return np.take(np.asarray(x), positions, axis)
