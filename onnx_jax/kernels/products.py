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
    platform, precision = target()
    if dtype == jnp.float32 and precision == "bfloat16":
        rounded = (operand.astype(jnp.bfloat16) for operand in operands)
        return product(*rounded, precision=lax.Precision.DEFAULT, preferred_element_type=dtype)
    if dtype == jnp.float32 and precision == "tensorfloat32":
        return product(*operands, precision=lax.Precision.HIGH)
    if dtype == jnp.float16 and platform == "cpu":
        # Processors have no float16 product, and XLA's stand-in is slow.
        return product(*(operand.astype(jnp.float32) for operand in operands)).astype(dtype)
    return product(*operands)


def matmul(a: Array, b: Array) -> Array:
    if target().platform == "cpu" and all(size == 1 for size in a.shape[:-1]):
        # The default is exact on a CPU, and asking for more loses XLA's kernel for one row.
        return contract(partial(jnp.matmul, precision=lax.Precision.DEFAULT), a, b)
    return contract(jnp.matmul, a, b)


def einsum(equation: str, *operands: Array) -> Array:
    return contract(partial(jnp.einsum, equation), *operands)
