"""Matrix products and their relatives."""

import jax.numpy as jnp
from jax import Array

from onnx_jax.kernels import products
from onnx_jax.ops.registry import op
from onnx_jax.ops.values import is_float, widened


@op("MatMul")
def matmul(a: Array, b: Array) -> Array:
    return products.matmul(a, b)


@op("Gemm")
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    broadcast: int = 1,
) -> Array:
    """`alpha * a @ b + beta * c`. Before opset 7 `broadcast` had to allow what is now implied."""
    if a.ndim == 0 or b.ndim != 2:
        raise ValueError(f"A must have an axis and B two; they have {a.ndim} and {b.ndim}")
    product = products.matmul_transposed if transB else products.matmul
    y = _scaled(product(a.mT if transA and a.ndim > 1 else a, b), alpha)
    if c is not None and beta != 0:
        y = y + jnp.broadcast_to(_scaled(c, beta), y.shape)
    return y.astype(a.dtype)


def _scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else x * (factor if is_float(x) or factor % 1 else int(factor))


@op("Einsum")
def einsum(*operands: Array, equation: str) -> Array:
    return products.einsum(equation.replace(" ", ""), *operands)


@op("Det")
def determinant(x: Array) -> Array:
    return jnp.linalg.det(widened(x)).astype(x.dtype)
