"""Matrix products in the precision that the user chose."""

from collections.abc import Callable
from functools import partial

import jax.numpy as jnp
from jax import Array, lax
from jax.ad_checkpoint import checkpoint_name

from onnx_jax.kernels.target import target

UNPREPARED = "onnx_jax.unprepared"


def unprepared(weight: Array) -> Array:
    """Keeps what is computed from `weight` out of `prepare`, so packed weights stay packed."""
    return checkpoint_name(weight, UNPREPARED)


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
    return _dot(jnp.matmul, a, b)


def einsum(equation: str, *operands: Array) -> Array:
    return _dot(partial(jnp.einsum, equation), *operands)


def _dot(product: Callable[..., Array], *operands: Array) -> Array:
    dtype = operands[0].dtype
    platform, precision = target()
    exact = dtype == jnp.float32 and precision != "bfloat16"
    if platform == "cpu" and (exact or dtype == jnp.float16):
        # As exact as the "highest" precision, which makes a product of one row 8 times slower.
        # Processors have no float16 product, and XLA's stand-in is slow.
        wide = (operand.astype(jnp.float32) for operand in operands)
        return product(*wide, precision=lax.DotAlgorithmPreset.F32_F32_F32).astype(dtype)
    return contract(product, *operands)
