"""Helpers for values that are NumPy arrays when they are known and JAX arrays when not."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import onnx
from jax import Array

from onnx_jax.ops.bounds import check_pieces

Tensor = Any
"""A JAX or a NumPy array."""

Ints = np.ndarray | Sequence[int]
"""Integers from an attribute or from a static input."""

FLOAT6 = (ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn)
"""XLA can't compile these before jaxlib 0.12, and there a constant of them crashes it."""


class NeedsHost(Exception):
    """The node can't be part of a compiled program, and must run between two of them."""


class NeedsValue(NeedsHost):
    """The node can be traced once one of its inputs is known."""

    def __init__(self, value: Array, at_least: int | None = None) -> None:
        self.value, self.at_least = value, at_least


def concrete(x: Tensor) -> np.ndarray:
    """The data of `x`, with no gradient. Asking for it while tracing makes the node a host node."""
    if isinstance(x, jax.core.Tracer):
        x = x.to_concrete_value()
        if x is None:
            raise NeedsHost
    return np.asarray(x)


def static(x: Tensor) -> np.ndarray:
    """The data of a `peek` input. If it isn't known yet, the node is traced again when it is."""
    try:
        return concrete(x)
    except NeedsHost:
        raise NeedsValue(x) from None


def static_size(x: Tensor, *, at_least: Any) -> Any:
    """The larger of a one-element `peek` input and `at_least`, or `at_least` where `jit` hides x.

    All smaller values share one program. The operator must check that the size is enough.
    """
    if is_known(x):
        return jax.core.max_dim(single(x), at_least)
    if jax.export.is_symbolic_dim(at_least):
        return at_least
    raise NeedsValue(x, at_least)


def is_small(shape: tuple[int, ...], limit: float) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape)) and np.prod(shape, dtype=float) <= limit


def is_known(x: Any) -> bool:
    return isinstance(x, np.ndarray | np.generic)


def is_text(x: Any) -> bool:
    """Strings are object arrays, but so are the symbolic dimensions of an export."""
    return is_known(x) and x.dtype == object and (x.size == 0 or isinstance(x.flat[0], str))


def stays_on_host(x: Any) -> bool:
    """Whether `x` is a NumPy array that no XLA program may hold."""
    return is_text(x) or (is_known(x) and x.dtype in FLOAT6)


def is_symbolic(x: Any) -> bool:
    """Whether `x` is a known value that holds symbolic dimensions."""
    return is_known(x) and x.dtype == object and not is_text(x)


def element_type(x: Tensor) -> np.dtype:
    """`x.dtype`, or the integer type that an array of symbolic dimensions stands for."""
    if is_symbolic(x):
        return (x.dtype.metadata or {}).get("stands_for", np.dtype(np.int64))
    return x.dtype


def namespace(*tensors: Tensor) -> Any:
    """`jax.numpy` if any of the tensors is a JAX array, or else `numpy`."""
    return jnp if any(isinstance(tensor, jax.Array) for tensor in tensors) else np


def as_jax(x: Tensor) -> Array:
    if stays_on_host(x):
        raise NeedsHost
    if is_symbolic(x):
        return jnp.stack([jnp.asarray(size, element_type(x)) for size in x.flat]).reshape(x.shape)
    return jnp.asarray(x)


def ints(values: Ints) -> list[Any]:
    """A list of Python integers, or of symbolic dimensions in an export."""
    if not isinstance(values, np.ndarray | np.generic):
        return list(values)
    check_pieces(values.size)
    return values.ravel().tolist()


def single(value: np.ndarray | float) -> Any:
    """The number in an attribute, or in a static input of one element."""
    if np.size(value) != 1:
        raise ValueError(f"it needs a single number, not {np.size(value)} of them")
    return np.asarray(value).item()


def sizes_array(sizes: Any, dtype: Any = np.int64) -> np.ndarray:
    """Dimensions as a known value. If one is symbolic, an object array stands for `dtype`."""
    array = np.array(sizes, object)
    if any(map(jax.export.is_symbolic_dim, array.flat)):
        return array.view(np.dtype(object, metadata={"stands_for": np.dtype(dtype)}))
    return array.astype(np.int64).astype(dtype)


def same_size(a: Any, b: Any) -> bool:
    """`a == b`, except that it raises where the answer depends on a symbolic dimension."""
    if a == b:
        return True
    return not (b > a or b < a) if isinstance(a, int) else not (a > b or a < b)


def to_dtype(element_type: int) -> np.dtype:
    """The NumPy type for a `TensorProto.DataType` number."""
    if element_type not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{element_type} is not an ONNX element type")
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))


def is_float(x: Tensor) -> bool:
    return jnp.issubdtype(x.dtype, jnp.floating)


def widened(x: Tensor) -> Tensor:
    """A float array in at least float32, for arithmetic that accumulates."""
    return x.astype(jnp.float32) if is_float(x) and x.dtype.itemsize < 4 else x


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return int(axis) % rank


def per_channel(values: Array, rank: int, channel_axis: int = 1) -> Array:
    """One value a channel, shaped to broadcast against data of the given rank."""
    return values.reshape(-1, *[1] * (rank - 1 - channel_axis % rank))
