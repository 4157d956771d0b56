"""Matrix products in the precision that the user chose."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from onnx_jax.kernels.bilinear import LEFT, RESULT, Kernels, bilinear, traced_once
from onnx_jax.kernels.target import Target, target

UNPREPARED = "onnx_jax.unprepared"
ALIGNMENT = 8
"""XLA on GPU pads each side of a 16-bit product to a multiple of this."""

_SMALL_MATRIX, _LARGE_MATRIX = 2**16, 2**22
_MANY_ROWS = 1024
_SHORTEST_RUN = 384
_LONGEST_SUM = 8192
"""XLA cuts a product's longer sums up in a way that is three times slower with few rows."""
_BFLOAT16_BITS = 8, 7


def unprepared(weight: Array) -> Array:
    """Keeps what is computed from `weight` out of `prepare`, so it stays packed or whole."""
    return checkpoint_name(weight, UNPREPARED)


def is_product(primitive: Any, *_: Any, **__: Any) -> bool:
    """A policy for `jax.checkpoint`."""
    return primitive.name in ("dot_general", "bilinear")


def contract(product: Callable[..., Array], *operands: Array) -> Array:
    """Calls a JAX function that takes `precision` and `preferred_element_type`."""
    dtype = operands[0].dtype
    precision = target().precision
    if dtype == jnp.float32 and precision == "bfloat16":
        rounded = (operand.astype(jnp.bfloat16) for operand in operands)
        return product(*rounded, precision=lax.Precision.DEFAULT, preferred_element_type=dtype)
    if dtype == jnp.float32 and precision == "tensorfloat32":
        return product(*operands, precision=lax.Precision.HIGH)
    return product(*operands)


def matmul(a: Array, b: Array) -> Array:
    if _has_own_gradients(a, b):
        return _with_own_gradients(a, b, transposed=False)
    if _is_narrow_vector(a, b):
        # XLA can be ten times slower on one row of 16 bits than on two.
        twice = lax.optimization_barrier(jnp.tile(a.ravel(), (2, 1)))
        return _dot(jnp.matmul, twice, b)[0].reshape(*a.shape[:-1], b.shape[-1])
    if (parts := _part_count(a, b)) == 1:
        return _dot(jnp.matmul, a, b)
    columns = a.reshape(-1, parts, a.shape[-1] // parts).swapaxes(0, 1)
    partial_sums = _dot(jnp.matmul, columns, b.reshape(parts, -1, b.shape[-1]))
    first, *others = lax.optimization_barrier(partial_sums)
    return sum(others, first).reshape(*a.shape[:-1], b.shape[-1])


def matmul_transposed(a: Array, b: Array) -> Array:
    """`a @ b.T`. On CPU, a transposed copy of `b` is only worth it if it is small and made once."""
    platform, _, prepared, derivatives, _ = target()
    if not prepared and _has_own_gradients(a, b):
        return _with_own_gradients(a, b, transposed=True)
    if suits_transposed(a, jax.ShapeDtypeStruct(b.shape[::-1], b.dtype)):
        return _with_rows(lax.collapse(a, 0, -1), b).reshape(*a.shape[:-1], len(b))
    is_static = not any(map(jax.export.is_symbolic_dim, (a.size, b.size)))
    if platform != "cpu" or derivatives or not is_static or a.ndim != 2:
        return matmul(a, b.T)
    is_float32 = b.dtype == jnp.float32 and not target().multiplies_bfloat16
    if not is_float32 or (prepared and (b.size < _LARGE_MATRIX or _is_too_long(*a.shape))):
        return matmul(a, b.T) if prepared else _dot(jnp.matmul, a, b.T)
    return _with_rows(a, b)


def suits_transposed(a: Any, b: Any) -> bool:
    """Whether `a @ b` is faster from a prepared `b.T`.

    With AVX2, XLA then needn't gather `b` by columns. And Hopper's matrix unit only reads
    TensorFloat-32 along the axis that is summed.
    """
    if b.dtype != jnp.float32 or b.ndim != 2 or a.ndim < 2:
        return False
    if target().platform == "gpu":
        return target().precision == "tensorfloat32"
    if not target().is_avx2 or not target().prepared or target().derivatives:
        return False
    rows, size = math.prod(a.shape[:-1]), math.prod(b.shape)
    if jax.export.is_symbolic_dim(size) or size < _SMALL_MATRIX or _is_too_long(rows, b.shape[0]):
        return False
    return jax.export.is_symbolic_dim(rows) or 2 <= rows <= _MANY_ROWS


def _with_rows(a: Array, b: Array) -> Array:
    """`a @ b.T` from `b` as it lies."""
    if target().platform == "gpu" or jax.export.is_symbolic_dim(a.shape[0]) or len(a) > _few_rows():
        return einsum("mk,nk->mn", a, b)
    # The left operand is streamed as it lies. The right one is repacked, and fills whole vectors.
    spare = -len(a) % (16 if len(a) > 8 else 4)
    columns = a[0] if len(a) == 1 else jnp.pad(a, [(0, spare), (0, 0)]).T
    y = lax.optimization_barrier(_dot(jnp.matmul, b, lax.optimization_barrier(columns)))
    return y[None] if len(a) == 1 else y.T[: len(a)]


def _is_narrow_vector(a: Array, b: Array) -> bool:
    is_narrow = (
        target().platform == "cpu" and target().multiplies_bfloat16 and a.dtype == jnp.float32
    )
    return is_narrow and b.ndim == 2 and a.shape[-1:] == b.shape[:1] == (a.size,)


def _has_own_gradients(a: Array, b: Array) -> bool:
    if not target().derivatives or b.ndim != 2 or a.ndim < 2 or a.size == 0 or b.size == 0:
        return False
    if any(map(jax.export.is_symbolic_dim, (a.size, b.size))) or a.dtype != b.dtype:
        return False
    has_few_rows = a.size <= _few_rows() * a.shape[-1] and b.size >= _SMALL_MATRIX
    return jnp.issubdtype(a.dtype, jnp.floating) and (has_few_rows or not target().prepared)


def _with_own_gradients(a: Array, b: Array, transposed: bool) -> Array:
    """The gradient of `b` transposes rows, which is only fast on a finished plain matrix."""
    rows, kernels = lax.optimization_barrier(lax.collapse(a, 0, -1)), _kernels(target())
    y = bilinear(kernels, LEFT, b, rows) if transposed else bilinear(kernels, RESULT, rows, b)
    return lax.optimization_barrier(y).reshape(*a.shape[:-1], y.shape[-1])


@cache
def _kernels(traced_for: Target) -> Kernels:
    return traced_once(traced_for, lambda b, y: matmul_transposed(y, b), summed_over_rows, matmul)


def summed_over_rows(a: Array, b: Array) -> Array:
    """`a.mT @ b`, as a sum over runs of rows, each transposed in the cache by its own core."""
    *others, rows, _ = a.shape
    runs = _run_count(rows, max(a.shape[-1], b.shape[-1]))
    if runs == 1:
        return einsum("...mk,...mn->...kn", a, b)
    by_run = (x.reshape(-1, rows // runs, x.shape[-1]) for x in (a, b))
    sums = lax.optimization_barrier(einsum("rmk,rmn->rkn", *map(lax.optimization_barrier, by_run)))
    return sums.reshape(*others, runs, *sums.shape[1:]).sum(-3)


def _few_rows() -> int:
    return 32 if target().is_avx2 else 64


def _run_count(rows: int, columns: int) -> int:
    """Into how many equal runs the rows split, such that each has more of them than columns."""
    most = rows // max(_SHORTEST_RUN, columns)
    return next((count for count in range(most, most // 4, -1) if rows % count == 0), 1)


def _part_count(a: Array, b: Array) -> int:
    """A short, narrow product is faster on CPU as a batch of products over parts of its long axis.

    XLA then uses every core, and each part of `b` stays in cache.
    """
    if target().platform != "cpu" or b.ndim != 2 or a.ndim < 2 or a.dtype != jnp.float32:
        return 1
    rows, (inner, columns) = math.prod(a.shape[:-1]), b.shape
    if any(map(jax.export.is_symbolic_dim, (rows, inner, columns))) or inner != a.shape[-1]:
        return 1
    if target().multiplies_bfloat16:
        return 1
    if _is_too_long(rows, inner):
        return next((n for n in range(-(-inner // 2048), inner // 256) if inner % n == 0), 1)
    if rows == 1 and b.size >= 2**17 and inner <= 2048 and inner % 2 == 0:
        return 2
    if not (16 <= rows <= 256 and 0 < columns <= min(inner, 1024)):
        return 1
    if inner % 256 == 0:
        return inner // 256 if inner <= 4096 else 1
    return 4 if inner % 64 == 0 and 2 * columns <= inner <= 1024 else 1


def _is_too_long(rows: int, inner: int) -> bool:
    is_static = not any(map(jax.export.is_symbolic_dim, (rows, inner)))
    return is_static and _LONGEST_SUM < inner <= 8 * _LONGEST_SUM and 32 < rows <= 256


def einsum(equation: str, *operands: Array) -> Array:
    return _dot(partial(jnp.einsum, equation), *operands)


def _dot(product: Callable[..., Array], *operands: Array) -> Array:
    dtype = operands[0].dtype
    platform, precision, *_ = target()
    in_float32 = dtype == jnp.float32 and not target().multiplies_bfloat16
    if in_float32 and precision == "bfloat16":  # Only the rounding remains.
        operands = tuple(lax.reduce_precision(x, *_BFLOAT16_BITS) for x in operands)
    if platform == "cpu" and (in_float32 or dtype == jnp.float16):
        # As exact as the "highest" precision, which makes a product of one row 8 times slower.
        # Processors have no float16 product, and XLA's stand-in is slow.
        wide = (operand.astype(jnp.float32) for operand in operands)
        return product(*wide, precision=lax.DotAlgorithmPreset.F32_F32_F32).astype(dtype)
    return contract(product, *operands)
